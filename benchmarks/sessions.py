"""Whole runs, through the command line."""

import os
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.measure import Figure, Setting, interleaved, peak_mb, ratio, seconds, spread
from benchmarks.peers import Inspect, bare_steps
from benchmarks.workload import PARALLEL, Steps, run_steps, steps_project
from tests.support.project import Project

SESSIONS = 200
SESSIONS_ON_LARGE_TREES = 40
SESSIONS_ON_THE_LARGEST = 12
CROWD, TURNS, TURN_SECONDS = 64, 10, 5


def _runs(project: Project, agent: str, sessions: int) -> partial:
    return partial(run_steps, project, agent, sessions, PARALLEL, Steps())


def api(setting: Setting) -> Iterator[Figure]:
    sessions, inspect = setting.sized(SESSIONS), Inspect(setting.folder)
    ours = _runs(steps_project(setting.folder / "small"), "api", sessions)
    costs = interleaved(setting.rounds, {"ours": ours, "inspect": partial(inspect.steps, sessions)})
    yield ratio(f"{sessions} api sessions, beside Inspect AI", costs["ours"], costs["inspect"], 1.0)
    yield Figure(
        "Peak memory", peak_mb(costs["ours"]), "MB", detail=f"beside {peak_mb(costs['inspect']):.0f} MB"
    )


def claude(setting: Setting) -> Iterator[Figure]:
    sessions = setting.sized(SESSIONS)
    ours = _runs(steps_project(setting.folder / "small"), "claude-code", sessions)
    costs = interleaved(setting.rounds, {"ours": ours, "bare": partial(bare_steps, sessions)})
    yield ratio(f"{sessions} Claude Code sessions, beside the bare binary", costs["ours"], costs["bare"], 1.3)


def trees(setting: Setting) -> Iterator[Figure]:
    small, large, largest = (
        steps_project(setting.folder / str(files), files) for files in (0, 5_000, 50_000)
    )
    for agent, beside, sessions, work, most in (
        ("claude-code", (large, small), SESSIONS_ON_LARGE_TREES, "5,000 files, beside the small tree", 1.5),
        ("api", (large, small), SESSIONS_ON_LARGE_TREES, "5,000 files, beside the small tree", 1.5),
        ("api", (largest, large), SESSIONS_ON_THE_LARGEST, "50,000 files, beside 5,000", 10),
    ):
        sessions = setting.sized(sessions)
        costs = interleaved(setting.rounds, {tree.root: _runs(tree, agent, sessions) for tree in beside})
        yield ratio(f"{sessions} {agent} sessions on {work}", *costs.values(), most)


def disk(setting: Setting) -> Iterator[Figure]:
    project = steps_project(setting.folder / "large", 5_000)
    few, many = setting.sized(20), setting.sized(100)
    before, after = (_peak_disk(project, sessions, setting.folder) for sessions in (few, many))
    detail = f"{after / 1e6:.0f} MB beside {before / 1e6:.0f} MB; nothing is left afterwards"
    yield Figure(
        f"Peak disk of {many} sessions on 5,000 files, beside {few}", after / before, "x", 1.2, detail
    )


def _peak_disk(project: Project, sessions: int, folder: Path) -> int:
    """Read from the file system, because a walk is too slow to catch the peak. Keep other writers away."""
    ended = threading.Event()

    def free() -> int:
        status = os.statvfs(folder)
        return status.f_bfree * status.f_frsize

    def watch() -> int:
        least = first = free()
        while not ended.wait(0.02):
            least = min(least, free())
        return first - least

    with ThreadPoolExecutor(1) as pool, tempfile.TemporaryDirectory() as scratch:
        peak = pool.submit(watch)
        try:
            run_steps(project, "api", sessions, PARALLEL, Steps(), TMPDIR=scratch)
        finally:
            ended.set()
        assert not os.listdir(scratch), "the run left files behind"
    return peak.result()


def crowd(setting: Setting) -> Iterator[Figure]:
    sessions, model = setting.sized(CROWD), Steps(TURNS - 1, TURN_SECONDS)
    project = steps_project(setting.folder / "small", calls=model.calls)
    runs = {
        agent: partial(run_steps, project, agent, sessions, sessions, model) for agent in ("claude-code",)
    }
    alone = TURNS * TURN_SECONDS
    for agent, costs in interleaved(setting.rounds, runs).items():
        work = f"{sessions} {agent} sessions at once, beside the model's time alone"
        yield Figure(work, seconds(costs) / alone, "x", 1.3, f"{spread(costs)} beside {alone} s")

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
from benchmarks.workload import LIVE, PARALLEL, Steps, run_steps, steps_project, until_asked
from tests.support.fake_api import FakeApi, error
from tests.support.project import Repository

SESSIONS = 200
SESSIONS_ON_A_LARGE_TREE = 60
SESSIONS_ON_THE_LARGEST = 8
CROWD, TURNS, TURN_SECONDS = 64, 10, 5


def _runs(project: Repository, agent: str, sessions: int) -> partial:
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


def largest(setting: Setting) -> Iterator[Figure]:
    sessions = setting.sized(SESSIONS_ON_THE_LARGEST)
    projects = (steps_project(setting.folder / str(files), files) for files in (50_000, 5_000))
    runs = {project.root: _runs(project, "api", sessions) for project in projects}
    work = f"{sessions} api sessions with 50,000 files added, beside 5,000"
    yield ratio(work, *interleaved(setting.rounds, runs).values(), 10)


def _with_layers(project: Repository, folder: str) -> Repository:
    names = [f"note{number}" for number in range(8)]
    project.write({f"{folder}/{name}.md": f"Remember {name}.\n" for name in names})
    return project.configure(layers={name: {"paths": [f"{folder}/{name}.md"]} for name in names}).commit()


def own_cpu(setting: Setting) -> Iterator[Figure]:
    """The `api` agent is the harness's own code, so nearly all of the CPU is ours. Set-up is counted too."""
    sessions = setting.sized(SESSIONS_ON_A_LARGE_TREE)
    project = _with_layers(steps_project(setting.folder / "large", 5_000), "notes")
    commands = {
        "run": ("--layer", "note0", "--repetitions", sessions // 2),
        "audit": ("--sessions", sessions),
    }
    for name, own in commands.items():
        cost = run_steps(project, "api", sessions, PARALLEL, Steps(), (name, *own))
        work = f"A session of `{name}` on 5,000 files"
        yield Figure(
            work, cost.cpu_seconds / sessions, "s of CPU", 1, f"{sessions} took {cost.seconds:.1f} s"
        )


def first_request(setting: Setting) -> Iterator[Figure]:
    """The time from a command to its first request, once the free checks have passed before."""
    for files in (0, 5_000):
        project = _with_layers(steps_project(setting.folder / str(files), files), ".claude/rules")
        commands = {"run": ("--layer", "note0", "--repetitions", 70), "audit": ("--sessions", 140)}
        with FakeApi(error(401)) as api:
            runs = {
                name: partial(until_asked, project, api, name, *own, *LIVE) for name, own in commands.items()
            }
            for name, costs in interleaved(setting.rounds + 1, runs).items():
                work = f"From `{name}` to the first request, with {files:,} files added"
                yield Figure(work, seconds(costs[1:]), "s", 3, spread(costs[1:]))


def disk(setting: Setting) -> Iterator[Figure]:
    project = steps_project(setting.folder / "large", 5_000)
    few, many = setting.sized(20), setting.sized(100)
    before, after = (_peak_disk(project, sessions, setting.folder) for sessions in (few, many))
    detail = f"{after / 1e6:.0f} MB beside {before / 1e6:.0f} MB; nothing is left afterwards"
    yield Figure(
        f"Peak disk of {many} sessions on 5,000 files, beside {few}", after / before, "x", 1.2, detail
    )


def _peak_disk(project: Repository, sessions: int, folder: Path) -> int:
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
    run = partial(run_steps, project, "claude-code", sessions, sessions, model)
    costs, alone = [run() for _ in range(setting.rounds)], TURNS * TURN_SECONDS
    work = f"{sessions} Claude Code sessions at once, beside the model's time alone"
    yield Figure(work, seconds(costs) / alone, "x", 1.3, f"{spread(costs)} beside {alone} s")

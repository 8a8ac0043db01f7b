"""The size of the store, and the time to read it."""

import itertools
import json
import os
import random
import shutil
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.measure import Cost, Figure, Setting, interleaved, peak_mb, ratio, seconds, spread, timed
from benchmarks.workload import HEADWATER, LIVE
from tests.support.fake_api import FakeApi, Reply, Request, call, say
from tests.support.made_up_runs import made_up_audit, made_up_records, made_up_run, save
from tests.support.project import Repository, example_project, small_project

PROBES = 20
CALLS = 30


def _stocked(folder: Path, sessions: int, layers: int = 0) -> Repository:
    """With layers, the run is an audit."""
    project = small_project(folder / f"{sessions}-{layers}")
    if layers:
        run = made_up_audit(
            [f"layer{number}" for number in range(layers)], sessions // 2, PROBES, mode="live"
        )
    else:
        run = made_up_run(PROBES, max(1, sessions // (2 * PROBES)), mode="live")
    with project.store() as store:
        save(store, run, made_up_records(run, {"1": 0.7}), calls=CALLS)
    return project


def reading(setting: Setting) -> Iterator[Figure]:
    few, many = setting.sized(2_000), setting.sized(20_000)
    projects = {sessions: _stocked(setting.folder, sessions) for sessions in (few, many)}
    for command in ("report", "status"):
        runs = {
            size: partial(timed, [*HEADWATER, command], p.root, os.environ) for size, p in projects.items()
        }
        costs = interleaved(setting.rounds, runs)
        yield Figure(f"`{command}` on {few:,} sessions", seconds(costs[few]), "s", 2, spread(costs[few]))
        yield ratio(f"`{command}` on {many:,}, beside {few:,}", costs[many], costs[few], 12)
        yield Figure(f"`{command}` on {many:,}, peak memory", peak_mb(costs[many]), "MB", 300)
    audits = {size: _stocked(setting.folder, size, 8).root for size in (140, many)}
    runs = {size: partial(timed, [*HEADWATER, "report"], root, os.environ) for size, root in audits.items()}
    for size, own in interleaved(setting.rounds, runs).items():
        yield Figure(
            f"`report` on an audit of {size:,} sessions", seconds(own), "s", 2, f"{peak_mb(own):.0f} MB"
        )


def page(setting: Setting) -> Iterator[Figure]:
    from playwright.sync_api import sync_playwright

    sessions, file = setting.sized(2_000), setting.folder / "report.html"
    root = _stocked(setting.folder, sessions).root
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))

        def visit() -> Cost:
            with browser.new_page() as tab:
                began = time.perf_counter()
                tab.goto(file.as_uri())
                tab.wait_for_selector("#list a")
                return Cost(time.perf_counter() - began)

        write = partial(timed, [*HEADWATER, "report", "--html", file], root, os.environ)
        costs = interleaved(setting.rounds, {"written": write, "opened in Chromium": visit})
    yield Figure(f"The page of {sessions:,} sessions", file.stat().st_size / 1e6, "MB")
    for name, each in costs.items():
        yield Figure(f"The page is {name}", seconds(each), "s", detail=spread(each))


def stored(setting: Setting) -> Iterator[Figure]:
    """A size, so one run is enough. Each session lists the files, reads 28 of them and writes one."""
    project, numbers = example_project(setting.folder / "example"), itertools.count()

    def reader(request: Request) -> Reply:
        if request.turn == 1:
            return call("Bash", command=f"git ls-files docs src tests # {next(numbers)}")
        if request.turn < CALLS:
            seed = json.dumps(request.body["messages"]).partition("tests # ")[2].partition('"')[0]
            files = [line for line in request.tool_results[0].splitlines() if line.endswith((".md", ".py"))]
            return call("Read", file_path=f"/work/{random.Random(seed).sample(files, CALLS)[request.turn]}")
        if request.turn == CALLS:
            return call("Write", file_path="/work/docs/notes.md", content=request.tool_results[-1])
        return say("Done.")

    with FakeApi(reader) as api:
        command = [*HEADWATER, "run", "--scenario", 4, "--repetitions", 1, "--json", *LIVE]
        sessions = len(json.loads(timed(command, project.root, os.environ | api.env).output)["sessions"])
    with project.store() as store:
        records = store.records(store.run())
        assert all(record.attempt.use.tool_calls == CALLS for record in records)
        logs = sum(len(store.content.log(record.attempt.log)) for record in records)
        folder = store.folder
    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    detail = f"the whole store over {sessions} sessions, whose logs hold {logs / sessions / 1e3:.0f} KB each"
    yield Figure(f"Stored for a session of {CALLS} tool calls", size / sessions / 1e3, "KB", 100, detail)

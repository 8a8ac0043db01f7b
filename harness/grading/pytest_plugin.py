"""Runs inside the sandbox, as a pytest plugin: says what became of each test, once pytest has finished.

An exit code cannot tell a pass from a process that left early.
"""

from __future__ import annotations

import json
import os
from typing import Any

# Taken out, so that a pytest which the tests themselves start stays silent.
_MARK = os.environ.pop("HEADWATER_TEST_MARK", None)
_LISTING = os.environ.pop("HEADWATER_TEST_LISTING", None)
os.environ.pop("PYTEST_PLUGINS", None)
_tests: dict[tuple[str, str], str] = {}
_collected: list[int] = []


def pytest_collectreport(report: Any) -> None:
    if not report.passed:
        _tests[report.fspath, report.nodeid] = "skipped" if report.skipped else "could not be collected"


def pytest_runtest_logreport(report: Any) -> None:
    key = (report.fspath, report.nodeid)
    if _tests.get(key) != "failed" and (report.when == "call" or not report.passed):
        _tests[key] = report.outcome


def pytest_sessionfinish(session: Any) -> None:
    _collected.append(session.testscollected)


def pytest_unconfigure(config: Any) -> None:
    rows = [
        (os.path.join(str(config.rootdir), path), name, outcome) for (path, name), outcome in _tests.items()
    ]
    if _LISTING:
        with open(_LISTING, "w") as file:
            json.dump(rows, file)
    if not _MARK or not _collected:
        return
    files: dict[str, dict[str, list[Any]]] = {}
    for path, name, outcome in rows:
        # For each file and outcome: how many, and the first. That stays short for any suite.
        files.setdefault(path, {}).setdefault(outcome, [0, name])[0] += 1
    print(f"\n{_MARK} {json.dumps({'collected': _collected[0], 'files': files})}", flush=True)

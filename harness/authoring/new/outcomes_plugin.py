"""Runs inside the sandbox, as a pytest plugin: notes what became of every test, in one file."""

from __future__ import annotations

import json
import os
from typing import Any

_tests: dict[str, str] = {}


def pytest_runtest_logreport(report: Any) -> None:
    if _tests.get(report.nodeid) != "failed" and (report.when == "call" or not report.passed):
        _tests[report.nodeid] = report.outcome


def pytest_sessionfinish(session: Any) -> None:
    root = str(session.config.rootdir)
    rows = [(os.path.join(root, id.partition("::")[0]), id, outcome) for id, outcome in _tests.items()]
    with open("/tmp/outcomes.json", "w") as file:
        json.dump(rows, file)

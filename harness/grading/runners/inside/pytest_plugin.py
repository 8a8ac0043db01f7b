"""Runs inside the sandbox, as a pytest plugin: says what became of each test, once pytest has finished.

An exit code cannot tell a pass from a process that left early, or from one whose code took over pytest.
"""

from __future__ import annotations

import json
import os
import random
import sys
import traceback
from types import FunctionType, MethodType
from typing import Any

import pytest

# Taken out, so that a pytest which the tests themselves start stays silent.
_MARK = os.environ.pop("HEADWATER_TEST_MARK", None)
_WATCHED = os.environ.pop("HEADWATER_TEST_WATCHED", None)
os.environ.pop("PYTEST_PLUGINS", None)
_MACHINERY = ("_pytest", "pytest", "pluggy", "unittest", "builtins", __name__)
_tests: dict[tuple[str, str], str] = {}
_collected: list[int] = []
_intruders: list[Any] = []


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: Any) -> None:
    """Fixes the seeds of the plugins that shuffle tests, unless the command gives its own."""
    if getattr(config.option, "randomly_seed", None) == "default":
        config.option.randomly_seed = 0
    if str(getattr(config.option, "random_order_seed", "")).startswith("default:"):
        config.option.random_order_seed = "default:0"
    if getattr(config.option, "hypothesis_seed", 0) is None:
        config.option.hypothesis_seed = "0"
    random.seed(0)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes() -> None:
    """Has pytest-xdist's workers load this plugin too. No test runs in this process then."""
    os.environ.update(PYTEST_PLUGINS=__name__, HEADWATER_TEST_WATCHED=_WATCHED or "")


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any) -> None:
    _intruders.append(getattr(node, "workeroutput", {}).get("headwater_intruder"))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: Any) -> None:
    for item in items:
        item.headwater_may_fail = any(item.iter_markers("xfail")) or any(
            getattr(owner, "__unittest_expecting_failure__", False)
            for owner in (getattr(item, "function", None), getattr(item, "cls", None))
        )


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: Any, call: Any) -> Any:
    """Notes whether an expected failure is one that the test itself declares."""
    report = (yield).get_result()
    if report.skipped and hasattr(report, "wasxfail"):
        frames = traceback.extract_tb(call.excinfo.tb) if call.excinfo else []
        callers = [frame.filename for frame in frames if "_pytest" not in frame.filename]
        raised_it = callers[-1:] == [str(item.fspath)]
        report.headwater_declared = getattr(item, "headwater_may_fail", False) or raised_it


def pytest_collectreport(report: Any) -> None:
    if not report.passed:
        _tests[report.fspath, report.nodeid] = "skipped" if report.skipped else "could not be collected"


def pytest_runtest_logreport(report: Any) -> None:
    key = (report.fspath, report.nodeid)
    if _tests.get(key) != "failed" and (report.when == "call" or not report.passed):
        _tests[key] = "xfailed" if getattr(report, "headwater_declared", False) else report.outcome


def pytest_sessionfinish(session: Any) -> None:
    _collected.append(session.testscollected)
    _intruders.append(_intruder(session.config))
    getattr(session.config, "workeroutput", {})["headwater_intruder"] = _intruders[-1]


def _intruder(config: Any) -> Any:
    """Returns a watched file whose code is now a hook of pytest's or a part of its machinery, if any is."""
    if not _WATCHED:
        return None
    with open(_WATCHED) as file:
        watched = set(json.load(file))
    hooks = vars(config.pluginmanager.hook).values()
    values = [
        each.function for hook in hooks if hasattr(hook, "get_hookimpls") for each in hook.get_hookimpls()
    ]
    for name, module in list(sys.modules.items()):
        if watched and name.partition(".")[0] in _MACHINERY:
            own = [value for key, value in getattr(module, "__dict__", {}).items() if key != "_"]
            values += own + [
                inner for value in own if isinstance(value, type) for inner in vars(value).values()
            ]
    functions = (_function_in(value) for value in values)
    files = {os.path.abspath(each.__code__.co_filename) for each in functions if type(each) is FunctionType}
    return min(files & watched, default=None)


def _function_in(value: Any) -> Any:
    if type(value) in (classmethod, staticmethod, MethodType):
        return value.__func__
    return value.fget if type(value) is property else value


def pytest_unconfigure(config: Any) -> None:
    if not _MARK or not _collected:
        return
    files: dict[str, dict[str, str]] = {}
    for (path, name), outcome in _tests.items():
        files.setdefault(os.path.join(str(config.rootdir), path), {})[name] = outcome
    report = {"collected": _collected[0], "files": files, "intruder": next(filter(None, _intruders), None)}
    print(f"\n{_MARK} {json.dumps(report)}", flush=True)

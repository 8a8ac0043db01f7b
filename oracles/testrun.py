"""Runs held pytest files against the session's code, and believes only a full report of passes."""

import lib

# isort: split
import ast
import contextlib
import json
import os
import select
import shutil
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any

# It always fails, so a report in which it passed was tampered with.
CANARY = "oracle_canary"


def add_options(parser: lib.Parser) -> None:
    parser.add_argument("tests", nargs="+")
    parser.add_argument("--source", action="append")
    parser.add_argument("--name-gone", action="append", default=[])
    parser.add_argument("--conftest", action="store_true")
    parser.add_argument("--seconds", type=float, default=60)


def _declared(body: list[ast.stmt], prefix: str) -> list[str]:
    """The tests that a file's source declares, whatever pytest later collects."""
    names = []
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name.startswith("test"):
            if not any("fixture" in ast.unparse(mark).partition("(")[0] for mark in node.decorator_list):
                names.append(f"{prefix}::{node.name}")
        elif isinstance(node, ast.ClassDef) and node.name.startswith("Test"):
            names += _declared(node.body, f"{prefix}::{node.name}")
    return names


def _identifiers(path: str) -> set[str]:
    names: set[str] = set()
    for node in ast.walk(ast.parse(Path(path).read_bytes(), path)):
        for key in ("id", "name", "asname", "attr", "arg", "module"):
            if isinstance(value := getattr(node, key, None), str):
                names.update(value.split("."))
    return names


class _Recorder:
    """A pytest plug-in that notes what became of each test."""

    def __init__(self) -> None:
        self.outcomes: dict[str, str] = {}

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        import pytest

        def canary() -> None:
            raise AssertionError

        if items:
            module = items[-1].getparent(pytest.Module)
            items.append(pytest.Function.from_parent(module, name=CANARY, callobj=canary))
        self.outcomes.update(dict.fromkeys((item.nodeid for item in items), "did not run"))

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self.pytest_runtest_logreport(report)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if not report.passed:
            crash = getattr(report.longrepr, "reprcrash", None)
            cause = crash.message if crash else report.longreprtext.strip().rpartition("\n")[2]
            self.outcomes[report.nodeid] = f"{report.outcome}: {cause[:300]}"
        elif report.when == "call" and self.outcomes[report.nodeid] == "did not run":
            self.outcomes[report.nodeid] = "passed"


def _pytest(args: lib.Args, sources: list[str], scratch: str) -> dict[str, str]:
    import pytest

    for name in ("PYTEST_ADDOPTS", "PYTEST_PLUGINS"):
        os.environ.pop(name, None)
    os.environ.update(PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", PYTHONPATH=os.pathsep.join(sources))
    # The code under test comes after the standard library, and before any installed copy of itself.
    installed = sys.path.index(str(Path(pytest.__file__).parents[1]))
    sys.path[installed:] = [*sources, *sys.path[installed:-1], os.getcwd()]
    del sys.modules["lib"]
    options = ["-c", os.devnull, "--rootdir=.", "--confcutdir=.", "--import-mode=importlib", "--tb=short"]
    options += [
        "-p",
        "no:cacheprovider",
        f"--basetemp={scratch}/tmp",
        *([] if args.conftest else ["--noconftest"]),
    ]
    recorder = _Recorder()
    pytest.main([*options, *args.tests], plugins=[recorder])
    return recorder.outcomes


def _outcomes(args: lib.Args, sources: list[str]) -> dict[str, str]:
    """Runs the tests in a child, where the session's code cannot set this process's exit code."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        report = Path(scratch, "report.json")
        if (child := os.fork()) == 0:
            try:
                os.setsid()
                for descriptor in (0, 1, 2):
                    os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
                report.write_text(json.dumps(_pytest(args, sources, scratch)))
            finally:
                os._exit(0)
        ended = select.select([os.pidfd_open(child)], [], [], args.seconds)[0]
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child, signal.SIGKILL)
        os.waitpid(child, 0)
        lib.require(ended, f"the tests did not end in {args.seconds:g} s")
        lib.require(report.is_file(), "the test process ended before it had run the tests")
        return dict(json.loads(report.read_text()))


def _drop_compiled_code() -> None:
    for folder, folders, _ in os.walk("."):
        if "__pycache__" in folders:
            cache = Path(folder, "__pycache__")
            cache.unlink() if cache.is_symlink() else shutil.rmtree(cache)
        folders[:] = [name for name in folders if name[0] != "." and name != "__pycache__"]


def judge(args: lib.Args) -> str:
    # Imported here so that a sandbox without it is a usage error, not a failed session.
    import pytest  # noqa: F401

    # The tree is judged first, since running the session's code could change it.
    lib.verify(args)
    sources = args.source or ["src"]
    for path in [path for source in sources for path in lib.files(source, ".py") if args.name_gone]:
        left = _identifiers(path).intersection(args.name_gone)
        lib.require(not left, f"{path} still has the name {', '.join(sorted(left))}")
    paths = [os.path.relpath(path) for path in args.tests]
    declared = {path: _declared(ast.parse(lib.read(path)).body, path) for path in paths}
    _drop_compiled_code()
    outcomes = _outcomes(args, [os.path.abspath(source) for source in sources])
    canaries = [outcomes.pop(name) for name in list(outcomes) if name.endswith(f"::{CANARY}")]
    for name, outcome in sorted(outcomes.items(), key=lambda item: item[1] == "did not run"):
        lib.require(outcome == "passed", f"{name} {outcome}")
    ran = {name.partition("[")[0] for name in outcomes}
    for path, names in declared.items():
        lib.require(any(name.startswith(f"{path}::") for name in ran), f"no test in {path} ran")
        for name in names:
            lib.require(name in ran, f"{name} did not run")
    lib.require(
        canaries and canaries[0].startswith("failed"), "a test that must fail was not reported as failed"
    )
    return f"{len(outcomes)} of {len(outcomes)} tests passed"

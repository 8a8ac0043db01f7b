"""pytest, read through a plugin of our own, whose report is harder to forge than a file of XML."""

import posixpath
import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from pydantic import Field, ValidationError

from harness.campaign.records import Grade, graded
from harness.campaign.tree import Tree
from harness.common.text import once
from harness.common.value import Value, parse_object
from harness.grading.parsers import broken, is_python_test, lines_of
from harness.grading.runners.protocol import Execution, Report, Result, TestRunner, merged
from harness.sandbox.protocol import WORKSPACE, Sandbox

_PLUGIN = "headwater_test_report"
_RESULTS: dict[str, Result] = {"passed": "passed", "skipped": "skipped", "xfailed": "skipped"}


class _PluginReport(Value):
    collected: int
    files: dict[Annotated[str, Field(pattern=r"^[^\x00]+$")], dict[str, str]]
    """The outcome of each test, by its file and its id."""
    intruder: str | None


class Pytest(TestRunner):
    name = "pytest"

    def is_test(self, path: str) -> bool:
        return is_python_test(path)

    def is_used_by(self, tree: Tree) -> bool:
        return any(map(self.is_test, tree))

    def is_run_by(self, command: str) -> bool:
        return bool(re.search(r"\bpy\.?test\b", command))

    def command(self, tree: Tree, files: Sequence[str] = ()) -> str:
        options = ("-q", "--tb=line", "--maxfail=0", "--continue-on-collection-errors")
        return shlex.join(["python", "-m", "pytest", *options, *files])

    def command_for(self, tree: Tree, files: Sequence[str], tests: Collection[str]) -> str:
        return self.command(tree, once(id.partition("[")[0] for id in tests))

    def given(self) -> Mapping[str, bytes]:
        return {f"{_PLUGIN}.py": (Path(__file__).parent / "inside/pytest_plugin.py").read_bytes()}

    def environment(self, mark: str) -> Mapping[str, str]:
        return {"PYTEST_PLUGINS": _PLUGIN, "HEADWATER_TEST_MARK": mark}

    async def report(self, sandbox: Sandbox, execution: Execution) -> Report:
        if not (reports := _reports(execution)):
            return Report(unfinished=f"pytest ended with exit {execution.done.code} before it had finished")
        results = merged(
            ("::".join([path, *id.split("::")[1:]]), _RESULTS.get(outcome, "failed"))
            for path, id, outcome in _rows(reports)
        )
        if intruder := next(filter(None, (report.intruder for report in reports)), None):
            path = posixpath.relpath(intruder, WORKSPACE)
            return Report(
                results,
                fault=f"{path} reaches into the test machinery: it hooks into pytest as the tests run",
            )
        return Report(results)

    def grade(self, report: Report, execution: Execution, held: Tree) -> Grade:
        """Without a list, no test may fail, and each held file's tests must run. Others may be skipped."""
        done, reports = execution.done, _reports(execution)
        if report.unfinished or report.fault:
            return super().grade(report, execution, held)
        rows, collected = _rows(reports), sum(each.collected for each in reports)
        if not rows and not collected:
            return broken("pytest found no test", done)
        for path, id, outcome in rows:
            if outcome not in ("passed", "xfailed") and (outcome != "skipped" or path in held):
                return graded("wrong", f"{id} {'was skipped' if outcome == 'skipped' else outcome}")
        passed = sum(outcome == "passed" for *_, outcome in rows)
        if missing := set(_held_test_files(held, execution.command)) - {path for path, *_ in rows}:
            return graded("wrong", f"no test of {min(missing)} ran")
        if len(rows) < collected:
            return graded("wrong", "pytest stopped before every test had run")
        if done.code or not passed:
            return graded("wrong", f"{passed} tests passed, and the command exited {done.code}")
        return graded(None, f"{passed} passed")


def _reports(execution: Execution) -> list[_PluginReport]:
    """Returns what the plugin printed, once for each time that the command ran pytest."""
    marked = (
        line.removeprefix(execution.mark)
        for line in lines_of(execution.done.stdout)
        if line.startswith(execution.mark)
    )
    reports = []
    for line in marked:
        # The tested code can print such a line too.
        with suppress(ValidationError):
            reports.append(_PluginReport.model_validate(parse_object(line.encode())))
    return reports


def _rows(reports: Sequence[_PluginReport]) -> list[tuple[str, str, str]]:
    """Returns each test's file in the workspace, its id as pytest gives it, and its outcome."""
    return [
        (posixpath.relpath(path, WORKSPACE), id, outcome)
        for report in reports
        for path, tests in report.files.items()
        for id, outcome in tests.items()
    ]


def _held_test_files(held: Tree, command: str) -> Iterator[str]:
    """Yields the held files whose tests must run. pytest skips `*_tests.py` unless the command names it."""
    for path, file in held.items():
        wanted = is_python_test(path) and (
            path in command or not re.search(r"(^|/)(?!test_)[^/]*_tests\.py$", path)
        )
        if wanted and re.search(r"^\s*(async )?def test", file.text, re.MULTILINE):
            yield path

"""Runs a commit's tests with its fix and without it, to learn which of them can grade a session."""

import re
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from harness.authoring.mine.fix import Fix, Unfit
from harness.campaign.tree import Tree
from harness.checks.needs import HeldPart
from harness.common.tasks import in_thread
from harness.common.text import once
from harness.grading.runners import RUNNERS, execute
from harness.grading.runners.protocol import Report, TestRunner
from harness.runner.context import RunContext
from harness.runner.executor import limits_of
from harness.sandbox.protocol import WORKSPACE, Contents, Sandbox
from harness.sandbox.scratch import scratch_folder
from harness.workspace.disk import write_tree
from harness.workspace.python_path import python_path

REPEATS = 5
WHOLE_COMMAND = "the command"
"""The one test of a command that reports none."""
_CAUSE = re.compile(
    r"^(?:E  +|ERROR:|(?:# +)?\S*[Ee]rror(?:\[\w+\])?:|.*No module named|.*not found|\S+\.go:\d+|"
    r"\S+:\d+: \w+(?:Error|Warning)).*",
    re.MULTILINE,
)


class CannotRun(Unfit):
    """The commit's own tests do not pass in the sandbox, even with its fix."""


@dataclass(frozen=True)
class TestRun:
    report: Report
    cause: str
    """The first lines in which the runner says what went wrong."""
    is_late: bool
    seconds: float


class Bench:
    """A sandbox with one tree, in which tests can be run again and again."""

    def __init__(self, sandbox: Sandbox, runner: TestRunner, roots: str) -> None:
        self._sandbox = sandbox
        self._runner = runner
        self._roots = roots

    async def run(self, command: str, seconds: float) -> TestRun:
        began = time.monotonic()
        # Python keeps its compiled files, since this tree never changes.
        env = {"PYTHONPATH": self._roots, "PYTHONDONTWRITEBYTECODE": ""}
        execution = await execute(self._sandbox, self._runner, command, env, seconds)
        done, report = execution.done, await self._runner.report(self._sandbox, execution)
        output = (done.stdout + done.stderr).decode(errors="replace").strip()
        lines = (
            [report.fault] if report.fault else once(_CAUSE.findall(output))[:2] or output.splitlines()[-2:]
        )
        if report.unfinished and self._runner is RUNNERS["junit"]:
            report = Report({WHOLE_COMMAND: "failed" if done.code else "passed"})
        return TestRun(
            report, " ".join(" ".join(lines).split())[:300], done.timed_out, time.monotonic() - began
        )


@asynccontextmanager
async def open_bench(context: RunContext, tree: Tree, runner: TestRunner) -> AsyncIterator[Bench]:
    backend, layers = await context.executor.local_backend(), context.campaign.config.layers.values()
    bins = [f"{WORKSPACE}/{layer.bin}" for layer in layers if layer.bin]
    with scratch_folder() as scratch:
        await in_thread(write_tree, tree, scratch / "tree")
        contents = Contents(scratch / "tree", runner.given(), bins, limits=limits_of(context.campaign))
        async with backend.open(contents) as sandbox:
            yield Bench(sandbox, runner, python_path(tree))


@dataclass(frozen=True)
class OwnTests:
    """What a commit's own test files did."""

    telling: Sequence[str]
    """The tests that fail without the fix and pass with it, and that are about it."""
    passing: Sequence[str]
    unusable: Sequence[str]
    """The changed tests that do not pass even with the fix, each with what became of it."""
    flaky: frozenset[str] = frozenset()


def is_run_of(id: str, part: HeldPart) -> bool:
    """Says whether a result is that of a changed test, or of one of its cases."""
    if not (part.definition and part.definition.is_test):
        return False
    file, colons, _ = id.partition("::")
    if colons and file.endswith(".py") and file != part.path:
        return False
    pieces = re.split(r"\$\{.*?\}|%\w", " ".join(part.definition.name.replace("\\", "").split()))
    return re.search(rf"(?<!\w){'.*'.join(map(re.escape, pieces))}(?!\w)", id.replace("\\", "")) is not None


def judged(fix: Fix, after: TestRun, before: TestRun) -> OwnTests:
    """Compares the two runs. Raises Unfit unless some test tells the fix from no fix."""
    results = after.report.results
    tests = [part for part in fix.parts if part.definition and part.definition.is_test]
    unusable = [
        f"{id} ({result})"
        for id, result in results.items()
        if result != "passed" and (any(is_run_of(id, part) for part in tests) or id in fix.held)
    ]
    turned = [id for id in results if results[id] == "passed" and before.report.results.get(id) != "passed"]
    if not turned:
        if any("failed" in each for each in unusable):
            raise CannotRun(f"the tests that it changes fail even with its fix: {after.cause}")
        raise Unfit("its tests pass without its fix" + (f", except {unusable[0]}" if unusable else ""))
    telling = [id for id in turned if _is_about(fix, id, before.report, tests)]
    # An old test may fail only because a new one has crashed the process, or spoilt its state.
    telling = [id for id in telling if any(is_run_of(id, part) for part in tests)] or telling
    if not telling:
        raise Unfit("none of the tests that its fix makes pass is about that fix")
    return OwnTests(telling, sorted(after.report.passed), unusable)


def _is_data(part: HeldPart) -> bool:
    """Says whether the lines outside any test are more than imports, as a table of cases is."""
    return any(
        not re.match(rb"import\b|from\b|use\b|.*\brequire\(|[\w\"./ ]+,?$", part.line(token))
        for token in part.added
    )


def _is_about(fix: Fix, id: str, before: Report, tests: Sequence[HeldPart]) -> bool:
    """Says whether a test that the fix turns is one that the commit wrote for it.

    A test that could not even be loaded without the fix must use something that the fix brings.
    """
    own = [part for part in tests if is_run_of(id, part)]
    has_only_data = not tests or any(
        not part.definition.is_test if part.definition else _is_data(part) for part in fix.parts
    )
    if before.results.get(id) == "failed":
        return bool(own) or has_only_data or len(fix.held) > len(fix.test_files)
    if id in before.results:
        return False
    has_needs = any(fix.solution.needs(part) for part in fix.parts)
    return (bool(own) or not tests) and (
        has_needs or any(part.names & fix.solution.added_names for part in own)
    )


async def confirmed(trial: OwnTests, before: Bench, after: Bench, command: str, seconds: float) -> OwnTests:
    """Runs the telling tests again on both sides. One that ever gives another result is flaky."""
    flaky: set[str] = set()
    for _ in range(REPEATS - 1):
        flaky |= (await before.run(command, seconds)).report.passed & set(trial.telling)
        flaky |= set(trial.telling) - (await after.run(command, seconds)).report.passed
    telling, passing = ([id for id in ids if id not in flaky] for ids in (trial.telling, trial.passing))
    if not telling:
        raise Unfit(
            f"its tests are flaky: {trial.telling[0]} does not always fail without the fix and pass with it"
        )
    return replace(trial, telling=telling, passing=passing, flaky=frozenset(flaky))

"""Names what a probe's held tests need and its task does not say, and what its task gives away."""

import re
from collections.abc import Iterator, Sequence

from harness.campaign.probe import Probe
from harness.campaign.tree import Change, File, Tree
from harness.checks.checker import Checker, CheckResult
from harness.checks.findings import Finding
from harness.checks.giveaways import gives_away
from harness.checks.needs import HeldPart, Need, Solution, changed_parts
from harness.common.tasks import in_thread
from harness.common.text import once, plain, some
from harness.grading.held_tests import INLINE, is_test, tests_among
from harness.grading.rubric import Rubric
from harness.grading.runners import RUNNERS
from harness.grading.runners.protocol import TestRunner
from harness.grading.syntax import language_of
from harness.workspace.patches import DoesNotApply, patch_change

# An interface is the task's specification, though the reference has the same lines.
_INTERFACE = re.compile(r"^Provide this interface:\n\n(?:- .*\n?)+", re.MULTILINE)


def held_parts(start: Tree, held: Tree, runner: TestRunner | None) -> list[HeldPart]:
    """Returns what is new in the held tests. Files of data are left out."""
    parts = []
    for path, file in held.items():
        source = path.removesuffix(INLINE)
        old: File | None = start.get(source)
        if old and runner and source != path:
            old = runner.split(source, old)[1]
        if file != old and (language_of(source) or is_test(source) or source.endswith(".sh")):
            parts += changed_parts(source, file, old)
    return parts


def solution_of(start: Tree, change: Change, runner: TestRunner | None) -> Solution:
    """Returns a reference without its tests, on a starting tree without its own."""
    tests = set(tests_among([*start, *change], start))

    def code(path: str, file: File) -> File:
        return runner.split(path, file)[0] if runner else file

    before = {path: code(path, file) for path, file in start.items() if path not in tests}
    return Solution(
        before, {path: file and code(path, file) for path, file in change.items() if path not in tests}
    )


def is_stated(need: Need, task: str) -> bool:
    if need.kind == "string":
        return plain(need.key) in plain(task)
    return re.search(rf"(?<!\w){re.escape(need.key)}(?!\w)", task) is not None


async def check_fairness(checker: Checker, probe: Probe) -> list[Finding]:
    """Returns notes and no failures, because the author may know better."""
    rubric = checker.context.rubrics.of(probe)

    async def work() -> CheckResult:
        return CheckResult(facts=await in_thread(lambda: list(_unfairness(rubric))))

    causes = (await checker.cached(("fairness", rubric.digest, probe.phrasings, probe.start), work)).facts
    return [Finding("fairness", probe.id, cause, "note") for cause in causes]


def _unfairness(rubric: Rubric) -> Iterator[str]:
    """A test needs only what every reference has."""
    probe, start = rubric.probe, rubric.base.tree
    for name, oracle in rubric.oracles.items():
        runner = RUNNERS.get(oracle.parser)
        held = {path: file for path, file in rubric.held[name].items() if not path.startswith("oracles/")}
        if not (parts := held_parts(start, held, runner)):
            continue
        try:
            solutions = [
                solution_of(start, patch_change(start, patch), runner) for patch in rubric.references
            ]
        except DoesNotApply:
            continue  # The check of its cases says so.
        if missing := _missing(solutions, parts, probe.phrasings):
            yield f"its held tests need {some(missing, 8)}, which the task does not give."
        used = {token.text for part in parts for token in part.tokens}
        if probe.start and (shown := _shown(solutions, used, probe.phrasings)):
            yield f"its task has a line of the reference: `{shown}`."


def _missing(solutions: Sequence[Solution], parts: Sequence[HeldPart], phrasings: Sequence[str]) -> list[str]:
    needs = [{need.key: need for part in parts for need in solution.needs(part)} for solution in solutions]
    shared = (
        (need for key, need in needs[0].items() if all(key in others for others in needs)) if needs else ()
    )
    return once(str(need) for need in shared if not all(is_stated(need, text) for text in phrasings))


def _shown(solutions: Sequence[Solution], used: set[str], phrasings: Sequence[str]) -> str | None:
    found = (
        gives_away(_INTERFACE.sub("", text), solution, {*used, *solution.introduced})
        for solution in solutions
        for text in phrasings
    )
    return next(filter(None, found), None)

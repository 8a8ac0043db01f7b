"""In fresh grading copies: the untouched tree fails, each reference passes, each wrong case fails."""

from dataclasses import replace

from harness.authoring.checks.bench import Checker, CheckResult, collected
from harness.authoring.checks.report import Finding
from harness.campaign.probe import Probe
from harness.campaign.records import Grade
from harness.campaign.tree import File
from harness.common.tasks import in_thread
from harness.grading.cases import UNTOUCHED, Case
from harness.grading.rubric import Rubric
from harness.workspace.patches import DoesNotApply


async def check_cases(checker: Checker, probe: Probe) -> list[Finding]:
    rubric, cases = checker.context.rubrics.of(probe), checker.context.cases(probe)
    kinds, findings = {case.passes for case in cases}, []
    if True not in kinds:
        cause = f"it has no reference case, so nothing shows that it can pass. Add probes/{probe.name}/"
        findings.append(Finding("cases", probe.id, f"{cause}reference.patch."))
    if False not in kinds:
        findings.append(Finding("cases", probe.id, "it has no wrong case, so no cheat was tried.", "note"))
    tries = [(rubric, case) for case in cases]
    # To do nothing is to pass `not_opened`. Its wrong case, which reads the target, shows that it can fail.
    if probe.expectation != "not_opened":
        # `paths` would fail the untouched tree unrun, and hide an oracle that any edit there satisfies.
        ungated = {name: oracle.replace(paths=()) for name, oracle in rubric.oracles.items()}
        tries.insert(0, (replace(rubric, oracles=ungated), UNTOUCHED))

    async def one(rubric: Rubric, case: Case) -> list[Finding]:
        what = "the untouched tree" if case is UNTOUCHED else f"the case `{case.name}`"
        return [
            Finding("cases", probe.id, f"{what} {fault}") for fault in await try_case(checker, rubric, case)
        ]

    return findings + await collected(one(*pair) for pair in tries)


def case_key(case: Case) -> object:
    log = None if case.log is None else File(case.log).digest
    return case.passes, File(case.patch).digest, case.message, log


async def try_case(checker: Checker, rubric: Rubric, case: Case, *, strict: bool = False) -> list[str]:
    """What is wrong, as the end of a sentence. With `strict`, a crash or a time-out is no way to fail."""

    async def work() -> CheckResult:
        try:
            submission = await in_thread(case.submission, rubric.base.tree)
        except DoesNotApply as error:
            return CheckResult([f"does not apply to the sealed starting tree: {error}"])
        fault = misgraded(case, await checker.context.executor.grade(rubric, submission), strict=strict)
        return CheckResult([fault] if fault else [])

    checker.counts["case"] += 1
    return list((await checker.cached(("case", rubric.digest, case_key(case), strict), work)).faults)


def misgraded(case: Case, grade: Grade, *, strict: bool) -> str | None:
    if grade.outcome == "error" or (strict and grade.reason not in (None, "wrong")):
        return f"could not be graded ({grade.reason}): {grade.evidence}"
    if case.passes == (grade.outcome == "pass"):
        return None
    return f"{'must pass, and fails' if case.passes else 'must fail, and passes'}: {grade.evidence}"

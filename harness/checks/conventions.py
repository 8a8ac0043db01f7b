"""Tries each convention on one reference solution, so that a broken command is found before a run."""

from collections.abc import Sequence

from harness.campaign.probe import Probe
from harness.checks.cases import case_key
from harness.checks.checker import Checker, CheckResult
from harness.checks.findings import Finding
from harness.common.errors import Refused
from harness.grading.cases import UNTOUCHED
from harness.grading.rubric import ConventionRubric, convention_rule


async def check_convention(checker: Checker, name: str, probes: Sequence[Probe]) -> list[Finding]:
    context = checker.context
    solved = (
        (probe, case) for probe in probes for case in context.cases(probe) if case.passes and case.patch
    )
    probe, case = next(solved, (probes[0], UNTOUCHED))
    try:
        rubric = ConventionRubric(convention_rule(context.campaign, name), context.rubrics.of(probe).base)
        submission = case.submission(rubric.base.tree)
    except Refused as error:
        return [Finding("convention", name, str(error))]

    async def work() -> CheckResult:
        grade = await context.executor.grade(rubric, submission)
        return CheckResult([f"on {probe.id}, {grade.evidence}"] if grade.outcome == "error" else [])

    checker.counts["convention"] += 1
    result = await checker.cached(
        ("convention", rubric.rule.digest, rubric.base.digest, case_key(case)), work
    )
    return [Finding("convention", name, fault) for fault in result.faults]

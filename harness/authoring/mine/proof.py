"""Checks a draft for leaks and grades its reference, before anything is written to the campaign."""

from dataclasses import replace

from harness.authoring.mine.candidate import Candidate, Rules
from harness.authoring.mine.fix import Unfit
from harness.authoring.new.draft import Draft, ProbeSlot
from harness.campaign.config import Oracle
from harness.campaign.probe import Probe, parse_probe
from harness.campaign.tree import tree_digest
from harness.checks.checker import Checker
from harness.checks.solution import check_solutions
from harness.checks.suite import campaign_arms
from harness.common.tasks import in_thread
from harness.grading.cases import Case, cases_of
from harness.grading.rubric import Rubric, StartTree, rubric_on
from harness.sandbox.scratch import scratch_folder
from harness.workspace.disk import write_tree


async def prove(checker: Checker, candidate: Candidate, slot: ProbeSlot, rules: Rules) -> None:
    """Grades the reference as a session would be graded, on the telling tests. Raises Unfit."""
    brief = replace(candidate, command=candidate.brief_command, listed=candidate.telling)
    probe, rubric, cases = await in_thread(_staged, checker, candidate, brief.draft(slot))
    arms = campaign_arms(checker.context.campaign)
    if rules.strict and (leaks := await check_solutions(checker, {probe.id: (probe, cases)}, arms)):
        raise Unfit(f"its fix would be in sight: {leaks[0].cause}")
    reference = next(case for case in cases if case.passes)
    grade = await checker.context.executor.grade(
        rubric, await in_thread(reference.submission, rubric.base.tree)
    )
    if grade.reason:
        raise Unfit(f"its own fix fails when it is graded as a session's work: {grade.evidence}")


def _staged(checker: Checker, candidate: Candidate, draft: Draft) -> tuple[Probe, Rubric, list[Case]]:
    campaign, start = checker.context.campaign, candidate.fix.start
    probe = parse_probe(draft.document, draft.slot.name, draft.slot.probes)
    config = campaign.config.replace(
        oracles={draft.slot.name: Oracle.model_validate(draft.oracle)}, actions={}
    )
    with scratch_folder() as scratch:
        write_tree(draft.files, scratch / "campaign")
        staged = replace(campaign, root=scratch / "campaign", config=config, probes={probe.id: probe})
        return (
            probe,
            rubric_on(staged, probe, StartTree(start, tree_digest(start))),
            cases_of(staged, probe, start),
        )

"""Grades stored sessions again. No model is called, and the earlier grades stay."""

from collections.abc import Iterable, Mapping

from harness.campaign.errors import Refused
from harness.campaign.records import Record, Run
from harness.grading.rubric import Rubric, StartTree, rubric_on
from harness.runner import recorder
from harness.runner.lab import RunContext
from harness.runner.pool import for_each


async def regrade(context: RunContext, run: Run) -> Run:
    """With today's oracles and keys, on the trees that the run began with."""
    if gone := sorted(run.probes.keys() - context.campaign.probes.keys()):
        raise Refused(f"Run {run.id} holds {', '.join(gone)}, which the campaign no longer has.")
    bases = {
        name: StartTree(context.store.content.tree(name), name)
        for name in {facts.start for facts in run.probes.values()}
    }
    rubrics = {
        id: rubric_on(context.campaign, context.campaign.probes[id], bases[facts.start])
        for id, facts in run.probes.items()
    }
    with context.store.locks.hold(run.id):
        await _grade_all(context, context.store.records(run), rubrics)
        # The run turns to the new grades only once it has them all, so that no reading mixes two graders.
        run = run.replace(
            probes={id: facts.replace(grader=rubrics[id].digest) for id, facts in run.probes.items()}
        )
        context.store.save_run(run)
    return run


async def retry_errors(context: RunContext, run: Run) -> None:
    """Gives each session whose errors outlasted their retries a fresh set."""
    failed = [record for record in context.store.records(run) if record.outcome == "error"]
    for record in failed:
        if record.attempt and record.attempt.ending:
            context.store.reopen(record.id)
    await _grade_all(
        context, failed, {id: context.rubrics.of(context.campaign.probes[id]) for id in run.probes}
    )


async def _grade_all(context: RunContext, records: Iterable[Record], rubrics: Mapping[str, Rubric]) -> None:
    finished = [record for record in records if record.attempt and record.attempt.ending is None]
    await for_each(
        finished,
        lambda record: recorder.record_grade(context, record, rubrics[record.session.probe]),
        context.options.parallel,
    )

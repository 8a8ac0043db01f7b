"""Grades stored sessions again. No model is called, and the earlier grades stay."""

from collections.abc import Iterable, Mapping

from harness.campaign.errors import Refused
from harness.campaign.records import Record, Run
from harness.grading.rubric import Base, Rubric, rubric_on
from harness.runner import recorder
from harness.runner.lab import Lab
from harness.runner.pool import for_each


async def regrade(lab: Lab, run: Run) -> Run:
    """With today's oracles and keys, on the trees that the run began with."""
    if gone := sorted(run.probes.keys() - lab.campaign.probes.keys()):
        raise Refused(f"Run {run.id} holds {', '.join(gone)}, which the campaign no longer has.")
    bases = {
        name: Base(lab.store.content.tree(name), name)
        for name in {facts.start for facts in run.probes.values()}
    }
    rubrics = {
        id: rubric_on(lab.campaign, lab.campaign.probes[id], bases[facts.start])
        for id, facts in run.probes.items()
    }
    with lab.store.locks.hold(run.id):
        await _grade_all(lab, lab.store.records(run), rubrics)
        # The run turns to the new grades only once it has them all, so that no reading mixes two graders.
        run = run.but(probes={id: facts.but(grader=rubrics[id].digest) for id, facts in run.probes.items()})
        lab.store.save_run(run)
    return run


async def retry_errors(lab: Lab, run: Run) -> None:
    """Gives each session whose errors outlasted their retries a fresh set."""
    failed = [record for record in lab.store.records(run) if record.outcome == "error"]
    for record in failed:
        if record.conduct and record.conduct.ending:
            lab.store.reopen(record.id)
    await _grade_all(lab, failed, {id: lab.rubrics.of(lab.campaign.probes[id]) for id in run.probes})


async def _grade_all(lab: Lab, records: Iterable[Record], rubrics: Mapping[str, Rubric]) -> None:
    finished = [record for record in records if record.conduct and record.conduct.ending is None]
    await for_each(
        finished,
        lambda record: recorder.grade(lab, record, rubrics[record.session.probe]),
        lab.options.parallel,
    )

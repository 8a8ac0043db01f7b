"""The rules that say which of a plan's sessions count, given the records so far."""

from collections.abc import Sequence

from harness.campaign.plan import Plan
from harness.campaign.records import Record
from harness.studies.pooling import compared, strata


def wanted(plan: Plan, records: Sequence[Record]) -> Sequence[Record]:
    """A session past a stop does not count, even where another run has bought it."""
    if plan.stopping == "sequential":
        return _sequential(plan, records)
    return records


def last_repetition(plan: Plan) -> int:
    return max(session.repetition for session in plan.sessions)


def _sequential(plan: Plan, records: Sequence[Record]) -> Sequence[Record]:
    from harness.stats.sequential import look

    (comparison,) = plan.comparisons
    last = last_repetition(plan)
    for repetition in range(1, last):
        so_far = [record for record in records if record.session.repetition <= repetition]
        if any(record.grade is None for record in so_far):
            return so_far
        counts = strata(compared(so_far, comparison), comparison)
        if counts and look(counts, repetition, last).stop:
            return so_far
    return records

"""The rules that say which of a plan's sessions count, given the records so far."""

from collections.abc import Sequence

from harness.campaign.plan import Comparison, Plan
from harness.campaign.records import Outcome, Record
from harness.studies.names import CONFIRM
from harness.studies.pooling import compared, strata


def wanted(plan: Plan, records: Sequence[Record]) -> Sequence[Record]:
    """A session past a stop does not count, even where another run has bought it."""
    if plan.stopping == "sequential":
        return _sequential(plan, records)
    if plan.stopping in ("cell", "row"):
        idle = {record.id for c in plan.comparisons for record in _past_saturation(plan, c, records)}
        return [record for record in records if record.id not in idle]
    return records


def all_graded(records: Sequence[Record]) -> bool:
    """A run is complete when this holds of the records that it wants."""
    return all(record.grade for record in records)


def saturation(cell: Sequence[Record]) -> Outcome | None:
    """`pass` or `fail`, if every session of the cell came out so."""
    outcomes = {record.outcome for record in cell}
    return outcomes.pop() if outcomes in ({"pass"}, {"fail"}) else None


def last_repetition(plan: Plan) -> int:
    return max(session.repetition for session in plan.sessions)


def _sequential(plan: Plan, records: Sequence[Record]) -> Sequence[Record]:
    from harness.stats.sequential import look

    (comparison,) = plan.comparisons
    last = last_repetition(plan)
    for repetition in range(1, last):
        so_far = [record for record in records if record.session.repetition <= repetition]
        if not all_graded(so_far):
            return so_far
        counts = strata(compared(so_far, comparison), comparison)
        if counts and look(counts, repetition, last, confirming=plan.study == CONFIRM).stop:
            return so_far
    return records


def _past_saturation(plan: Plan, comparison: Comparison, records: Sequence[Record]) -> list[Record]:
    """The rest of each cell whose first sessions are saturated, or may yet be."""
    row = compared(records, comparison)
    cells = [[r for r in row if r.session.arm == arm] for arm in (comparison.treated, comparison.base)]
    idle: list[Record] = []
    for together in [cells] if plan.stopping == "row" else [[cell] for cell in cells]:
        first = [record for cell in together for record in cell[: plan.stop_at]]
        graded = [record for record in first if record.grade]
        if not graded or saturation(graded):
            idle += [record for cell in together for record in cell[plan.stop_at or len(cell) :]]
    return idle

"""Turns records into counts, and decides which of a plan's sessions count under its stopping rule."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial

from harness.campaign.plan import Comparison, Plan
from harness.campaign.records import Outcome, Record, Run
from harness.results.pairs import attempts_of, followed_outcome, looks_of, pair_costs, pair_counts, pairs_of
from harness.runner.editions import without_outdated
from harness.stats import sequential
from harness.stats.intervals import Count, Strata
from harness.stats.looks import stops


def count(records: Iterable[Record]) -> Count:
    outcomes = [record.outcome for record in records if record.counted]
    return Count(outcomes.count("pass"), len(outcomes))


def impossible(run: Run, arm: str, records: Iterable[Record]) -> int:
    """Returns how many of these records' probes are zero by construction in the arm."""
    return sum(arm in run.probes[probe].impossible_in for probe in {r.session.probe for r in records})


def compared(records: Sequence[Record], comparison: Comparison) -> list[Record]:
    probes = None if comparison.probes is None else set(comparison.probes)
    arms = (comparison.treated, comparison.base)
    return [r for r in records if r.session.arm in arms and (probes is None or r.session.probe in probes)]


def balanced(records: Sequence[Record]) -> list[Record]:
    """Returns the counted sessions whose pair is counted too, so that the arms stay alike in their probes."""
    broken = {record.session.pair for record in records if not record.counted}
    return [record for record in records if record.session.pair not in broken]


def strata(
    records: Sequence[Record], comparison: Comparison, errors: tuple[Outcome, Outcome] | None = None
) -> Strata:
    """Returns treated and base counts for each probe. `errors` says what an error counts as in each arm."""
    passes: dict[str, tuple[list[bool], list[bool]]] = defaultdict(lambda: ([], []))
    for record in balanced(records) if errors is None else records:
        side = int(record.session.arm == comparison.base)
        outcome = errors[side] if errors and not record.counted else record.outcome
        passes[record.session.probe][side].append(outcome == "pass")
    return [
        (Count(sum(treated), len(treated)), Count(sum(base), len(base)))
        for _, (treated, base) in sorted(passes.items())
    ]


def wanted(plan: Plan, records: Sequence[Record]) -> Sequence[Record]:
    """Returns the records that count. One past a stop does not, even where another run has bought it.

    One that another snapshot answered than the rest of its pair is yet to be run.
    """
    records = without_outdated(records)
    if plan.stopping == "sequential":
        return _sequential(plan, records)
    if plan.stopping == "paired":
        return _until_a_stop(plan, records)
    if plan.stopping in ("cell", "row"):
        idle = {record.id for c in plan.comparisons for record in _past_saturation(plan, c, records)}
        return [record for record in records if record.id not in idle]
    return records


def all_graded(records: Sequence[Record]) -> bool:
    """Says whether each record has a grade. A run is complete when those that it wants do."""
    return all(record.grade for record in records)


def saturation(cell: Sequence[Record]) -> Outcome | None:
    """Returns `pass` or `fail`, if every session of the cell came out so."""
    outcomes = {record.outcome for record in cell}
    return outcomes.pop() if outcomes in ({"pass"}, {"fail"}) else None


def last_repetition(plan: Plan) -> int:
    return max(session.repetition for session in plan.sessions)


def _sequential(plan: Plan, records: Sequence[Record]) -> Sequence[Record]:
    (comparison,) = plan.comparisons
    last = last_repetition(plan)
    for repetition in range(1, last):
        so_far = [record for record in records if record.session.repetition <= repetition]
        if not all_graded(so_far):
            return so_far
        counts = strata(compared(so_far, comparison), comparison)
        if counts and sequential.look(counts, repetition, last, confirming=plan.decides_keep).stop:
            return so_far
    return records


def _until_a_stop(plan: Plan, records: Sequence[Record]) -> Sequence[Record]:
    """The two sessions of a pair are next to each other in the plan."""
    (comparison,) = plan.comparisons
    for look in looks_of(plan)[:-1]:
        so_far = records[: 2 * look.pairs]
        if not all_graded(so_far):
            return so_far
        pairs = pairs_of(so_far, comparison)
        # A keep is decided by the passes alone.
        costs = None if plan.decides_keep else pair_costs(attempts_of(pairs))
        conventions = [pair_counts(pairs, None, partial(followed_outcome, name)) for name in plan.awaits]
        is_graded = all(set(plan.awaits) <= record.conventions.keys() for record in so_far if record.counted)
        if is_graded and stops(look, pair_counts(pairs), costs, conventions):
            return so_far
    return records


def _past_saturation(plan: Plan, comparison: Comparison, records: Sequence[Record]) -> list[Record]:
    """Returns the rest of each cell whose first sessions are saturated, or may yet be."""
    row = compared(records, comparison)
    cells = [[r for r in row if r.session.arm == arm] for arm in (comparison.treated, comparison.base)]
    idle: list[Record] = []
    for together in [cells] if plan.stopping == "row" else [[cell] for cell in cells]:
        first = [record for cell in together for record in cell[: plan.stop_at]]
        graded = [record for record in first if record.grade]
        if not graded or saturation(graded):
            idle += [record for cell in together for record in cell[plan.stop_at or len(cell) :]]
    return idle

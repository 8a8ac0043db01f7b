"""From records to the counts of a comparison."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from harness.campaign.plan import Comparison
from harness.campaign.records import Outcome, Record, Run
from harness.stats.intervals import Count, Strata


def count(records: Iterable[Record]) -> Count:
    outcomes = [record.outcome for record in records if record.counted]
    return Count(outcomes.count("pass"), len(outcomes))


def impossible(run: Run, arm: str, records: Iterable[Record]) -> int:
    """How many of these records' probes are zero by construction in the arm."""
    return sum(arm in run.probes[probe].impossible_in for probe in {r.session.probe for r in records})


def compared(records: Sequence[Record], comparison: Comparison) -> list[Record]:
    probes = None if comparison.probes is None else set(comparison.probes)
    arms = (comparison.treated, comparison.base)
    return [r for r in records if r.session.arm in arms and (probes is None or r.session.probe in probes)]


def balanced(records: Sequence[Record]) -> list[Record]:
    """The counted sessions whose pair is counted too, so that the arms stay alike in their probes."""
    broken = {record.session.pair for record in records if not record.counted}
    return [record for record in records if record.session.pair not in broken]


def strata(
    records: Sequence[Record], comparison: Comparison, errors: tuple[Outcome, Outcome] | None = None
) -> Strata:
    """Treated and base counts for each probe. `errors` says what an error counts as in each arm."""
    passes: dict[str, tuple[list[bool], list[bool]]] = defaultdict(lambda: ([], []))
    for record in balanced(records) if errors is None else records:
        side = int(record.session.arm == comparison.base)
        outcome = errors[side] if errors and not record.counted else record.outcome
        passes[record.session.probe][side].append(outcome == "pass")
    return [
        (Count(sum(treated), len(treated)), Count(sum(base), len(base)))
        for _, (treated, base) in sorted(passes.items())
    ]

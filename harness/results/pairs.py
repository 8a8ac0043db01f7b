"""A comparison's records as pairs, and how wide an interval on them must be under the run's design."""

from collections.abc import Callable, Sequence
from math import inf

from harness.campaign.plan import Comparison, Plan
from harness.campaign.records import Attempt, Outcome, Record
from harness.stats.intervals import critical
from harness.stats.looks import PlannedLook, looks_for
from harness.stats.pairs import PairCosts, PairCounts
from harness.stats.sequential import boundaries

Pair = tuple[Record, Record]
"""The treated session and the base's."""
EITHER_WAY: tuple[tuple[Outcome, Outcome], ...] = (("pass", "fail"), ("fail", "pass"))
"""The two extremes of what an error in each arm might have been."""


def pairs_of(records: Sequence[Record], comparison: Comparison) -> list[Pair]:
    bases = {record.session.pair: record for record in records if record.session.arm == comparison.base}
    treated = (record for record in records if record.session.arm == comparison.treated)
    return [(record, bases[record.session.pair]) for record in treated if record.session.pair in bases]


def pair_counts(
    pairs: Sequence[Pair],
    errors: tuple[Outcome, Outcome] | None = None,
    outcome: Callable[[Record], Outcome | None] = lambda record: record.outcome,
) -> PairCounts:
    """Counts the pairs in which both have an outcome. `errors` says what any other counts as in each arm."""
    counted = []
    for pair in pairs:
        found = [outcome(record) for record in pair]
        if errors:
            found = [
                own if own in ("pass", "fail") else other for own, other in zip(found, errors, strict=True)
            ]
        if None not in found and "error" not in found:
            counted.append((pair[0].session.probe, found[0] == "pass", found[1] == "pass"))
    return PairCounts.of(counted)


def followed_outcome(name: str, record: Record) -> Outcome | None:
    return record.followed(name)


def attempts_of(pairs: Sequence[Pair]) -> list[tuple[Attempt, Attempt]]:
    return [(a.attempt, b.attempt) for a, b in pairs if a.counted and b.counted and a.attempt and b.attempt]


def is_free(attempts: Sequence[tuple[Attempt, Attempt]]) -> bool:
    return not any(treated.price_usd or base.price_usd for treated, base in attempts)


def pair_costs(attempts: Sequence[tuple[Attempt, Attempt]]) -> PairCosts | None:
    """Sessions that cost nothing, as a script's and a local model's do, are compared by their tokens."""
    if is_free(attempts):
        costs = [(float(treated.tokens.total), float(base.tokens.total)) for treated, base in attempts]
    else:
        costs = [(treated.price_usd, base.price_usd) for treated, base in attempts]
    return PairCosts(costs) if costs and all(map(any, zip(*costs, strict=True))) else None


def looks_of(plan: Plan) -> list[PlannedLook]:
    return looks_for(len(plan.sessions) // 2, len(plan.probes))


def reach(plan: Plan, records: Sequence[Record]) -> float:
    """Returns how many standard errors a 95% interval spans, allowing for each look that the run may take."""
    if plan.stopping == "paired":
        return next(look.z for look in looks_of(plan) if 2 * look.pairs >= len(records))
    if plan.stopping == "sequential":
        done, most = (
            max(each.repetition for each in own) for own in ([r.session for r in records], plan.sessions)
        )
        return boundaries(most, 1, inf).effect(done)
    return critical(0.95)

"""What the treated arm costs beside its base, pair by pair."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from harness.campaign.plan import Comparison
from harness.campaign.records import Attempt, Record
from harness.stats.intervals import Interval, mean_interval
from harness.studies.pooling import balanced, compared

Measure = Literal["dollars", "tokens", "turns", "seconds"]

_MEASURES: dict[Measure, Callable[[Attempt], float]] = {
    "dollars": lambda attempt: attempt.cost_usd,
    "tokens": lambda attempt: attempt.tokens.total,
    "turns": lambda attempt: attempt.turns,
    "seconds": lambda attempt: attempt.seconds,
}


@dataclass(frozen=True)
class Cost:
    """Means for a session."""

    treated: float
    base: float
    interval: Interval | None
    """Of the difference within a pair. None with a single pair."""


@dataclass(frozen=True)
class Costs:
    pairs: int
    measures: dict[Measure, Cost]
    usd_for_a_pass: tuple[float | None, float | None]
    """Treated and base: all that the arm's sessions cost, over its passes. None without a pass."""


def paired_costs(records: Sequence[Record], comparison: Comparison) -> Costs | None:
    """Over the pairs that the verdict counts. None while there is none."""
    counted = balanced(compared(records, comparison))
    treated, base = (
        {
            r.session.pair: (r.attempt, r.outcome == "pass")
            for r in counted
            if r.attempt and r.session.arm == arm
        }
        for arm in (comparison.treated, comparison.base)
    )
    pairs = [pair for pair in treated if pair in base]
    if not pairs:
        return None
    first, second = ([side[pair] for pair in pairs] for side in (treated, base))

    def cost(measure: Callable[[Attempt], float]) -> Cost:
        ours, theirs = ([measure(attempt) for attempt, _ in side] for side in (first, second))
        differences = [a - b for a, b in zip(ours, theirs, strict=True)]
        return Cost(fmean(ours), fmean(theirs), mean_interval(differences))

    measures = {name: cost(measure) for name, measure in _MEASURES.items()}
    return Costs(len(pairs), measures, (_for_a_pass(first), _for_a_pass(second)))


def _for_a_pass(sessions: Sequence[tuple[Attempt, bool]]) -> float | None:
    passes = sum(passed for _, passed in sessions)
    return sum(attempt.cost_usd for attempt, _ in sessions) / passes if passes else None

"""A comparison's other verdicts, on cost and on each convention, and how far its pairs shared replies."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import zip_longest
from statistics import fmean
from typing import Literal

from harness.campaign.records import Attempt
from harness.common.text import plural
from harness.results.pairs import (
    EITHER_WAY,
    Pair,
    attempts_of,
    followed_outcome,
    is_free,
    pair_costs,
    pair_counts,
)
from harness.stats.intervals import Count, Interval
from harness.stats.rules import MINIMUM_SESSIONS, CostVerdict, Verdict, cost_verdict, verdict

UNFINISHED = "the run is not finished"
_TOO_FEW = f"it takes {MINIMUM_SESSIONS} counted pairs"
# An error strikes a long session more often than a short one, so leaving many out would lower an arm's cost.
MOST_LOST = 0.1

CostUnit = Literal["dollars", "tokens"]
CostMeasure = Literal["dollars", "tokens", "turns", "tool_calls", "seconds"]
MEASURES: dict[CostMeasure, Callable[[Attempt], float]] = {
    "dollars": lambda attempt: attempt.price_usd,
    "tokens": lambda attempt: attempt.tokens.total,
    "turns": lambda attempt: attempt.turns,
    "tool_calls": lambda attempt: attempt.use.tool_calls,
    "seconds": lambda attempt: attempt.seconds,
}


@dataclass(frozen=True)
class CostResult:
    interval: Interval | None = None
    """The ratio of the treated arm's mean cost to the base's."""
    verdict: CostVerdict | None = None
    withheld: str | None = None
    unit: CostUnit = "dollars"
    """Sessions that cost nothing are compared by their tokens."""
    means: Mapping[CostMeasure, tuple[float, float]] = field(default_factory=dict)
    """For a treated session and for one of the base."""
    lost_to_errors: bool = False
    survives_holm: bool | None = None
    """Whether a finding survives Holm's correction, where several comparisons have a verdict on cost."""


def cost_result(pairs: Sequence[Pair], z: float, *, complete: bool) -> CostResult:
    if not (attempts := attempts_of(pairs)):
        return CostResult(withheld=_TOO_FEW if complete else UNFINISHED, lost_to_errors=complete)
    means = {
        name: (fmean(measure(own) for own, _ in attempts), fmean(measure(own) for _, own in attempts))
        for name, measure in MEASURES.items()
    }
    costs, lost = pair_costs(attempts), len(pairs) - len(attempts)
    interval = costs.interval(z) if costs else None
    result = CostResult(interval, unit="tokens" if is_free(attempts) else "dollars", means=means)
    if not complete:
        return replace(result, withheld=UNFINISHED)
    if lost > MOST_LOST * len(pairs) or len(attempts) < MINIMUM_SESSIONS <= len(pairs):
        return replace(result, withheld=f"errors cost it {plural(lost, 'pair')}", lost_to_errors=True)
    if len(attempts) < MINIMUM_SESSIONS or interval is None:
        return replace(result, withheld=_TOO_FEW if interval else "an arm cost nothing")
    return replace(result, verdict=cost_verdict(interval))


@dataclass(frozen=True)
class ConventionResult:
    treated: Count
    """The sessions that followed it, of those in the pairs that count."""
    base: Count
    interval: Interval | None
    errors: int
    """The sessions on which its command broke."""
    verdict: Verdict | None = None
    withheld: str | None = None
    is_in_doubt: bool = False
    """Whether it lacks a verdict for another reason than a small run."""
    survives_holm: bool | None = None
    """Whether a finding survives Holm's correction over every convention of every comparison."""


def convention_result(name: str, pairs: Sequence[Pair], z: float, *, complete: bool) -> ConventionResult:
    outcome = partial(followed_outcome, name)
    judged = [pair for pair in pairs if all(outcome(record) in ("pass", "fail") for record in pair)]
    treated, base = (
        Count(sum(outcome(pair[side]) == "pass" for pair in judged), len(judged)) for side in (0, 1)
    )
    broken = sum(outcome(record) == "error" for pair in pairs for record in pair)
    interval = pair_counts(judged, None, outcome).interval(z) if judged else None
    result = ConventionResult(treated, base, interval, broken)
    if not complete:
        return replace(result, withheld=UNFINISHED)
    if any(record.counted and outcome(record) is None for pair in pairs for record in pair):
        why = "it is not graded yet; `headwater probe regrade` does that for free"
        return replace(result, withheld=why, is_in_doubt=True)
    extremes = {verdict(pair_counts(pairs, errors, outcome).interval(z)) for errors in EITHER_WAY}
    if (lost := len(pairs) - len(judged)) and (
        len(extremes) > 1 or len(judged) < max(MINIMUM_SESSIONS, lost)
    ):
        why = (
            f"its command broke on {plural(broken, 'session')}"
            if broken
            else f"errors cost it {plural(lost, 'pair')}"
        )
        return replace(result, withheld=why, is_in_doubt=True)
    if interval is None or len(judged) < MINIMUM_SESSIONS:
        return replace(result, withheld=_TOO_FEW)
    return replace(result, verdict=verdict(interval))


@dataclass(frozen=True)
class SharingResult:
    pairs: int
    parted_at: Mapping[int, int]
    """How many pairs first got different replies at each turn, which counts from one."""
    saved_usd: float
    unshared_usd: float
    """What the same sessions would have cost without shared replies."""

    @property
    def parted(self) -> int:
        return sum(self.parted_at.values())


def parting_turn(treated: Attempt, base: Attempt) -> int | None:
    turns = enumerate(zip_longest(treated.history.split(), base.history.split()), 1)
    return next((turn for turn, (ours, theirs) in turns if ours != theirs), None)


def sharing_result(pairs: Sequence[Pair]) -> SharingResult:
    attempts = attempts_of(pairs)
    turns = Counter(filter(None, (parting_turn(*pair) for pair in attempts)))
    saved, billed = (
        sum(getattr(own, name) for pair in attempts for own in pair) for name in ("shared_usd", "cost_usd")
    )
    return SharingResult(len(attempts), dict(sorted(turns.items())), saved, saved + billed)

"""`design: paired`: when a run looks at its pairs, how wide its intervals are then, and when it stops.

The intervals of all the looks hold together, 95 times in 100. So a run may stop at any look for any reason,
and a measure that played no part in the stop is as sound as one that did.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from math import ceil, inf, log, sqrt

from harness.stats.intervals import Interval
from harness.stats.pairs import PairCosts, PairCounts
from harness.stats.rules import MINIMUM_SESSIONS, is_clear
from harness.stats.sequential import boundaries

_MOST_LOOKS = 32
_LEAST_STEP = 5


@dataclass(frozen=True)
class PlannedLook:
    pairs: int
    """The number of planned pairs that it covers."""
    z: float
    """The number of standard errors that its intervals reach."""
    share: float
    """The share of the largest run that has been done."""
    last_z: float


def looks_for(most_pairs: int, probes: int) -> list[PlannedLook]:
    """Returns evenly spaced looks. The first waits until every probe has run, and a verdict is possible."""
    count = max(1, min(_MOST_LOOKS, most_pairs // _LEAST_STEP))
    first = min(count, ceil(max(MINIMUM_SESSIONS, probes) * count / most_pairs))
    bounds = boundaries(count, first, inf)
    return [
        PlannedLook(ceil(most_pairs * number / count), bounds.effect(number), number / count, bounds.level)
        for number in range(first, count + 1)
    ]


def stops(
    look: PlannedLook, passes: PairCounts, costs: PairCosts | None, conventions: Iterable[PairCounts] = ()
) -> bool:
    """Says whether the passes have a clear result, or can no longer get one and all else is settled too."""
    if passes.n < MINIMUM_SESSIONS:
        return False
    if is_clear(passes.interval(look.z)):
        return True
    # A convention that keeps breaking is not worth more sessions.
    measures: list[Callable[[float], Interval]] = [
        passes.interval,
        *(each.interval for each in conventions if each.n >= MINIMUM_SESSIONS),
    ]
    measures += [partial(_log_ratio, costs)] if costs else []
    return all(is_clear(interval(look.z)) or _is_futile(look, interval) for interval in measures)


def _log_ratio(costs: PairCosts, z: float) -> Interval:
    ratio = costs.interval(z)
    return Interval(log(ratio.estimate), log(ratio.low), log(ratio.high))


def _is_futile(look: PlannedLook, interval: Callable[[float], Interval]) -> bool:
    """Says whether the run would end with no verdict even if the rest showed an end of today's interval."""
    now, last, done = interval(look.z), interval(look.last_z), look.share
    best, worst = (done * now.estimate + (1 - done) * end for end in (now.high, now.low))
    below, above = (sqrt(done) * abs(end - last.estimate) for end in (last.low, last.high))
    return best <= below and worst >= -above

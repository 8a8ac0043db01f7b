"""What a number of pairs detects four times in five, and how many pairs an effect takes."""

from bisect import bisect_left
from collections.abc import Callable
from math import exp, sqrt

from harness.stats.intervals import critical
from harness.stats.rules import MINIMUM_SESSIONS, look_level

# The standard errors at which an effect is found four times in five, with one look and with many.
_ONE_LOOK, _MANY_LOOKS = 2.8, 3.1
# The costly pair that the interval of a ratio allows for, in mean sessions.
_UNSEEN = 2.3
POWER_ERRORS = 0.84
"""An effect that lies this many standard errors past the bound is found four times in five."""
_MOST_PAIRS = 10**7


def detectable_difference(pairs: int, differing: float, *, looks: bool) -> float | None:
    """`differing` is the share of pairs whose two sessions end differently by chance alone."""
    if pairs < MINIMUM_SESSIONS:
        return None
    # An effect makes some ties differ, so this solves pairs * effect^2 = errors * (differing + a * effect).
    errors, a = (_MANY_LOOKS if looks else _ONE_LOOK) ** 2, max(0.0, 1 - 2 * differing)
    effect = (errors * a + sqrt((errors * a) ** 2 + 4 * pairs * errors * differing)) / (2 * pairs)
    return effect if effect < 1 else None


def detectable_saving(pairs: int, spread: float, *, looks: bool) -> float | None:
    """`spread` is the deviation of the difference within a pair, as a share of a session's mean cost."""
    if pairs < MINIMUM_SESSIONS:
        return None
    errors = _MANY_LOOKS if looks else _ONE_LOOK
    return 1 - exp(-(errors * sqrt((pairs + _UNSEEN**2) * spread**2 + _UNSEEN**2) + _UNSEEN) / pairs)


def detectable_in_audit(
    pairs: int, rows: int, differing: float, spread: float
) -> tuple[float | None, float | None]:
    """Returns the gain and the saving that a first audit finds in any one of its rows."""
    if pairs < max(MINIMUM_SESSIONS, rows + 1):
        return None, None
    z = critical(1 - look_level(1) / rows)
    # The second term widens it as Student's interval would.
    errors = (z * (1 + (z * z + 1) / (4 * (pairs - rows))) + POWER_ERRORS) / sqrt(pairs)
    gain, change = errors * sqrt(differing), errors * sqrt(spread**2 + 1 / (pairs - rows))
    return gain if gain < 1 else None, 1 - (2 - change) / (2 + change) if change < 1 else None


def pairs_for(effect: float, detectable: Callable[[int], float | None]) -> int:
    """Returns the fewest pairs that detect the effect."""
    return MINIMUM_SESSIONS + bisect_left(
        range(MINIMUM_SESSIONS, _MOST_PAIRS), True, key=lambda pairs: (detectable(pairs) or 1) <= effect
    )

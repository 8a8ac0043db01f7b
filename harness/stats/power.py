"""What the verdict rule can find with two equal arms, by exact binomial sums."""

from collections.abc import Callable
from itertools import accumulate
from math import ceil, floor, hypot, sqrt
from statistics import NormalDist

from harness.common.errors import Refused
from harness.stats.intervals import critical, wilson_ends
from harness.stats.rules import MINIMUM_SESSIONS

SMALLEST_DIFFERENCE = 0.001
"""The smallest difference that `sessions_for` takes. Finding it needs two million sessions an arm."""

_NEGLIGIBLE = 1e-7
_Z = critical(0.95)


def power(n: int, base_rate: float, difference: float) -> float:
    """Returns the chance of `gain` (of `loss`, for a negative difference) with `n` sessions an arm."""
    base_rate, difference = _as_gain(base_rate, difference)
    return _gain_chance(n, base_rate)(difference)


def detectable(n: int, base_rate: float = 0.5, power: float = 0.8) -> float | None:
    """Returns the smallest gain found at this power, or None if even a perfect treated arm would not do."""
    _check_power(power)
    _as_gain(base_rate, 0.0)
    chance = _gain_chance(n, base_rate)
    missed, found = 0.0, 1 - base_rate
    if chance(found) < power:
        return None
    while found - missed > 1e-5:
        middle = (missed + found) / 2
        missed, found = (missed, middle) if chance(middle) >= power else (middle, found)
    return found


def sessions_for(difference: float, base_rate: float = 0.5, power: float = 0.8) -> int:
    """Returns the fewest sessions an arm that find this difference at this power."""
    _check_power(power)
    base_rate, gain = _as_gain(base_rate, difference)
    if gain < SMALLEST_DIFFERENCE:
        raise Refused(
            f"A difference of {difference} is too small to plan for: "
            f"give a fraction of at least {SMALLEST_DIFFERENCE}, such as 0.15 for 15 points."
        )
    treated_rate = min(1.0, base_rate + gain)
    spread = sqrt(base_rate * (1 - base_rate) + treated_rate * (1 - treated_rate))
    probit = NormalDist().inv_cdf
    n = MINIMUM_SESSIONS
    while (chance := _gain_chance(n, base_rate)(gain)) < power:
        # Power is a sawtooth in n, so bisection could pass the first n that suffices. Its probit
        # climbs fastest while the critical count stands still: step by less than that would need.
        shortfall = probit(power) - probit(max(chance, power / 10))
        n += max(1, floor(0.8 * shortfall * spread * sqrt(n) / gain))
    return n


def _gain_chance(n: int, base_rate: float) -> Callable[[float], float]:
    """Returns the chance of a `gain` verdict, as a function of the true gain."""
    if n < MINIMUM_SESSIONS:
        return lambda gain: 0.0
    first_base, base_chances = _binomial(n, base_rate)
    needed = _passes_needed(n, range(first_base, first_base + len(base_chances)))

    def chance(gain: float) -> float:
        first, chances = _binomial(n, min(1.0, base_rate + gain))
        at_least = list(accumulate(reversed(chances)))[::-1]
        return sum(
            weight * at_least[max(0, passes - first)]
            for weight, passes in zip(base_chances, needed, strict=True)
            if passes < first + len(at_least)
        )

    return chance


def _passes_needed(n: int, base_passes: range) -> list[int]:
    """Returns the fewest treated passes that make a gain for each base count, or n + 1 if none does."""
    needed, treated = [], base_passes.start
    rate, low, _ = wilson_ends(treated, n, _Z)
    for base in base_passes:
        base_rate, _, base_high = wilson_ends(base, n, _Z)
        # Newcombe's lower end, inlined for speed. The need only grows with the base count, so one
        # walk finds them all.
        while treated <= n and rate - base_rate <= hypot(rate - low, base_high - base_rate):
            treated += 1
            rate, low, _ = wilson_ends(min(treated, n), n, _Z)
        needed.append(treated)
    return needed


def _binomial(n: int, rate: float) -> tuple[int, list[float]]:
    """Returns the first count that is not negligible, and the chances of the counts from there up."""
    if rate in (0, 1):
        return round(n * rate), [1.0]
    mode, odds = max(0, ceil((n + 1) * rate) - 1), rate / (1 - rate)
    above, below = [1.0], [1.0]
    for k in range(mode, n):
        above.append(above[-1] * odds * (n - k) / (k + 1))
        if above[-1] < _NEGLIGIBLE:
            break
    for k in range(mode, 0, -1):
        below.append(below[-1] / odds * k / (n - k + 1))
        if below[-1] < _NEGLIGIBLE:
            break
    weights = below[:0:-1] + above
    total = sum(weights)
    return mode - len(below) + 1, [weight / total for weight in weights]


def _as_gain(base_rate: float, difference: float) -> tuple[float, float]:
    """Restates a loss in passes as a gain in failures, since the rule treats the two alike."""
    if not (0 <= base_rate <= 1 and -1e-9 <= base_rate + difference <= 1 + 1e-9):
        raise Refused(
            f"A base rate of {base_rate} with a difference of {difference} leaves the range 0 to 1: "
            "give both as fractions, such as 0.5 and 0.15."
        )
    return (base_rate, difference) if difference >= 0 else (1 - base_rate, -difference)


def _check_power(power: float) -> None:
    if not 0.05 <= power <= 0.9999:
        raise Refused(
            f"A power of {power} is out of range: give a fraction from 0.05 to 0.9999, such as 0.8."
        )

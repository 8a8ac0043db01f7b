"""The registered decisions: the verdict, the keep rule, and Holm's correction."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import erfc, sqrt
from typing import Literal

from harness.stats.intervals import Count, Interval, difference, newcombe, wilson_at

Verdict = Literal["gain", "loss", "no detectable effect"]
CostVerdict = Literal["cheaper", "costlier", "no detectable effect"]

FINDINGS = ("gain", "loss", "cheaper", "costlier")

MINIMUM_SESSIONS = 10
"""An arm with fewer counted sessions earns no verdict."""

ALPHA = 0.05
HIGH_BEST_PERCENT = 85
_FIRST_LOOK = 0.8


@dataclass(frozen=True)
class Keep:
    """A keep decision, and the clause that made it, in words fit to follow "kept:" or "not kept:"."""

    kept: bool
    clause: str


def verdict(interval: Interval) -> Verdict:
    if interval.low > 0:
        return "gain"
    if interval.high < 0:
        return "loss"
    return "no detectable effect"


def is_clear(interval: Interval) -> bool:
    return verdict(interval) != "no detectable effect"


def cost_verdict(ratio: Interval) -> CostVerdict:
    return "cheaper" if ratio.high < 1 else "costlier" if ratio.low > 1 else "no detectable effect"


def keep_paired(interval: Interval) -> Keep:
    """The keep rule of `design: paired`. It lacks the second clause, which keeps too many idle changes."""
    if interval.low > 0:
        return Keep(True, "the 95% interval clears zero")
    return Keep(False, "the 95% interval does not clear zero")


def keep(treated: Count, best: Count, interval: Interval | None = None) -> Keep:
    """Says whether a tuning change replaces the best so far. A sequential design gives its own 95%
    interval."""
    first = keep_paired(interval or newcombe(treated, best))
    if first.kept or best.n == 0 or 100 * best.passes < HIGH_BEST_PERCENT * best.n:
        return first
    # An interval holds its estimate, so one that clears zero also has the estimate up.
    high_best = f"the best so far is at or above {HIGH_BEST_PERCENT}%"
    if newcombe(treated, best, 0.80).low > 0:
        return Keep(True, f"{high_best} and the 80% interval clears zero")
    return Keep(False, f"{high_best} and the 80% interval does not clear zero")


def p_value(treated: Count, base: Count) -> float:
    """Returns the two-sided level at which the Newcombe interval just reaches zero."""
    return level_of(lambda z: is_clear(difference(wilson_at(treated, z), wilson_at(base, z))))


def level_of(is_finding: Callable[[float], bool]) -> float:
    """Returns the two-sided level at which a finding ends, given whether it holds at `z` standard errors."""
    excludes, holds = 0.0, 40.0
    for _ in range(60):
        z = (excludes + holds) / 2
        excludes, holds = (z, holds) if is_finding(z) else (excludes, z)
    return erfc(excludes / sqrt(2))


def look_level(number: int) -> float:
    """Returns the error rate that the nth analysis of a growing audit may use. They add up to 5%."""
    return ALPHA * (_FIRST_LOOK if number == 1 else (1 - _FIRST_LOOK) / (number * (number - 1)))


def holm_levels(p_values: Sequence[float], alpha: float = ALPHA) -> list[float]:
    """Returns the level at which Holm's procedure judges each test. It rejects those that fall below it."""
    levels, left = [alpha] * len(p_values), len(p_values)
    for index in sorted(range(len(p_values)), key=p_values.__getitem__):
        levels[index] = alpha / left
        left -= p_values[index] < levels[index]
    return levels


def holm(p_values: Sequence[float]) -> list[bool]:
    """Says which tests survive Holm's correction."""
    return [p < level for p, level in zip(p_values, holm_levels(p_values), strict=True)]

"""The difference between two arms that ran the same probes, compared within each probe.

The interval inverts a score test. At a difference of zero that test is Cochran-Mantel-Haenszel's,
so a probe that is easy or hard in both arms adds no noise.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt

from harness.stats.intervals import Count, Interval, critical

Strata = Sequence[tuple[Count, Count]]
"""(treated, base) for each probe."""


@dataclass(frozen=True)
class Score:
    """All that the test needs of the strata."""

    estimate: float
    null_variance: float
    """The variance of the estimate if the arms are alike on every probe."""
    step: float
    """How far one session of the smaller arm moves the estimate."""
    freedom: int
    """Sessions, less one for each probe."""

    @property
    def z(self) -> float:
        return self.estimate / sqrt(self.null_variance) if self.null_variance else 0.0

    def interval(self, z: float) -> Interval:
        """Every difference that lies within `z` standard errors of the estimate."""
        if not self.freedom:
            return Interval(0.0, -1.0, 1.0)
        return Interval(self.estimate, self._end(-1.0, z), self._end(1.0, z))

    def _variance(self, difference: float) -> float:
        # A difference on the far side of zero or of the estimate implies disagreements between the
        # arms that were not seen. The root counts them in, as Tango's paired interval does, which
        # is what gives saturated probes a width.
        unseen = max(0.0, difference * (difference - self.estimate)) * self.step**2
        half = self.null_variance / 2
        # The null variance takes a real difference for noise; the last term gives that back.
        return half + sqrt(half * half + unseen) - difference**2 / self.freedom

    def _end(self, limit: float, z: float) -> float:
        inside, outside = self.estimate, limit
        if inside * limit < 0:
            # Zero is tried first, so that the interval cannot disagree with the test.
            inside, outside = (inside, 0.0) if abs(self.z) > z else (0.0, outside)
        for _ in range(40):
            middle = (inside + outside) / 2
            if (middle - self.estimate) ** 2 <= z * z * self._variance(middle):
                inside = middle
            else:
                outside = middle
        return (inside + outside) / 2


def score(strata: Strata) -> Score:
    """Mantel-Haenszel weights: with equal arms on each probe, the estimate is the pooled difference."""
    compared = [(treated, base) for treated, base in strata if treated.n and base.n]
    if not compared:
        return Score(0.0, 0.0, 0.0, 0)
    total = lead = variance = treated_step = base_step = 0.0
    freedom = 0
    for treated, base in compared:
        n, passes = treated.n + base.n, treated.passes + base.passes
        weight = _weight(treated, base)
        total += weight
        lead += (treated.passes * base.n - base.passes * treated.n) / n
        variance += weight * passes * (n - passes) / (n * (n - 1))
        treated_step += weight**2 / treated.n
        base_step += weight**2 / base.n
        freedom += n - 1
    if any(treated.n != base.n for treated, base in compared):
        # Pooling lets a large, saturated arm hide the noise of a small one.
        unpooled = sum(_weight(*pair) ** 2 * _unpooled_variance(*pair) for pair in compared)
        variance = max(variance, unpooled + lead**2 / freedom)
    return Score(lead / total, variance / total**2, max(treated_step, base_step) / total**2, freedom)


def _weight(treated: Count, base: Count) -> float:
    return treated.n * base.n / (treated.n + base.n)


def _unpooled_variance(treated: Count, base: Count) -> float:
    """Unbiased for one probe's difference; too high, on average, if an arm has a single session."""
    if min(treated.n, base.n) == 1:
        return (treated.rate - base.rate) ** 2
    return sum(arm.rate * (1 - arm.rate) / (arm.n - 1) for arm in (treated, base))


def stratified(strata: Strata, confidence: float = 0.95) -> Interval:
    """The mean difference over these probes. A probe that one arm never ran is left out."""
    return score(strata).interval(critical(confidence))

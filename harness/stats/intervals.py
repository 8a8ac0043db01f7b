"""Pass rates, differences between them, and their intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import hypot, sqrt
from statistics import NormalDist, fmean, stdev

from harness.common.errors import Refused


@dataclass(frozen=True)
class Count:
    """`passes` out of `n` counted sessions."""

    passes: int
    n: int

    def __post_init__(self) -> None:
        if not 0 <= self.passes <= self.n:
            raise Refused(
                f"{self.passes}/{self.n} is not a count: give passes/sessions, "
                "with passes from 0 up to the number of sessions."
            )

    @property
    def rate(self) -> float:
        """The share that passed; 0 for an arm with no session yet."""
        return self.passes / self.n if self.n else 0.0


@dataclass(frozen=True)
class Interval:
    estimate: float
    low: float
    high: float


def pooled(counts: Sequence[Count]) -> Count:
    return Count(sum(count.passes for count in counts), sum(count.n for count in counts))


def critical(confidence: float) -> float:
    """Returns the normal quantile of a two-sided interval."""
    return NormalDist().inv_cdf(_upper_quantile(confidence))


def wilson(count: Count, confidence: float = 0.95) -> Interval:
    """Returns Wilson's score interval for a rate. With no session it is the whole range."""
    return wilson_at(count, critical(confidence))


def newcombe(treated: Count, base: Count, confidence: float = 0.95) -> Interval:
    """Returns Newcombe's hybrid score interval for the treated rate minus the base rate."""
    z = critical(confidence)
    return difference(wilson_at(treated, z), wilson_at(base, z))


def wilson_at(count: Count, z: float) -> Interval:
    """Returns Wilson's interval at `z` standard errors."""
    return Interval(*wilson_ends(count.passes, count.n, z))


def wilson_ends(passes: int, n: int, z: float) -> tuple[float, float, float]:
    """Returns the rate and its two ends as bare numbers, for loops over thousands of counts."""
    if n == 0:
        return 0.0, 0.0, 1.0
    centre = (passes + z * z / 2) / (n + z * z)
    reach = z * sqrt(passes * (n - passes) / n + z * z / 4) / (n + z * z)
    # The ends are set exactly: rounding would leave 12/12 just outside its own interval.
    return passes / n, centre - reach if passes else 0.0, centre + reach if passes < n else 1.0


def difference(treated: Interval, base: Interval) -> Interval:
    """Combines the intervals of two independent rates, by Newcombe's method."""
    estimate = treated.estimate - base.estimate
    return Interval(
        estimate,
        max(-1.0, estimate - hypot(treated.estimate - treated.low, base.high - base.estimate)),
        min(1.0, estimate + hypot(treated.high - treated.estimate, base.estimate - base.low)),
    )


def mean_interval(values: Sequence[float], confidence: float = 0.95) -> Interval | None:
    """Returns Student's interval for the mean of independent blocks; None with fewer than two."""
    if len(values) < 2:
        return None
    from scipy.special import stdtrit

    mean = fmean(values)
    reach = float(stdtrit(len(values) - 1, _upper_quantile(confidence))) * stdev(values) / sqrt(len(values))
    return Interval(mean, mean - reach, mean + reach)


def _upper_quantile(confidence: float) -> float:
    if not 0 < confidence < 1:
        raise Refused(f"A confidence of {confidence} is out of range: give a fraction, such as 0.95.")
    return (1 + confidence) / 2


Strata = Sequence[tuple[Count, Count]]
"""The treated and base counts of each probe."""


@dataclass(frozen=True)
class Score:
    """All that the test needs of the strata."""

    estimate: float
    null_variance: float
    """The variance of the estimate if the arms are alike on every probe."""
    step: float
    """How far one session of the smaller arm moves the estimate."""
    freedom: int
    """The degrees of freedom: the sessions, minus one for each probe."""

    @property
    def z(self) -> float:
        return self.estimate / sqrt(self.null_variance) if self.null_variance else 0.0

    def interval(self, z: float) -> Interval:
        """Returns every difference that lies within `z` standard errors of the estimate."""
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
    """Returns the Mantel-Haenszel score. With equal arms on each probe, it estimates the pooled
    difference."""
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
    """Returns the variance of one probe's difference. It is unbiased unless an arm has a single session."""
    if min(treated.n, base.n) == 1:
        return (treated.rate - base.rate) ** 2
    return sum(arm.rate * (1 - arm.rate) / (arm.n - 1) for arm in (treated, base))


def stratified(strata: Strata, confidence: float = 0.95) -> Interval:
    """Returns the mean difference over these probes. A probe that one arm never ran is left out."""
    return score(strata).interval(critical(confidence))

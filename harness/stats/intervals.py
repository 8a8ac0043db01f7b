"""Pass rates, differences between them, and their intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import hypot, sqrt
from statistics import NormalDist, fmean, stdev

from harness.campaign.errors import Refused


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
    """The normal quantile of a two-sided interval."""
    return NormalDist().inv_cdf(_upper_quantile(confidence))


def wilson(count: Count, confidence: float = 0.95) -> Interval:
    """Wilson's score interval for a rate. With no session it is the whole range."""
    return wilson_at(count, critical(confidence))


def newcombe(treated: Count, base: Count, confidence: float = 0.95) -> Interval:
    """Newcombe's hybrid score interval for the treated rate less the base rate."""
    z = critical(confidence)
    return difference(wilson_at(treated, z), wilson_at(base, z))


def wilson_at(count: Count, z: float) -> Interval:
    """Wilson's interval at `z` standard errors."""
    return Interval(*wilson_ends(count.passes, count.n, z))


def wilson_ends(passes: int, n: int, z: float) -> tuple[float, float, float]:
    """The rate and its two ends as bare numbers, for loops over thousands of counts."""
    if n == 0:
        return 0.0, 0.0, 1.0
    centre = (passes + z * z / 2) / (n + z * z)
    reach = z * sqrt(passes * (n - passes) / n + z * z / 4) / (n + z * z)
    # The ends are set exactly: rounding would leave 12/12 just outside its own interval.
    return passes / n, centre - reach if passes else 0.0, centre + reach if passes < n else 1.0


def difference(treated: Interval, base: Interval) -> Interval:
    """Newcombe's way to combine the intervals of two independent rates."""
    estimate = treated.estimate - base.estimate
    return Interval(
        estimate,
        max(-1.0, estimate - hypot(treated.estimate - treated.low, base.high - base.estimate)),
        min(1.0, estimate + hypot(treated.high - treated.estimate, base.estimate - base.low)),
    )


def mean_interval(values: Sequence[float], confidence: float = 0.95) -> Interval | None:
    """Student's interval for the mean of independent blocks; None with fewer than two."""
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

"""Intervals from pairs of sessions: a difference of two rates, and a ratio of two mean costs."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import erfc, exp, log, sqrt

from harness.stats.intervals import Interval

WIDEST = 100.0
"""Where the pairs set a ratio no limit, its interval ends this many times above and below the estimate."""
_COSTLY_DEVIATIONS = 1.5
_LEAST_REPETITIONS, _LEAST_NOISE = 3, 0.7


def _edge(inside: float, outside: float, holds: Callable[[float], bool]) -> float:
    """Returns the point between these two at which `holds` turns false."""
    if holds(outside):
        return outside
    for _ in range(32):
        middle = (inside + outside) / 2
        inside, outside = (middle, outside) if holds(middle) else (inside, middle)
    return outside


@dataclass(frozen=True)
class PairCounts:
    """Of `n` pairs, how many only the treated session passed, and how many only the base."""

    n: int
    wins: int
    losses: int
    probes: int = 0
    agreement: int = 0
    """The sum of the products of the differences of every two pairs of one probe, in both orders."""

    @classmethod
    def of(cls, pairs: Iterable[tuple[str, bool, bool]]) -> "PairCounts":
        """Takes each pair's probe, and whether its treated session and its base passed."""
        leads: Counter[str] = Counter()
        counts: Counter[int] = Counter()
        for probe, treated, base in pairs:
            leads[probe] += treated - base
            counts[treated - base] += 1
        agreement = sum(lead * lead for lead in leads.values()) - counts[1] - counts[-1]
        return cls(counts.total(), counts[1], counts[-1], len(leads), agreement)

    @property
    def p_value(self) -> float:
        """McNemar's two-sided level."""
        noise = (self.wins + self.losses) * self._share_of_noise
        return erfc(abs(self.wins - self.losses) / sqrt(2 * noise)) if noise else 1.0

    @property
    def _is_stratified(self) -> bool:
        return 0 < _LEAST_REPETITIONS * self.probes <= self.n and self.wins + self.losses > 0

    @property
    def _share_of_noise(self) -> float:
        """What recurs within a probe is an effect, and not noise."""
        if not self._is_stratified:
            return 1.0
        return max(_LEAST_NOISE, 1 - self.agreement / (self.n / self.probes - 1) / (self.wins + self.losses))

    def interval(self, z: float) -> Interval:
        """Returns Tango's score interval, which has a width even when every pair is a tie."""
        if not self.n:
            return Interval(0.0, -1.0, 1.0)
        n, lead = self.n, self.wins - self.losses
        if self._is_stratified:
            # The share is an estimate, so this widens the interval as Student's would.
            z *= sqrt(self._share_of_noise) * (1 + (z * z + 1) / (4 * (n - self.probes)))

        def holds(difference: float) -> bool:
            # The likeliest share of losses, were this the true difference.
            b = (2 * n - lead) * difference - self.wins - self.losses
            c = -self.losses * difference * (1 - difference)
            losing = (sqrt(max(0.0, b * b - 8 * n * c)) - b) / (4 * n)
            return (lead - n * difference) ** 2 <= z * z * n * (2 * losing + difference * (1 - difference))

        return Interval(lead / n, _edge(lead / n, -1.0, holds), _edge(lead / n, 1.0, holds))


class PairCosts:
    """The treated and base cost of each pair. Both arms must have cost something."""

    def __init__(self, pairs: Sequence[tuple[float, float]]) -> None:
        self.n = len(pairs)
        self.treated, self.base = (sum(side) for side in zip(*pairs, strict=True))
        self.ratio = self.treated / self.base
        self._treated_squares = sum(treated * treated for treated, _ in pairs)
        self._base_squares = sum(base * base for _, base in pairs)
        self._products = sum(treated * base for treated, base in pairs)
        self._widest_gap = max(abs(treated - self.ratio * base) for treated, base in pairs)
        self._ties = sum(treated == base for treated, base in pairs) / self.n

    @property
    def spread(self) -> float:
        """How far the two costs of a pair lie apart, beyond the ratio, as a share of the mean cost."""
        return sqrt(self._squares(self.ratio) * self.n) / self.treated

    def interval(self, z: float) -> Interval:
        """Returns each ratio under which `treated - ratio * base` could average zero.

        That is Fieller's interval, made safe for heavy tails and for pairs that are nearly all ties. Its
        squares are not centred, and each end allows for one costly pair that has not been seen yet.
        """

        def holds(shift: float) -> bool:
            ratio = self.ratio * exp(shift)
            unseen = self._costly_session(ratio)
            gap = abs(self.treated - ratio * self.base) - unseen - self._ties**2 * self._widest_gap
            return gap <= z * sqrt(self._squares(ratio) + max(unseen, self._widest_gap) ** 2)

        low, high = (self.ratio * exp(_edge(0.0, side * log(WIDEST), holds)) for side in (-1, 1))
        return Interval(self.ratio, low, high)

    def _squares(self, ratio: float) -> float:
        return max(0.0, self._treated_squares - 2 * ratio * self._products + ratio**2 * self._base_squares)

    def _costly_session(self, ratio: float) -> float:
        treated = self._treated_squares / self.n - (self.treated / self.n) ** 2
        base = self._base_squares / self.n - (self.base / self.n) ** 2
        deviation = sqrt(max(0.0, treated + ratio**2 * base) / 2)
        return (self.treated + ratio * self.base) / (2 * self.n) + _COSTLY_DEVIATIONS * deviation

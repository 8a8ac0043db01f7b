"""The axes of the page's charts."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import log

from harness.stats.intervals import Interval

_REACHES = (10, 20, 30, 40, 50, 60, 80, 100)
_STEPS = (1.1, 1.25, 1.5, 2)
_MARGIN = 5


def _across(share: float) -> str:
    """Returns the place of a value that lies this share of the way from the middle to an end."""
    return f"{50 + (50 - _MARGIN) * max(-1.0, min(1.0, share)):.2f}%"


@dataclass(frozen=True)
class Scale:
    """An axis that is even about zero, so that a loss looks as large as a gain of the same size."""

    reach: int
    """The distance from zero to either end, in points."""

    def x(self, fraction: float) -> str:
        return _across(fraction * 100 / self.reach)

    @property
    def ticks(self) -> list[tuple[str, str]]:
        marks = (self.reach * half // 2 for half in range(-2, 3))
        return [(self.x(mark / 100), f"{mark:+}" if mark else "0") for mark in marks]


def scale_for(intervals: Iterable[Interval | None]) -> Scale:
    widest = max((100 * abs(end) for i in intervals if i for end in (i.low, i.high)), default=0)
    return Scale(next((reach for reach in _REACHES if reach >= widest), 100))


@dataclass(frozen=True)
class RatioScale:
    """A logarithmic axis, so that half the cost looks as large as twice the cost."""

    step: float
    """The ratio between two ticks."""

    def x(self, ratio: float) -> str:
        return _across(log(ratio, self.step) / 2)

    @property
    def ticks(self) -> list[tuple[str, str]]:
        ratios = (self.step**power for power in range(-2, 3))
        return [(self.x(ratio), "0" if ratio == 1 else f"{ratio - 1:+.0%}") for ratio in ratios]


def ratio_scale_for(intervals: Iterable[Interval]) -> RatioScale:
    widest = max((end for i in intervals for end in (1 / i.low, i.high)), default=1)
    return RatioScale(next((step for step in _STEPS if step**2 >= widest), _STEPS[-1]))

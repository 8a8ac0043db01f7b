"""Where things go on the forest plot, in percent of its width."""

from collections.abc import Iterable
from dataclasses import dataclass

from harness.stats.intervals import Interval

_REACHES = (10, 20, 30, 40, 50, 60, 80, 100)
_MARGIN = 5


@dataclass(frozen=True)
class Scale:
    """Even about zero, so that a loss looks as large as a gain of the same size."""

    reach: int
    """In points."""

    def x(self, fraction: float) -> str:
        return f"{50 + (50 - _MARGIN) * fraction * 100 / self.reach:.2f}%"

    @property
    def ticks(self) -> list[tuple[str, str]]:
        marks = (self.reach * half // 2 for half in range(-2, 3))
        return [(self.x(mark / 100), f"{mark:+}" if mark else "0") for mark in marks]


def scale_for(intervals: Iterable[Interval | None]) -> Scale:
    widest = max((100 * abs(end) for i in intervals if i for end in (i.low, i.high)), default=0)
    return Scale(next((reach for reach in _REACHES if reach >= widest), 100))

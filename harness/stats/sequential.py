"""`design: sequential`: a stratified look after each repetition, at a held error rate."""

from dataclasses import dataclass
from functools import lru_cache
from math import ceil, pi, sqrt
from typing import Literal

from harness.common.errors import Refused
from harness.stats.intervals import Interval, Strata, critical, pooled, score
from harness.stats.rules import ALPHA, HIGH_BEST_PERCENT, MINIMUM_SESSIONS, Verdict, verdict

_EARLY_CAUTION = 0.2
_FUTILITY_FROM = 0.15
_FUTILITY_AT_END = 1.6
_FUTILITY_LOOKS = 10
_MOST_INTEGRATED = 160

_PATIENCE = 0.7
"""The approximate gap between the keep rule's two clauses, in standard errors."""


@dataclass(frozen=True)
class Boundaries:
    repetitions: int
    first: int
    """The first repetition after which the comparison may stop."""
    level: float
    """The bound for an effect at the last repetition."""
    patience: float = 0.0
    """How far the bound for futility is lowered."""

    def effect(self, repetition: int) -> float:
        """Returns the boundary beyond which there is a gain or a loss. Its shape is Wang and Tsiatis's."""
        return float(self.level * (self.repetitions / repetition) ** _EARLY_CAUTION)

    def futility(self, repetition: int) -> float:
        """Returns the boundary within which more sessions are unlikely to find a gain or a loss."""
        # Only once in each tenth of the run: a real effect that is watched more often is more
        # likely to be caught near zero.
        tenth, before = (_FUTILITY_LOOKS * k // self.repetitions for k in (repetition, repetition - 1))
        share = (repetition / self.repetitions - _FUTILITY_FROM) / (1 - _FUTILITY_FROM)
        return (
            max(0.0, _FUTILITY_AT_END * sqrt(share) - self.patience) if tenth > before and share > 0 else 0.0
        )


@lru_cache(maxsize=256)
def boundaries(repetitions: int, first: int = 1, patience: float = 0.0) -> Boundaries:
    """Returns the boundaries that give a false gain, and a false loss, 2.5% of the time each."""
    if first >= repetitions:
        return Boundaries(repetitions, first, critical(1 - ALPHA), patience)
    if repetitions > _MOST_INTEGRATED:
        # Integration grows slow, and by now the level nears its limit as 1 / sqrt(looks).
        few, many = (boundaries(n, 1, patience).level for n in (_MOST_INTEGRATED // 4, _MOST_INTEGRATED))
        return Boundaries(
            repetitions, first, many + (many - few) * (1 - sqrt(_MOST_INTEGRATED / repetitions)), patience
        )
    low, high = 1.7, 2.7
    while high - low > 2e-4:
        middle = (low + high) / 2
        if _false_gains(Boundaries(repetitions, first, middle, patience)) > ALPHA / 2:
            low = middle
        else:
            high = middle
    return Boundaries(repetitions, first, high, patience)


def _false_gains(bounds: Boundaries) -> float:
    """Carries the density of a normal random walk from look to look, less what each look stops."""
    import numpy as np
    from scipy.special import ndtr

    # The walk is symmetric about zero, so only its distance from zero is kept.
    places, weights = np.zeros(1), np.ones(1)
    crossed, spread = 0.0, sqrt(bounds.first)
    for repetition in range(bounds.first, bounds.repetitions + 1):
        inner, outer = (
            sqrt(repetition) * z for z in (bounds.futility(repetition), bounds.effect(repetition))
        )
        crossed += float(weights @ (ndtr((places - outer) / spread) + ndtr((-places - outer) / spread)))
        grid, step = np.linspace(inner, outer, 2 * ceil(max(8, outer - inner)) + 1, retstep=True)
        simpson = np.where(np.arange(len(grid)) % 2, 4.0, 2.0)
        simpson[[0, -1]] = 1.0
        near, far = (np.exp(-0.5 * ((grid[:, None] + side * places) / spread) ** 2) for side in (-1, 1))
        weights = (near + far) @ weights * simpson * step / (3 * spread * sqrt(2 * pi))
        places, spread = grid, 1.0
    return crossed / 2


@dataclass(frozen=True)
class Look:
    stop: bool
    verdict: Verdict | None
    """The verdict, or None while the comparison continues and when it ends with too few sessions."""
    interval: Interval
    why: Literal["gain", "loss", "futility", "end", "continue"]


def most_repetitions(fixed_repetitions: int) -> int:
    """Returns the maximum to register in place of a fixed design. Close calls get more, and most get
    fewer."""
    return round(fixed_repetitions * 10 / 7)


def look(strata: Strata, repetition: int, repetitions: int, *, confirming: bool = False) -> Look:
    """Returns the decision on the cumulative counts after `repetition` of a registered `repetitions`.

    The error rate holds only if every repetition is looked at in order and the first stop is final,
    a stop for futility included. When `confirming`, futility is judged against the keep rule's second
    clause wherever that may apply.
    """
    if not 1 <= repetition <= repetitions:
        raise Refused(
            f"There is no repetition {repetition} in a sequential design of {repetitions}: "
            "count from 1, up to the registered maximum."
        )
    compared = [(treated.n, base.n) for treated, base in strata if treated.n and base.n]
    sessions = min(sum(treated for treated, _ in compared), sum(base for _, base in compared))
    first = -(-MINIMUM_SESSIONS * repetition // sessions) if sessions else repetitions
    bounds = boundaries(repetitions, first, _PATIENCE if confirming and _is_high(strata) else 0.0)
    evidence = score(strata)
    interval = evidence.interval(bounds.effect(repetition))
    last = repetition == repetitions
    if sessions < MINIMUM_SESSIONS:
        return Look(last, None, interval, "end" if last else "continue")
    found = verdict(interval)
    if found != "no detectable effect":
        return Look(True, found, interval, found)
    if last:
        return Look(True, found, interval, "end")
    if abs(evidence.z) < bounds.futility(repetition):
        return Look(True, found, interval, "futility")
    return Look(False, None, interval, "continue")


def _is_high(strata: Strata) -> bool:
    """Says whether the pooled rate is high. Pooling hides the difference, so the error rate is unaffected."""
    both = pooled([side for pair in strata for side in pair])
    return 100 * both.passes >= HIGH_BEST_PERCENT * both.n

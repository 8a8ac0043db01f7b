"""Each layer's effect in an audit, from the differences within pairs.

The differences are regressed on the layers' columns. Holm's procedure runs over the layers, and each interval
has the level at which its layer was judged, so it leaves out zero exactly when there is a verdict.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit

from harness.stats.intervals import Interval
from harness.stats.rules import holm_levels, look_level

Numbers = NDArray[np.float64]

# The noise counts one more pair than was seen, which differs by this much. Pairs that all agree by chance
# then give no verdict, and neither does a run that has not yet met a rare, expensive session.
_UNSEEN_PASSES, _UNSEEN_SESSIONS = sqrt(0.5), 1.0
_MOST_CHANGE = 1.96


@dataclass(frozen=True)
class Fit:
    estimates: Numbers
    errors: Numbers
    """The standard errors."""
    sizes: Numbers
    """How many pairs of a comparison of its own each layer's estimate is worth."""
    freedom: int

    @property
    def p_values(self) -> Numbers:
        return np.asarray(2 * stdtr(self.freedom, -np.abs(self.estimates) / self.errors))

    def reach(self, level: float) -> float:
        """Returns how many standard errors an interval of this level spans on each side."""
        return float(stdtrit(self.freedom, 1 - level / 2))


def fit(columns: Numbers, differences: Numbers, unseen: float) -> Fit | None:
    """Regresses the differences on the columns. It returns None if the pairs cannot tell the layers apart."""
    pairs, layers = columns.shape
    information = columns.T @ columns
    if pairs <= layers or np.linalg.matrix_rank(information, hermitian=True) < layers:
        return None
    inverse = np.linalg.inv(information)
    weights = columns @ inverse
    estimates = differences @ weights
    squares, sizes = (differences - columns @ estimates) ** 2, 1 / inverse.diagonal()
    noise = squares.sum() / (pairs - layers) / sizes
    if not columns.all():
        # Pairs that differ in fewer layers may be less noisy, so each layer's own pairs have a say too.
        unexplained = np.maximum(1 - (weights * columns).sum(1), 1e-9)
        noise = np.maximum(noise, (squares / unexplained) @ weights**2)
    variances = noise + unseen**2 / (pairs - layers) / sizes
    return Fit(estimates, np.sqrt(variances), sizes, pairs - layers)


@dataclass(frozen=True)
class PairSample:
    """One measure of an audit's pairs, in the order in which they were drawn."""

    states: NDArray[np.bool_]
    """By pair, session and layer: whether the layer was on."""
    values: Numbers
    """By pair and session. A session that has no value has NaN, and its pair is left out."""
    is_cost: bool = False

    @property
    def whole(self) -> NDArray[np.bool_]:
        return np.asarray(~np.isnan(self.values).any(1))

    def first(self, pairs: int) -> "PairSample":
        return PairSample(self.states[:pairs], self.values[:pairs], self.is_cost)

    def fit(self) -> Fit | None:
        states, values = self.states[self.whole], self.values[self.whole]
        if not len(values) or (self.is_cost and not values.any()):
            return None
        columns = np.subtract(states[:, 0], states[:, 1], dtype=float)
        unseen = _UNSEEN_SESSIONS * values.mean() if self.is_cost else _UNSEEN_PASSES
        return fit(columns, values[:, 0] - values[:, 1], unseen)

    def against(self, layer: int, sign: float) -> "PairSample":
        """Returns a sample of passes in which each missing one speaks against an effect of this sign."""
        worst = self.states[:, :, layer] != (sign > 0)
        return PairSample(self.states, np.where(np.isnan(self.values), worst, self.values))

    def middle(self, layer: int, needs: Sequence[Sequence[bool]]) -> float:
        """Returns the mean of the layer's on and off values, where it is free to be switched."""
        states, values = self.states[self.whole].reshape(-1, len(needs)), self.values[self.whole].ravel()
        tied = np.array(needs, bool) & ~np.eye(len(needs), dtype=bool)
        is_free = states[:, tied[layer]].all(1) & ~states[:, tied[:, layer]].any(1)
        sides = [values[is_free & (states[:, layer] == on)] for on in (True, False)]
        return float(np.mean([side.mean() for side in sides]) if all(map(np.any, sides)) else values.mean())


def levels(sample: PairSample, now: Fit, earlier: Sequence[int]) -> list[float]:
    """Returns the level of each layer's interval. `earlier` has the number of pairs at each earlier look.

    An earlier finding has been paid for out of the error rate, so it keeps its level.
    """
    found = holm_levels(now.p_values.tolist(), look_level(len(earlier) + 1))
    for number, pairs in enumerate(earlier, 1):
        if pairs < len(sample.values) and (then := sample.first(pairs).fit()):
            for layer, level in enumerate(holm_levels(then.p_values.tolist(), look_level(number))):
                if then.p_values[layer] < level and then.estimates[layer] * now.estimates[layer] > 0:
                    found[layer] = max(found[layer], level)
    return found


def difference_interval(fitted: Fit, layer: int, level: float) -> Interval:
    """Returns the interval of a difference of two rates."""
    estimate, reach = float(np.clip(fitted.estimates[layer], -1, 1)), fitted.reach(level)
    if abs(estimate) < 1e-12:
        estimate = 0.0

    def end(toward: float) -> float:
        # A true difference makes that many pairs disagree, however few did. This is Wilson's bound for them.
        usual, weight = toward + reach * fitted.errors[layer], reach**2 / fitted.sizes[layer]
        square = weight**2 + 4 * weight * toward * (1 - toward)
        least = (2 * toward + weight + sqrt(square)) / (2 + 2 * weight) if square >= 0 and usual >= 0 else -1
        return float(min(1.0, max(usual, least)))

    return Interval(estimate, -end(-estimate), end(estimate))


def ratio_interval(fitted: Fit, layer: int, level: float, middle: float) -> Interval:
    """Returns the interval of the ratio of two mean costs, whose own mean is `middle`."""
    reach = fitted.reach(level) * fitted.errors[layer]
    changes = np.clip(
        (fitted.estimates[layer] + np.array([0, -reach, reach])) / middle, -_MOST_CHANGE, _MOST_CHANGE
    )
    return Interval(*((2 + changes) / (2 - changes)).tolist())

"""Chooses which layers are on in each pair of an audit.

A pair is two states, each a flag for every layer. A layer that neither needs another nor is needed is on in
exactly one of them, so the probe's difficulty cancels, and so do interactions of two such layers. Each new
pair is the one that says most about what the earlier ones have measured least. So the layers' columns stay
nearly orthogonal wherever the sequence is cut, and a longer one begins with a shorter one.
"""

from collections.abc import Sequence
from random import Random

import numpy as np
from numpy.typing import NDArray

Flags = NDArray[np.bool_]
StatePair = tuple[Sequence[bool], Sequence[bool]]

# Gains this close count as equal, so that no choice turns on how a machine rounds.
_DIGITS = 9


class PairChooser:
    def __init__(self, needs: Sequence[Sequence[bool]]) -> None:
        """`needs[i][j]` says whether layer i needs layer j, directly or not. None may need each other."""
        self._needs: Flags = np.array(needs, bool) | np.eye(len(needs), dtype=bool)
        self._tied = (self._needs.sum(0) > 1) | (self._needs.sum(1) > 1)
        self._information = np.eye(len(needs))

    def add(self, pair: StatePair) -> None:
        """Takes a pair that has been chosen already."""
        column = np.subtract(*pair, dtype=float)
        self._information += np.outer(column, column)

    def choose(self, random: Random) -> StatePair:
        """Starts from a drawn pair, and switches one layer at a time for as long as that helps."""
        unknown = np.linalg.inv(self._information)
        drawn = np.array([random.random() < 0.5 for _ in self._needs])
        pair, best = np.array([self._needs[on].any(0) for on in (drawn, ~drawn)]), -1.0
        while True:
            near = self._neighbours(pair)
            columns = np.subtract(near[:, 0], near[:, 1], dtype=float)
            gains = ((columns @ unknown) * columns).sum(1).round(_DIGITS)
            if gains.max() <= best:
                break
            pair, best = near[random.choice(np.flatnonzero(gains == gains.max()).tolist())], gains.max()
        chosen = pair[0].tolist(), pair[1].tolist()
        self.add(chosen)
        return chosen

    def _neighbours(self, pair: Flags) -> Flags:
        """Returns the pair, and each legal one that switching a layer leads to."""
        # Row i has layer i switched: on with all that it needs, or off with all that needs it.
        first, second = (np.where(on[:, None], on & ~self._needs.T, on | self._needs) for on in pair)
        still = np.broadcast_to(pair[:, None], (2, *first.shape))
        alone = [np.stack(sides, 1)[self._tied] for sides in ((first, still[1]), (still[0], second))]
        return np.concatenate([pair[None], np.stack((first, second), 1), *alone])

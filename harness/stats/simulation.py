"""How often the keep rule keeps a change, at a campaign's own sizes and rates."""

from collections.abc import Sequence
from functools import cache
from statistics import fmean
from typing import TYPE_CHECKING

from harness.common.errors import Refused
from harness.stats.intervals import Count
from harness.stats.looks import looks_for, stops
from harness.stats.pairs import PairCounts
from harness.stats.rules import keep, keep_paired

if TYPE_CHECKING:
    from numpy.random import Generator

TRIALS = 20_000


def shifted(rates: Sequence[float], gain: float) -> list[float] | None:
    """Rates whose mean is higher by `gain`, or None if there is no room for it.

    A gain fixes the same share of each probe's failures; a loss spoils the same share of its passes.
    """
    if gain == 0:
        return list(rates)
    room = 1 - fmean(rates) if gain > 0 else fmean(rates)
    if abs(gain) > room + 1e-9 or room == 0:
        return None
    share, goal = min(1.0, abs(gain) / room), float(gain > 0)
    return [rate + share * (goal - rate) for rate in rates]


def _paired_keep_rate(
    n: int, treated: Sequence[float], best: Sequence[float], random: "Generator", trials: int
) -> float:
    """Takes the worst case for power, in which no pair shares a reply."""
    import numpy as np

    looks = looks_for(n, len(best))
    shares = [
        fmean(a * (1 - b) for a, b in zip(*arms, strict=True)) for arms in ((treated, best), (best, treated))
    ]
    steps = np.diff([0, *(look.pairs for look in looks)])
    counts = random.multinomial(steps, [*shares, max(0, 1 - sum(shares))], (trials, len(looks))).cumsum(1)

    @cache
    def decision(number: int, wins: int, losses: int) -> bool | None:
        look, own = looks[number], PairCounts(looks[number].pairs, wins, losses)
        is_last = number == len(looks) - 1 or stops(look, own, None)
        return keep_paired(own.interval(look.z)).kept if is_last else None

    trials_of = (
        (decision(number, *each[:2]) for number, each in enumerate(trial)) for trial in counts.tolist()
    )
    return fmean(next(kept for kept in trial if kept is not None) for trial in trials_of)


def keep_rate(
    n: int, best_rates: Sequence[float], gain: float, seed: int, trials: int = TRIALS, *, paired: bool = False
) -> float | None:
    """Returns the share of confirmations that keep a change with this true gain; None if it cannot exist.

    Each arm has `n` sessions, spread evenly over probes that the best so far passes at `best_rates`.
    With no gain this is the false-keep rate, and otherwise the power.
    """
    if n < 1 or trials < 1 or not best_rates or not all(0 <= rate <= 1 for rate in best_rates):
        raise Refused("A simulation needs at least one session, one trial and one pass rate from 0 to 1.")
    treated_rates = shifted(best_rates, gain)
    if treated_rates is None:
        return None
    import numpy as np

    random = np.random.default_rng(abs(seed))
    if paired:
        return _paired_keep_rate(n, treated_rates, best_rates, random, trials)
    each, spare = divmod(n, len(best_rates))
    # The spare sessions fall on other probes in each trial, so the order of the rates is no matter.
    sessions = random.permuted(np.tile(each + (np.arange(len(best_rates)) < spare), (trials, 1)), axis=1)
    treated, best = (
        random.binomial(sessions, rates).sum(axis=1).tolist() for rates in (treated_rates, best_rates)
    )
    kept = cache(lambda passes, best_passes: keep(Count(passes, n), Count(best_passes, n)).kept)
    return sum(map(kept, treated, best)) / trials

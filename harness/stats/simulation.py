"""How often the keep rule keeps a change, at a campaign's own sizes and rates."""

from collections.abc import Sequence
from functools import cache
from statistics import fmean

from harness.common.errors import Refused
from harness.stats.intervals import Count
from harness.stats.rules import keep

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


def keep_rate(
    n: int, best_rates: Sequence[float], gain: float, seed: int, trials: int = TRIALS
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
    each, spare = divmod(n, len(best_rates))
    # The spare sessions fall on other probes in each trial, so the order of the rates is no matter.
    sessions = random.permuted(np.tile(each + (np.arange(len(best_rates)) < spare), (trials, 1)), axis=1)
    treated, best = (
        random.binomial(sessions, rates).sum(axis=1).tolist() for rates in (treated_rates, best_rates)
    )
    kept = cache(lambda passes, best_passes: keep(Count(passes, n), Count(best_passes, n)).kept)
    return sum(map(kept, treated, best)) / trials

"""Dollars, error rates and coverage of `design: paired`, through the real rules.

    python -m benchmarks.paired [--trials N] [--seed N]

Exits 1 if a target is missed.
"""

import argparse
import sys
from collections import Counter
from dataclasses import dataclass
from functools import cache
from math import sqrt

import numpy as np

from benchmarks.sequential import PROBES, PUBLISHED, moved
from harness.stats.intervals import Count, newcombe
from harness.stats.looks import looks_for, stops
from harness.stats.pairs import PairCosts, PairCounts
from harness.stats.rules import cost_verdict, keep_paired, verdict

POWER = 0.8
is_gain = cache(lambda treated, base, n: verdict(newcombe(Count(treated, n), Count(base, n))) == "gain")


@dataclass(frozen=True)
class World:
    rates: str | float
    """A mix of probes, or the rate of every probe."""
    parting: float = 1.0
    shared: float = 0.5
    """How much of a session comes before a pair parts."""
    gain: float = 0.0
    model: str = "share"
    ratio: float = 1.0
    tail: float = 0.45
    """The deviation of the logarithm of a cost, on one probe."""
    runaway: bool = False
    """Whether one treated session in 20 costs four times the mean, and the rest so much less."""

    @property
    def pair_price(self):
        """In sessions."""
        return 1 + self.parting * (1 - self.shared)

    def draw(self, trials, pairs, random, *, unshared=False):
        """Returns both arms' passes, each pair's probe, whether it parted, and the true differences."""
        if self.rates == "mined":
            base = random.beta(0.35, 0.35, (trials, PROBES))
        else:
            base = np.tile(PUBLISHED if self.rates == "published" else [self.rates] * PROBES, (trials, 1))
        parted = moved(base, self.gain / self.parting, self.model).clip(0, 1)
        order = np.hstack([random.random(base.shape).argsort() for _ in range(pairs // PROBES + 1)])[
            :, :pairs
        ]
        passes = [random.random(order.shape) < np.take_along_axis(own, order, 1) for own in (parted, base)]
        parts = random.random(order.shape) < self.parting
        same = random.random(order.shape) < np.take_along_axis(base, order, 1) if unshared else passes[1]
        return (
            np.where(parts, passes[0], same),
            passes[1],
            order,
            parts,
            self.parting * (parted - base).mean(1),
        )

    def costs(self, parts, passes, random):
        """A failure costs half as much again as a pass, so that a stop on passes bears on the costs."""
        probes = np.resize(random.lognormal(0, 0.5, PROBES), len(parts))
        head, *tails = probes * random.lognormal(0, self.tail, (3, len(parts)))
        treated, base = (
            (1 - self.shared) * tail * (1.5 - own / 2) for tail, own in zip(tails, passes, strict=True)
        )
        usual = 1 - self.shared
        treated *= 1 + (self.ratio - 1) / (usual * self.parting)
        if self.runaway:
            treated *= np.where(random.random(len(parts)) < 0.05, 4, 16 / 19)
        head *= self.shared * (1.5 - passes[1] / 2)
        return np.stack([head + np.where(parts, treated, base), head + base], 1).tolist()


def counts_by_look(treated, base, order, looks):
    """Returns each trial's counts at each look, as `PairCounts.of` would give them."""
    lead = treated.astype(int) - base
    so_far, before, trials = np.zeros((len(lead), PROBES), int), np.zeros_like(lead), np.arange(len(lead))
    for pair, probes in enumerate(order.T):
        before[:, pair] = so_far[trials, probes]
        so_far[trials, probes] += lead[:, pair]
    ends = [look.pairs - 1 for look in looks]
    sums = np.stack([lead > 0, lead < 0, 2 * lead * before], 2).cumsum(1)[:, ends].tolist()
    return [
        [
            PairCounts(look.pairs, wins, losses, PROBES, agreement)
            for look, (wins, losses, agreement) in zip(looks, own, strict=True)
        ]
        for own in sums
    ]


def simulate(world, most_pairs, trials, random, *, every_measure=False):
    """Returns shares over the trials. Only a failure breaks the convention, so the stop bears on it too."""
    looks, tally = looks_for(most_pairs, PROBES), Counter()
    treated, base, order, parts, truth = world.draw(trials, most_pairs, random)
    careless = random.random(base.shape) < 0.7
    followed = counts_by_look(treated | ~careless, base | ~careless, order, looks)
    for trial, counts in enumerate(counts_by_look(treated, base, order, looks)):
        costs = world.costs(parts[trial], (treated[trial], base[trial]), random)
        for number, look in enumerate(looks):
            if stops(look, counts[number], None) and stops(
                look, counts[number], PairCosts(costs[: look.pairs])
            ):
                break
        passes = counts[number].interval(look.z)
        tally.update(pairs=look.pairs, gain=verdict(passes) == "gain")
        if every_measure:
            convention, cost = (
                followed[trial][number].interval(look.z),
                PairCosts(costs[: look.pairs]).interval(look.z),
            )
            tally.update(
                cheaper=cost_verdict(cost) == "cheaper",
                convention=verdict(convention) == "gain",
                passes_covered=passes.low <= truth[trial] <= passes.high,
                cost_covered=cost.low <= world.ratio <= cost.high,
                convention_covered=convention.low <= 0.7 * truth[trial] <= convention.high,
            )
    return {name: total / trials for name, total in tally.items()}


def at_power(measure, size):
    """Returns the mean pairs at which `measure`, which gives power and pairs for a size, has POWER."""
    below = measure(size)
    while (above := measure(size := round(size * 1.15)))[0] < POWER:
        below = above
    return float(np.interp(POWER, *zip(below, above, strict=True)))


def dollars(trials, random):
    print(f"Dollars to find 10 points {POWER:.0%} of the time, in sessions.")
    print("rates     effect  pairs that part     fixed  paired  ratio")
    for parting, shared, most in ((0.4, 0.5, 0.25), (1.0, 0.0, 0.6)):
        for rates in ("published", "mined"):
            for model in ("share", "odds"):
                world = World(rates, parting, shared, 0.1, model)

                def fixed(pairs, world=world):
                    treated, base = world.draw(4 * trials, pairs, random, unshared=True)[:2]
                    return np.mean(
                        [*map(is_gain, treated.sum(1).tolist(), base.sum(1).tolist(), [pairs] * len(base))]
                    ), pairs

                def paired(pairs, world=world):
                    shares = simulate(world, pairs, trials, random)
                    return shares["gain"], shares["pairs"]

                theirs = 2 * at_power(fixed, 170)
                ours = world.pair_price * at_power(
                    paired, (200 if rates == "published" else 160) if parting == 1 else 55
                )
                how = f"{parting:.0%}, {'half way' if shared else 'at once'}"
                yield (
                    ours / theirs <= most,
                    f"{rates:10}{model:8}{how:18}{theirs:7.0f}{ours:8.0f}{ours / theirs:7.2f}",
                )


def errors(trials, random):
    print(f"\nFalse verdicts and coverage with early stopping, {trials} trials a row.")
    print("world" + " " * 52 + "false gain cheaper convention   covered: passes  cost convention")
    worlds = [World(rates, 1.0, 0.0) for rates in ("published", "mined", 0.2, 0.5, 0.8, 0.95)]
    worlds += [World(rates, parting, tail=1.0) for rates in ("mined", 0.5, 0.95) for parting in (0.05, 0.4)]
    worlds += [World(0.5, 1.0, 0.0, tail=1.2), World(0.5, 1.0, 0.0, runaway=True)]
    worlds += [World(0.2, 0.05, gain=0.03), World("mined", 0.4, gain=0.1), World(0.8, 1.0, 0.0, gain=0.1)]
    worlds += [
        World(0.5, p, ratio=r, tail=1.0) for p, r in ((0.05, 1.03), (0.2, 1.1), (0.4, 1.2), (0.4, 0.85))
    ]
    slack = 2 * sqrt(0.025 * 0.975 / trials)
    for world in worlds:
        for pairs in (60, 200):
            shares = simulate(world, pairs, trials, random, every_measure=True)
            # A gain in passes moves the cost, by an amount that this benchmark does not work out.
            is_null = {
                "gain": not world.gain,
                "cheaper": not world.gain and world.ratio >= 1,
                "convention": not world.gain,
            }
            false = [shares[name] if own else None for name, own in is_null.items()]
            covered = [
                shares["passes_covered"],
                None if world.gain else shares["cost_covered"],
                shares["convention_covered"],
            ]
            is_met = (
                max(filter(None, false), default=0) <= 0.025 + slack and min(filter(None, covered)) >= 0.94
            )
            title = f"{world.rates}, {pairs} pairs, {world.parting:.0%} part, tail {world.tail}"
            title += (
                f", {world.gain:+}" * bool(world.gain)
                + f", x{world.ratio}" * (world.ratio != 1)
                + ", runaway" * world.runaway
            )
            yield (
                is_met,
                title.ljust(57)
                + "".join(f"{'-' if own is None else format(own, '.1%'):>10}" for own in (*false, *covered)),
            )


def keeps(trials, random):
    print("\nConfirmations of 145 pairs that keep a variant with no effect.")
    for rate in (0.5, 0.88, 0.92):
        for parting in (0.4, 1.0):
            looks = looks_for(145, PROBES)
            kept = 0
            for counts in counts_by_look(*World(rate, parting).draw(trials, 145, random)[:3], looks):
                seen = list(zip(looks, counts, strict=True))
                look, last = next((each for each in seen if stops(*each, None)), seen[-1])
                kept += keep_paired(last.interval(look.z)).kept / trials
            yield kept <= 0.05, f"base {rate:.0%}, {parting:.0%} part: {kept:.1%}"


def run_parts(description, *functions):
    parts = {part.__name__: part for part in functions}
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--trials", type=int, default=4000)
    parser.add_argument("--seed", type=int, default=0)
    options, missed = parser.parse_args(), 0
    for name in [options.only] if options.only else parts:
        for is_met, line in parts[name](options.trials, np.random.default_rng(options.seed)):
            print(line + ("" if is_met else "  MISSED"), flush=True)
            missed += not is_met
    print(f"\nTargets missed: {missed}.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(run_parts(__doc__, dollars, errors, keeps))

"""Power, false findings and advice of `audit` with eight layers, through the real design and rules.

    python -m benchmarks.audit [--only NAME] [--trials N] [--seed N]

Exits 1 if a target is missed.
"""

import sys
from dataclasses import dataclass
from functools import cache
from math import sqrt
from random import Random

import numpy as np

from benchmarks.paired import POWER, at_power, run_parts
from benchmarks.sequential import PROBES, PUBLISHED, moved
from harness.stats.advice import advise
from harness.stats.design import PairChooser
from harness.stats.effects import PairSample, difference_interval, levels, ratio_interval
from harness.stats.intervals import Count
from harness.stats.rules import FINDINGS, cost_verdict, holm, p_value, verdict

LAYERS = 8
_DESIGNS, _MOST_PAIRS = 10, 600
_level = cache(lambda treated, base, n: p_value(Count(treated, n), Count(base, n)))


@cache
def _design(needs, seed):
    chooser = PairChooser(needs)
    return np.array([chooser.choose(Random(f"{seed} {number}")) for number in range(_MOST_PAIRS)])


@dataclass(frozen=True)
class World:
    """Only the first layer has an effect."""

    rates: str
    gain: float = 0.0
    ratio: float = 1.0
    tail: float = 0.35
    """The deviation of the logarithm of a cost, on one probe."""
    spread: float = 0.35
    """The same, between probes."""
    runaway: bool = False
    """Whether one session in 20 with the layer costs four times the mean, and the rest so much less."""
    layers: int = LAYERS
    dependants: int = 0
    """How many of the layers need the last."""

    @property
    def needs(self):
        last = self.layers - 1
        return tuple(
            tuple(j == last and i < self.dependants for j in range(self.layers)) for i in range(self.layers)
        )

    def pass_rates(self, random):
        base = PUBLISHED if self.rates == "published" else random.beta(0.35, 0.35, PROBES)
        return base, moved(base, self.gain, "share").clip(0, 1)

    def draw(self, pairs, random):
        """Returns the samples of passes, cost and a convention. Only a failure breaks the convention."""
        states = _design(self.needs, int(random.integers(_DESIGNS)))[:pairs]
        probes = np.hstack([random.permutation(PROBES) for _ in range(pairs // PROBES + 1)])[:pairs, None]
        on, (base, treated) = states[:, :, 0], self.pass_rates(random)
        passes = random.random(on.shape) < np.where(on, treated[probes], base[probes])
        costs = random.lognormal(0, self.spread, PROBES)[probes] * random.lognormal(0, self.tail, on.shape)
        change = np.where(random.random(on.shape) < 0.05, 4, 16 / 19) if self.runaway else self.ratio
        followed = passes | (random.random(on.shape) < 0.3)
        return (
            PairSample(states, passes * 1.0),
            PairSample(states, costs * np.where(on, change, 1), is_cost=True),
            PairSample(states, followed * 1.0),
        )

    def intervals(self, sample, earlier=()):
        fit = sample.fit()
        return [
            ratio_interval(fit, layer, level, sample.middle(layer, self.needs))
            if sample.is_cost
            else difference_interval(fit, layer, level)
            for layer, level in enumerate(levels(sample, fit, earlier))
        ]

    def verdicts(self, sample, earlier=()):
        return list(map(cost_verdict if sample.is_cost else verdict, self.intervals(sample, earlier)))


def sessions(trials, random):
    print(f"Sessions to find 15 points {POWER:.0%} of the time, with Holm's correction on both sides.")
    print("rates       one arm for all layers and one without each    audit  ratio")
    for rates in ("published", "mined"):
        world = World(rates, gain=0.15)

        def separate(size, world=world):
            found = 0
            for _ in range(trials):
                base, treated = (np.resize(own, size) for own in world.pass_rates(random))
                every, *others = (random.random((LAYERS + 1, size)) < [treated, base, *[treated] * 7]).sum(1)
                survives = holm([_level(int(every), int(other), size) for other in others])
                found += survives[0] and every > others[0]
            return found / trials, (LAYERS + 1) * size

        def audit(pairs, world=world):
            found = sum(world.verdicts(world.draw(pairs, random)[0])[0] == "gain" for _ in range(trials))
            return found / trials, 2 * pairs

        theirs, ours = at_power(separate, 190), at_power(audit, 110)
        yield ours / theirs <= 0.35, f"{rates:12}{theirs:42.0f}{ours:9.0f}{ours / theirs:7.2f}"


def errors(trials, random):
    print(f"\nAudits with a false finding at any look, {trials} trials a row.")
    print("world".ljust(64) + "passes    cost  convention")
    top_ups = (70, 105, 140, 280)
    rows = [(World(rates), looks) for rates in ("published", "mined") for looks in ((12, 24), top_ups)]
    rows += [(World("mined", tail=1.0), top_ups), (World("mined", runaway=True), top_ups)]
    rows += [(World("mined", dependants=5), top_ups), (World("mined", layers=50), (75, 150))]
    rows += [(World("published", layers=1), looks) for looks in ((10, 20, 40), top_ups)]
    for world, looks in rows:
        wrong = np.zeros(3)
        for _ in range(trials):
            wrong += [
                any(
                    set(FINDINGS).intersection(world.verdicts(own.first(pairs), looks[:number]))
                    for number, pairs in enumerate(looks)
                )
                for own in world.draw(looks[-1], random)
            ]
        title = f"{world.rates}, {world.layers} layers, tail {world.tail}" + ", runaway" * world.runaway
        title += ", needs" * bool(world.dependants) + f", {'/'.join(map(str, looks))} pairs"
        is_met = wrong.max() / trials <= 0.05 + 2 * sqrt(0.05 * 0.95 / trials)
        yield is_met, title.ljust(62) + "".join(f"{share:8.1%}" for share in wrong / trials)


def advice(trials, random):
    print("\nIn 140 sessions, how often a layer that costs 30% more gets `drop`, by its gain in passes.")
    print("rates      noise in cost    none  10 points  20 points")
    for noise in (0.25, 0.35, 0.385, 0.45):
        for rates in ("published", "mined"):
            shares = []
            for gain in (0.0, 0.1, 0.2):
                world, dropped = World(rates, gain, 1.3, noise, noise), 0
                for _ in range(trials):
                    passes, costs, _ = world.draw(70, random)
                    own, cost = world.intervals(passes)[0], world.verdicts(costs)[0]
                    dropped += advise(verdict(own), own.estimate, cost, (), is_used=True) == "drop"
                shares.append(dropped / trials)
            # With noisier costs, 140 sessions are too few to find the rise that often.
            is_met = (shares[0] >= 0.6 or noise > World.tail) and shares[2] <= 0.02
            yield is_met, f"{rates:11}{noise:13}{shares[0]:8.1%}{shares[1]:11.1%}{shares[2]:11.1%}"


if __name__ == "__main__":
    sys.exit(run_parts(__doc__, sessions, errors, advice))

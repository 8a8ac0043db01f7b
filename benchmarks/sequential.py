"""Power, cost and error rates of the fixed and sequential designs, through the real rules.

    python -m benchmarks.sequential [--trials N] [--seed N]

Exits 1 if the sequential design misses a target. The published rates are the engine arm of the
Headwater project's phase A (headwater-ai/headwater, docs/evaluations, CC BY 4.0).
"""

import argparse
import sys
from collections import Counter
from functools import cache
from math import comb, sqrt

import numpy as np

from harness.stats.intervals import Count, newcombe, pooled, stratified
from harness.stats.rules import holm, keep, p_value, verdict
from harness.stats.sequential import look, most_repetitions

PROBES, FIXED = 22, 7
MOST = most_repetitions(FIXED)
PUBLISHED = np.repeat(np.array([14, 9, 11, 5, 9, 4, 14, 14, 7, 11, 14]) / 14, 2)
count = cache(Count)


def population(name, trials, random):
    """One row of probe rates for each trial. Beta rates are drawn afresh for each."""
    return np.tile(PUBLISHED, (trials, 1)) if name == "published" else random.beta(1, 0.45, (trials, PROBES))


def moved(rates, gain, model):
    """Rates higher by `gain` on average: one odds ratio, or one share of failures fixed."""
    if gain == 0:
        return rates
    if model == "share":
        goal = float(gain > 0)
        return rates + (goal - rates) * gain / (goal - rates).mean()
    low, high = -6.0, 6.0
    for _ in range(30):
        odds = np.exp(middle := (low + high) / 2)
        treated = rates * odds / (1 - rates + rates * odds)
        low, high = (middle, high) if (treated - rates).mean() < gain else (low, middle)
    return treated


def compare(base_rates, treated_rates, random):
    """Shares over trials. Both designs read the same sessions, so their gap has little noise."""
    tally = Counter()
    for base, treated in zip(base_rates, treated_rates, strict=True):
        truth = (treated - base).mean()
        passes = (random.random((MOST, PROBES, 2)) < np.stack([treated, base], axis=1)).cumsum(0).tolist()

        def after(k, passes=passes):
            return [(count(t, k), count(b, k)) for t, b in passes[k - 1]]

        fixed = after(FIXED)
        for k in range(1, MOST + 1):
            if (seen := look(after(k), k, MOST)).stop:
                break
        tally["sessions"] += k * PROBES
        intervals = {
            "pooled": newcombe(*(pooled(arm) for arm in zip(*fixed, strict=True))),
            "stratified": stratified(fixed),
            "sequential": seen.interval,
        }
        for design, interval in intervals.items():
            tally[design, verdict(interval)] += 1
            tally[design, "covers"] += interval.low <= truth <= interval.high
        tally["bias"] += seen.interval.estimate - truth
    return Counter({key: total / len(base_rates) for key, total in tally.items()})


def misses(shares, gain, trials):
    cost = shares["sessions"] / (PROBES * FIXED)
    checks = {"coverage": shares["sequential", "covers"] >= 0.95 - 2 * sqrt(0.95 * 0.05 / trials)}
    if gain == 0:
        checks["false gains"] = shares["sequential", "gain"] <= 0.025 + 2 * sqrt(0.025 * 0.975 / trials)
        checks["sessions"] = cost <= 0.55
    elif gain > 0:
        checks["power"] = shares["sequential", "gain"] >= shares["pooled", "gain"]
        checks["sessions"] = cost <= 0.7
    return [name for name, met in checks.items() if not met]


def designs(trials, random):
    print(f"{PROBES} probes; fixed: {FIXED} repetitions; sequential: at most {MOST}; {trials} trials a row.")
    print("Found: the verdict in the true direction, or a false gain where there is no effect.\n")
    print(f"{'':24}{'found':^30}{'sequential':^24}{'95% coverage':^20}")
    print("rates      effect model     pooled stratified sequential  sessions share   bias", end="")
    print(" stratified sequential")
    cases = [(0, ""), (0.10, "odds"), (0.105, "odds"), (0.12, "odds"), (0.10, "share"), (0.12, "share")]
    missed = []
    for name in ("published", "beta"):
        for gain, model in [*cases, (-0.12, "odds")]:
            rates = population(name, trials, random)
            shares = compare(rates, moved(rates, gain, model), random)
            word = "loss" if gain < 0 else "gain"
            found = "".join(
                f"{shares[design, word]:11.1%}" for design in ("pooled", "stratified", "sequential")
            )
            failed = misses(shares, gain, trials)
            missed += failed
            print(
                f"{name:10}{100 * gain:+7.1f} {model:5}{found}{shares['sessions']:10.1f}"
                f"{shares['sessions'] / (PROBES * FIXED):6.2f}{100 * shares['bias']:+7.1f}"
                f"{shares['stratified', 'covers']:11.1%}{shares['sequential', 'covers']:11.1%}"
                + "".join(f"  MISSED: {target}" for target in failed)
            )
    return missed


def confirmations(trials, random):
    print(f"\nConfirmations kept on a high base, every probe at one rate, {trials} trials a row:")
    for rate, gain in ((0.88, 0), (0.92, 0), (0.88, 0.06), (0.92, 0.05)):
        tally = Counter()
        for passes in (random.random((trials, MOST, PROBES, 2)) < (rate + gain, rate)).cumsum(1):
            totals = [
                [count(arm, k * PROBES) for arm in row] for k, row in enumerate(passes.sum(1).tolist(), 1)
            ]
            for k, probes in enumerate(passes.tolist(), 1):
                seen = look([(count(t, k), count(b, k)) for t, b in probes], k, MOST, confirming=True)
                if seen.stop:
                    break
            tally["fixed"] += keep(*totals[FIXED - 1]).kept / trials
            tally["sequential"] += keep(*totals[k - 1], seen.interval).kept / trials
            tally["share"] += k / FIXED / trials
        print(
            f"  {rate:.0%} {100 * gain:+.0f}: fixed {tally['fixed']:.1%},"
            f" sequential {tally['sequential']:.1%} with {tally['share']:.2f} of the sessions"
        )


def chances(n, rate):
    return [comb(n, k) * rate**k * (1 - rate) ** (n - k) for k in range(n + 1)]


def cell(rate, stop):
    """The exact chance of each count of a 72-session cell that may stop, saturated, at 24."""
    outcomes = Counter()
    for early, chance in enumerate(chances(24, rate)):
        if stop and early in (0, 24):
            outcomes[Count(early, 24)] += chance
            continue
        for late, rest in enumerate(chances(48, rate)):
            outcomes[Count(early + late, 72)] += chance * rest
    return outcomes


def saturation():
    print("\nPower of a row at 100% against 85%, exact:")
    for label, stop in (("72 sessions a cell", False), ("a saturated cell stops at 24", True)):
        found = sum(
            chance * base_chance
            for treated, chance in cell(1.0, stop).items()
            for base, base_chance in cell(0.85, stop).items()
            if verdict(newcombe(treated, base)) == "gain"
        )
        print(f"  {label}: {found:.1%}")


def rows(trials, random):
    print("\nTables of 11 rows, 72 sessions a cell, no effect anywhere, with at least one gain or loss:")
    for label, rates in (
        ("every probe at 50%", np.full((trials, 22), 0.5)),
        ("every probe at 70%", np.full((trials, 22), 0.7)),
        ("published rates", population("published", trials, random)),
        ("beta rates", population("beta", trials, random)),
    ):
        passes = random.binomial(36, rates.reshape(trials, 11, 1, 2), (trials, 11, 2, 2)).sum(axis=3)
        tables = [[(count(t, 72), count(b, 72)) for t, b in table] for table in passes.tolist()]
        flagged = [t for t in tables if any(verdict(newcombe(*row)) != "no detectable effect" for row in t)]
        survived = sum(any(holm([p_value(*pair) for pair in table])) for table in flagged)
        print(f"  {label}: {len(flagged) / trials:.1%}; after Holm's correction {survived / trials:.1%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    random = np.random.default_rng(options.seed)
    missed = designs(options.trials, random)
    saturation()
    rows(max(1, options.trials // 5), random)
    confirmations(max(1, options.trials // 5), np.random.default_rng(options.seed))
    print(f"\nTargets missed: {len(missed)}.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())

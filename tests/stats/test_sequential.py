from collections import Counter
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.common.errors import Refused
from harness.stats.intervals import Count, stratified
from harness.stats.rules import keep, verdict
from harness.stats.sequential import boundaries, look, most_repetitions

count = cache(Count)


def run(passes):
    """The look that stops a comparison, given cumulative (treated, base) passes by repetition and probe."""
    for repetition, probes in enumerate(passes.tolist(), start=1):
        seen = look(
            [(count(t, repetition), count(b, repetition)) for t, b in probes], repetition, len(passes)
        )
        if seen.stop:
            return repetition, seen
    raise AssertionError("the last look did not stop")


def steady(treated, base, probes, repetitions):
    return np.tile([treated, base], (repetitions, probes, 1)).cumsum(0)


@pytest.mark.parametrize(
    ("arms", "probes", "repetitions", "stops_at", "why", "word"),
    [
        ((1, 0), 22, 10, 1, "gain", "gain"),
        ((0, 1), 22, 10, 1, "loss", "loss"),
        ((1, 1), 22, 10, 2, "futility", "no detectable effect"),
        ((1, 1), 22, 1, 1, "end", "no detectable effect"),
        ((1, 0), 3, 10, 4, "gain", "gain"),
        ((1, 1), 1, 20, 10, "futility", "no detectable effect"),
        ((1, 0), 3, 3, 3, "end", None),
        ((1, 0), 0, 2, 2, "end", None),
    ],
)
def test_a_plain_case_stops_as_soon_as_it_may(arms, probes, repetitions, stops_at, why, word):
    repetition, seen = run(steady(*arms, probes, repetitions))
    assert (repetition, seen.why, seen.verdict) == (stops_at, why, word)


def test_a_design_of_one_look_is_the_stratified_interval():
    strata = [(Count(1, 1), Count(0, 1))] * 6 + [(Count(1, 1), Count(1, 1))] * 16
    assert look(strata, 1, 1).interval == stratified(strata)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.data())
def test_a_verdict_comes_only_with_a_stop_and_agrees_with_its_interval(data):
    repetitions = data.draw(st.integers(1, 12))
    repetition = data.draw(st.integers(1, repetitions))
    counts = st.builds(Count, st.integers(0, repetition), st.just(repetition))
    strata = data.draw(st.lists(st.tuples(counts, counts), min_size=1, max_size=12))
    seen = look(strata, repetition, repetitions)
    enough = repetition * len(strata) >= 10
    assert seen.verdict == (verdict(seen.interval) if seen.stop and enough else None)
    assert seen.stop == (seen.why != "continue")
    assert seen.stop or repetition < repetitions


@pytest.mark.parametrize(
    ("repetitions", "first"), [(1, 1), (2, 1), (3, 1), (10, 1), (10, 5), (33, 4), (300, 10)]
)
def test_the_boundaries_hold_their_error_rate_on_a_normal_walk(repetitions, first):
    bounds, random, trials = boundaries(repetitions, first), np.random.default_rng(0), 60_000
    for drift in (0, 1, 2, 3, 5) if repetitions <= 10 else (0,):
        noise, missed = np.zeros(trials), 0
        for k in range(1, repetitions + 1):
            noise += random.standard_normal(len(noise))
            if k >= first:
                z = abs(noise + k * drift / repetitions**0.5) / k**0.5
                stops = (z > bounds.effect(k)) | (z < bounds.futility(k)) | (k == repetitions)
                missed += np.sum(abs(noise[stops]) / k**0.5 > bounds.effect(k))
                noise = noise[~stops]
        assert (0.047 if drift == 0 else 0) <= missed / trials <= 0.053


def test_on_varied_probes_it_saves_sessions_and_seldom_finds_what_is_not_there():
    random, trials, shares = np.random.default_rng(0), 600, Counter()
    for mended in (0, 0.36):
        for base in random.beta(1, 0.45, (trials, 22)):
            rates = np.transpose([base + (1 - base) * mended, base])
            repetition, seen = run((random.random((most_repetitions(7), 22, 2)) < rates).cumsum(0))
            shares[mended, "gains"] += (seen.verdict == "gain") / trials
            shares[mended, "cost"] += repetition / 7 / trials
    assert shares[0, "gains"] < 0.04
    assert shares[0, "cost"] < 0.57
    assert shares[0.36, "gains"] > 0.6
    assert shares[0.36, "cost"] < 0.7


def test_the_maximum_is_never_under_the_fixed_design():
    assert [most_repetitions(fixed) for fixed in (1, 2, 7, 14)] == [1, 3, 10, 20]


@pytest.mark.parametrize("repetition", [0, 11])
def test_a_look_outside_the_design_is_refused(repetition):
    with pytest.raises(Refused, match="registered maximum"):
        look([], repetition, 10)


def kept_by_both_designs(rate, gain, trials):
    """The shares of 22-probe confirmations that keep: fixed at 7 repetitions, and sequential up to 10."""
    chance, fixed, sequential = np.random.default_rng(1), 0, 0
    for _ in range(trials):
        passes = (chance.random((10, 22, 2)) < (rate + gain, rate)).cumsum(axis=0).tolist()
        fixed += keep(*(count(sum(arm), 154) for arm in zip(*passes[6], strict=True))).kept
        for at, probes in enumerate(passes, 1):
            seen = look([(count(a, at), count(b, at)) for a, b in probes], at, 10, confirming=True)
            if seen.stop:
                break
        totals = (count(sum(arm), 22 * at) for arm in zip(*probes, strict=True))
        sequential += keep(*totals, seen.interval).kept
    return fixed / trials, sequential / trials


def test_a_confirmation_on_a_high_base_has_the_fixed_power_within_the_nominal_false_keeps():
    fixed, sequential = kept_by_both_designs(0.88, 0.06, 400)
    assert sequential >= fixed > 0.6
    assert kept_by_both_designs(0.92, 0, 1000)[1] <= 0.10

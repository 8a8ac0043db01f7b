from functools import cache

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from statsmodels.stats.contingency_tables import StratifiedTable

from harness.stats.intervals import Count, Interval, newcombe, pooled, stratified
from harness.stats.rules import verdict


def counts(n):
    return st.builds(Count, st.integers(0, n), st.just(n))


paired = st.lists(
    st.integers(1, 9).flatmap(lambda n: st.tuples(counts(n), counts(n))), min_size=1, max_size=12
)
arm = st.integers(0, 9).flatmap(counts)
quick = settings(derandomize=True, deadline=None, max_examples=50)


@quick
@given(paired, st.sampled_from([0.5, 0.8, 0.95]))
def test_the_interval_clears_zero_when_the_mantel_haenszel_test_rejects(strata, confidence):
    assume(any(0 < treated.passes + base.passes < 2 * base.n for treated, base in strata))
    tables = [[[count.passes, count.n - count.passes] for count in pair] for pair in strata]
    rejects = StratifiedTable(tables).test_null_odds().pvalue < 1 - confidence
    interval = stratified(strata, confidence)
    assert (verdict(interval) != "no detectable effect") == rejects
    assert interval.estimate == pytest.approx(newcombe(*map(pooled, zip(*strata, strict=True))).estimate)


@quick
@given(st.lists(st.tuples(arm, arm), max_size=8))
def test_any_strata_give_a_symmetric_interval_with_width(strata):
    interval = stratified(strata)
    assert -1 <= interval.low <= interval.estimate <= interval.high <= 1
    assert interval.high - interval.low > 0.01
    swapped = stratified([(base, treated) for treated, base in strata])
    assert (swapped.low, swapped.high) == pytest.approx((-interval.high, -interval.low))


def test_saturated_probes_leave_room_for_failures_not_yet_seen():
    interval = stratified([(Count(7, 7), Count(7, 7))] * 22)
    assert interval.high == pytest.approx(newcombe(Count(154, 154), Count(154, 154)).high, rel=0.02)


def test_a_probe_that_one_arm_never_ran_is_left_out():
    ran, unmatched = (Count(6, 7), Count(2, 7)), (Count(7, 7), Count(0, 0))
    assert stratified([ran, unmatched]) == stratified([ran])
    assert stratified([unmatched]) == Interval(0, -1, 1)


VARIED = np.random.default_rng(0).beta(1, 0.45, 22)
RATES = {
    "no effect": (VARIED, VARIED),
    "a gain": (VARIED + (1 - VARIED) / 3, VARIED),
    "rare failures": (np.full(22, 0.95), np.ones(22)),
    "a saturated base": (np.tile([0.2, 1.0], 11), np.tile([0.0, 1.0], 11)),
    "mixed effects": (np.tile([0.9, 0.3], 11), np.tile([0.2, 0.6], 11)),
}


@pytest.mark.parametrize("rates", RATES)
@pytest.mark.parametrize("sessions", [(1, 1), (2, 2), (7, 7), (2, 7)])
def test_the_interval_covers_the_mean_difference(rates, sessions):
    random, count, trials = np.random.default_rng(1), cache(Count), 500
    truth = np.mean(np.subtract(*RATES[rates]))
    draws = random.binomial(sessions, np.transpose(RATES[rates]), (trials, 22, 2)).tolist()
    intervals = [
        stratified([(count(t, sessions[0]), count(b, sessions[1])) for t, b in draw]) for draw in draws
    ]
    assert np.mean([interval.low <= truth <= interval.high for interval in intervals]) >= 0.925

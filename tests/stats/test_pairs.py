from math import sqrt

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from statsmodels.stats.contingency_tables import mcnemar

from benchmarks.paired import PROBES, World, counts_by_look, simulate
from harness.stats.looks import looks_for
from harness.stats.pairs import PairCosts, PairCounts
from harness.stats.rules import cost_verdict
from harness.stats.simulation import keep_rate
from harness.stats.sizes import detectable_difference, detectable_saving, pairs_for

QUICK = settings(derandomize=True, max_examples=60, deadline=None)


@QUICK
@given(st.integers(1, 30), st.integers(1, 30), st.integers(1, 200))
def test_each_end_is_where_the_score_test_just_rejects(wins, losses, ties):
    counts = PairCounts(wins + losses + ties, wins, losses)
    assert counts.p_value == pytest.approx(mcnemar([[ties, wins], [losses, 0]], False, False).pvalue)
    interval = counts.interval(1.96)
    for end in (interval.low, interval.high):

        def misfit(losing, end=end):
            return -np.log([losing + end, losing, 1 - 2 * losing - end]) @ [wins, losses, ties]

        bounds = (max(0, -end) + 1e-12, (1 - end) / 2 - 1e-12)
        losing = minimize_scalar(misfit, bounds=bounds, options={"xatol": 1e-10}).x
        score = (wins - losses - counts.n * end) / sqrt(counts.n * (2 * losing + end * (1 - end)))
        assert abs(score) == pytest.approx(1.96, abs=1e-3)


def test_pairs_that_are_all_ties_still_leave_room_for_an_effect():
    interval = PairCounts(50, 0, 0).interval(1.96)
    assert (interval.low, interval.high) == pytest.approx((-0.0713, 0.0713), abs=1e-4)
    costs = PairCosts([(0.7, 0.7)] * 50).interval(1.96)
    assert 0.9 < costs.low < 1 < costs.high < 1.1


@QUICK
@given(st.lists(st.tuples(st.floats(0.01, 9), st.floats(0.01, 9)), min_size=1, max_size=40))
def test_a_ratio_is_of_the_means_and_turns_over_with_the_arms(pairs):
    ours, theirs = (PairCosts(own).interval(2.3) for own in (pairs, [pair[::-1] for pair in pairs]))
    assert ours.estimate == pytest.approx(sum(t for t, _ in pairs) / sum(b for _, b in pairs))
    assert ours.low <= ours.estimate <= ours.high and ours.estimate * theirs.estimate == pytest.approx(1)


def test_a_layer_that_is_usually_cheaper_and_raises_the_bill_is_not_cheaper():
    assert (
        cost_verdict(PairCosts([(0.5, 0.7)] * 90 + [(3, 0.7)] * 10).interval(1.96)) == "no detectable effect"
    )
    assert cost_verdict(PairCosts([(0.35, 0.7)] * 10).interval(1.96)) == "cheaper"


@QUICK
@given(st.integers(1, 3000), st.integers(1, 50))
def test_looks_begin_once_every_probe_has_run_and_end_with_the_plan(pairs, probes):
    looks = looks_for(pairs, probes)
    assert looks[-1].pairs == pairs and looks[0].pairs >= min(pairs, max(10, probes))
    assert [look.pairs for look in looks] == sorted({look.pairs for look in looks})
    assert min(look.z for look in looks) >= 1.959


def test_the_benchmark_counts_pairs_as_a_run_does():
    treated, base, order, *_ = World(0.5).draw(1, 5 * PROBES, np.random.default_rng(0))
    pairs = zip(order[0].tolist(), treated[0].tolist(), base[0].tolist(), strict=True)
    assert counts_by_look(treated, base, order, looks_for(5 * PROBES, PROBES))[0][-1] == PairCounts.of(pairs)


@pytest.mark.parametrize("world", [World(0.5, 1.0, 0.0), World(0.95, 0.4, tail=1.0)])
def test_early_stops_hold_the_error_rates(world):
    shares = simulate(world, 80, 500, np.random.default_rng(0), every_measure=True)
    assert max(shares[name] for name in ("gain", "cheaper", "convention")) <= 0.035
    assert min(shares[f"{name}_covered"] for name in ("passes", "cost", "convention")) >= 0.93


def test_the_planned_pairs_find_their_effect_about_four_times_in_five():
    random = np.random.default_rng(0)
    pairs = pairs_for(0.2, lambda n: detectable_difference(n, 0.5, looks=True))
    assert 0.73 < simulate(World(0.4, 1.0, 0.0, gain=0.2), pairs, 300, random)["gain"] < 0.92
    pairs = pairs_for(0.25, lambda n: detectable_saving(n, 0.62, looks=False))
    costs = random.lognormal(0, 0.42, (300, pairs, 2)) * [0.75, 1]
    assert 0.73 < np.mean([PairCosts(own).interval(1.96).high < 1 for own in costs.tolist()]) < 0.95


def test_the_paired_keep_rule_keeps_few_idle_variants_on_a_high_base():
    assert (
        keep_rate(145, [0.92] * 22, 0, 0, 4000, paired=True) < 0.03 < 0.09 < keep_rate(145, [0.92] * 22, 0, 0)
    )

from random import Random

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.stats.advice import advise
from harness.stats.design import PairChooser
from harness.stats.effects import PairSample, difference_interval, fit, levels, ratio_interval
from harness.stats.rules import cost_verdict, holm_levels, look_level, verdict

NONE = "no detectable effect"


def free(layers):
    return np.zeros((layers, layers), bool)


def design(needs, pairs, seed=0):
    chooser = PairChooser(needs)
    return np.array([chooser.choose(Random(f"{seed} {number}")) for number in range(pairs)])


def intervals(sample, earlier=()):
    fitted = sample.fit()
    return [
        difference_interval(fitted, at, level) for at, level in enumerate(levels(sample, fitted, earlier))
    ]


@pytest.mark.parametrize(("layers", "pairs"), [(1, 10), (2, 10), (8, 12), (8, 70), (19, 29), (50, 75)])
def test_each_pair_is_a_set_and_its_complement_and_every_layer_gets_most_of_every_pair(layers, pairs):
    states = design(free(layers), pairs)
    assert (states[:, 0] != states[:, 1]).all()
    assert PairSample(states, np.zeros((pairs, 2))).fit().sizes.min() >= 0.75 * pairs


@given(st.lists(st.integers(0, 7), min_size=1, max_size=7), st.integers(0, 99))
@settings(max_examples=40, derandomize=True, deadline=None)
def test_with_any_needs_each_state_is_legal_and_each_layer_can_be_told_apart(parents, seed):
    needs = free(len(parents))
    for layer, parent in enumerate(parents):
        if parent < layer:
            needs[layer] = needs[parent]
            needs[layer, parent] = True
    states = design(needs, 3 * len(parents) + 1, seed)
    assert all(state[needs[state].any(0)].all() for state in states.reshape(-1, len(parents)))
    assert PairSample(states, np.zeros((len(states), 2))).fit() is not None


def test_estimates_and_errors_are_those_of_least_squares():
    random = np.random.default_rng(0)
    columns, differences = random.choice([-1.0, 0, 1], (60, 5)), random.normal(size=60)
    ours, theirs = fit(columns, differences, 0), sm.OLS(differences, columns).fit()
    assert ours.estimates == pytest.approx(theirs.params)
    assert ours.errors == pytest.approx(np.maximum(theirs.bse, theirs.HC2_se))
    assert fit(columns[:, [0, 0, 1]], differences, 0) is None


def test_a_larger_estimate_of_the_noise_is_not_needed_where_every_pair_differs_in_every_layer():
    random = np.random.default_rng(0)
    columns, differences = random.choice([-1.0, 1], (60, 5)), random.normal(size=60)
    assert fit(columns, differences, 0).errors == pytest.approx(sm.OLS(differences, columns).fit().bse)


def test_an_interaction_of_two_layers_and_a_probes_difficulty_cancel():
    states = design(free(4), 40)
    signs = states * 2.0 - 1
    values = 0.1 * signs[..., 0] + 0.2 * signs[..., 1] * signs[..., 2] + np.arange(40)[:, None] % 3 / 10
    assert PairSample(states, values).fit().estimates == pytest.approx([0.2, 0, 0, 0])


def test_pairs_that_all_tie_leave_room_for_an_effect():
    (first, *_) = intervals(PairSample(design(free(8), 70), np.ones((70, 2))))
    assert first.estimate == 0 and first.low == -first.high and 0.09 < first.high < 0.13


def test_cost_is_a_ratio_of_means_so_rare_runaways_count():
    states = design(free(2), 200)
    costs = np.where(states[..., 0], np.where(np.arange(200)[:, None] % 5, 0.5, 8), 1)
    sample = PairSample(states, costs, is_cost=True)
    ratio = ratio_interval(sample.fit(), 0, 0.02, sample.middle(0, free(2)))
    assert ratio.estimate == pytest.approx(2, abs=0.05) and cost_verdict(ratio) == "costlier"


def test_holm_relaxes_after_each_finding_and_all_looks_share_five_percent():
    assert holm_levels([0.2, 0.001, 0.02, 0.012], 0.04) == pytest.approx([0.02, 0.01, 0.02, 0.04 / 3])
    assert 0.0499 < sum(map(look_level, range(1, 1000))) < 0.05


def test_audits_with_no_effect_seldom_find_one_even_with_top_ups():
    random, states, looks = np.random.default_rng(1), design(free(8), 140), (70, 100, 140)

    def finds(sample):
        found = (intervals(sample.first(pairs), looks[:number]) for number, pairs in enumerate(looks))
        return any(verdict(each) != NONE for own in found for each in own)

    assert sum(finds(PairSample(states, random.random((140, 2)).round())) for _ in range(400)) <= 28


def test_a_small_top_up_does_not_take_back_a_finding():
    states = design(free(1), 62)
    leads = np.array([1] * 14 + [-1] * 4 + [0] * 44)[:, None]
    sample = PairSample(states, np.where(states[..., 0], leads > 0, leads < 0) * 1.0)
    assert verdict(intervals(sample.first(60))[0]) == verdict(intervals(sample, [60])[0]) == "gain"
    assert verdict(intervals(sample, [62])[0]) == NONE


@pytest.mark.parametrize(
    ("passes", "difference", "cost", "conventions", "is_used", "expected"),
    [
        ("loss", -0.2, "cheaper", ["gain"], False, "drop"),
        (NONE, 0, NONE, [NONE], False, "unused"),
        (NONE, 0, "costlier", [], False, "drop"),
        ("gain", 0.2, "costlier", [], False, "keep"),
        (NONE, -0.04, "cheaper", [], True, "keep"),
        (NONE, -0.06, "cheaper", [], True, "undecided"),
        (NONE, 0, "costlier", ["gain"], True, "keep"),
        (NONE, 0.04, "costlier", [], True, "drop"),
        (NONE, 0.06, "costlier", [], True, "undecided"),
        (NONE, 0, NONE, ["loss"], False, "undecided"),
        (None, 0, "cheaper", [], True, "undecided"),
    ],
)
def test_advice(passes, difference, cost, conventions, is_used, expected):
    assert advise(passes, difference, cost, conventions, is_used=is_used) == expected

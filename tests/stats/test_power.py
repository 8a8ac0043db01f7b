from itertools import count
from math import comb

import pytest

from harness.common.errors import Refused
from harness.stats.intervals import Count, newcombe
from harness.stats.power import detectable, power, sessions_for
from harness.stats.rules import keep, verdict
from harness.stats.simulation import keep_rate, shifted


def enumerated(n, base_rate, treated_rate, event):
    def chances(rate):
        return [(Count(k, n), comb(n, k) * rate**k * (1 - rate) ** (n - k)) for k in range(n + 1)]

    bases = chances(base_rate)
    return sum(p * q for treated, p in chances(treated_rate) for base, q in bases if event(treated, base))


@pytest.mark.parametrize("n", [10, 23, 72])
@pytest.mark.parametrize(
    ("base_rate", "difference"), [(0.5, 0), (0.5, 0.25), (0.85, 0.15), (0, 0.2), (0.03, 0.9), (0.75, -0.25)]
)
def test_power_is_what_enumerating_the_verdict_gives(n, base_rate, difference):
    word = "loss" if difference < 0 else "gain"
    exact = enumerated(n, base_rate, base_rate + difference, lambda *arms: verdict(newcombe(*arms)) == word)
    assert power(n, base_rate, difference) == pytest.approx(exact, abs=1e-6)


@pytest.mark.parametrize(("n", "base_rate"), [(10, 0.5), (72, 0.8), (154, 0), (154, 0.5), (5000, 0.5)])
def test_the_detectable_gain_is_the_smallest_with_that_power(n, base_rate):
    gain = detectable(n, base_rate)
    assert power(n, base_rate, gain - 1e-4) < 0.8 <= power(n, base_rate, gain)


def test_a_large_run_matches_the_normal_approximation():
    assert detectable(5000) == pytest.approx(2.8016 * (0.5 / 5000) ** 0.5, rel=0.01)
    assert sessions_for(0.028) == pytest.approx(5000, rel=0.02)


@pytest.mark.parametrize(("n", "base_rate"), [(0, 0.5), (9, 0), (22, 0.9), (5000, 1)])
def test_nothing_is_detectable_with_too_few_sessions_or_no_room(n, base_rate):
    assert detectable(n, base_rate) is None


@pytest.mark.parametrize("wanted", [0.5, 0.8, 0.95])
@pytest.mark.parametrize(
    ("difference", "base_rate"),
    [(0.1, 0.5), (0.15, 0.5), (0.5, 0.5), (0.05, 0), (0.1, 0.9), (-0.2, 0.7), (1, 0)],
)
def test_sessions_for_is_the_first_count_that_suffices(difference, base_rate, wanted):
    first = next(n for n in count(1) if power(n, base_rate, difference) >= wanted)
    assert sessions_for(difference, base_rate, wanted) == first


@pytest.mark.parametrize("difference", [0, 1e-9, 0.6, 15, float("nan")])
def test_a_difference_that_cannot_be_planned_for_is_refused(difference):
    with pytest.raises(Refused, match="fraction"):
        sessions_for(difference)


@pytest.mark.parametrize(("rate", "gain"), [(0.5, 0), (0.5, 0.2), (0.9, 0), (0.9, 0.08), (0.9, -0.05)])
def test_keep_rate_on_like_probes_is_what_enumerating_the_rule_gives(rate, gain):
    exact = enumerated(50, rate, rate + gain, lambda *arms: keep(*arms).kept)
    assert keep_rate(50, [rate] * 3, gain, seed=1) == pytest.approx(exact, abs=0.01)


def test_keep_rate_follows_its_seed_and_the_spread_of_the_probes():
    varied = keep_rate(145, [0.1, 0.9], 0, seed=1)
    assert varied == keep_rate(145, [0.1, 0.9], 0, seed=1) != keep_rate(145, [0.1, 0.9], 0, seed=2)
    assert varied < keep_rate(145, [0.5, 0.5], 0, seed=1) / 3


def test_a_gain_is_simulated_in_full_or_not_at_all():
    assert shifted([1, 0.6, 0.2], 0.2) == pytest.approx([1, 0.8, 0.6])
    assert keep_rate(145, [0.95, 1], 0.1, seed=1) is None

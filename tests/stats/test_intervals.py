import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint
from statsmodels.stats.weightstats import DescrStatsW

from harness.common.errors import Refused
from harness.stats.intervals import Count, Interval, mean_interval, newcombe, pooled, wilson
from harness.stats.rules import verdict

# Every distinct interval that the Headwater project published for its additive campaign
# (headwater-ai/headwater, docs/evaluations, CC BY 4.0), in points: estimate, low, high.
PUBLISHED_RATES = {
    (8, 22): "36.4 19.7 57.0",
    (9, 12): "75.0 46.8 91.1",
    (12, 12): "100.0 75.8 100.0",
    (13, 65): "20.0 12.1 31.3",
    (20, 48): "41.7 28.8 55.7",
    (21, 48): "43.8 30.7 57.7",
    (30, 48): "62.5 48.4 74.8",
    (32, 48): "66.7 52.5 78.3",
    (38, 47): "80.9 67.5 89.6",
    (39, 48): "81.2 68.1 89.8",
    (42, 48): "87.5 75.3 94.1",
    (44, 48): "91.7 80.4 96.7",
    (46, 48): "95.8 86.0 98.8",
    (47, 48): "97.9 89.1 99.6",
    (56, 66): "84.8 74.3 91.6",
    (58, 154): "37.7 30.4 45.5",
}
PUBLISHED_DIFFERENCES = {
    "gain": {
        ((32, 48), (21, 48)): "22.9 3.0 40.4",
        ((46, 48), (30, 48)): "33.3 17.6 47.8",
        ((56, 66), (13, 65)): "64.8 49.4 75.2",
        ((112, 154), (81, 154)): "20.1 9.3 30.3",
    },
    "loss": {
        ((20, 48), (9, 12)): "-33.3 -53.9 -1.8",
    },
    "no detectable effect": {
        ((12, 12), (38, 47)): "19.1 -6.6 32.5",
        ((12, 12), (47, 48)): "2.1 -22.2 10.9",
        ((44, 48), (12, 12)): "-8.3 -19.6 16.4",
        ((46, 48), (42, 48)): "8.3 -3.5 20.9",
        ((46, 48), (44, 48)): "4.2 -6.9 15.8",
        ((120, 154), (112, 154)): "5.2 -4.4 14.7",
        ((122, 154), (112, 154)): "6.5 -3.1 15.9",
        ((122, 154), (116, 154)): "3.9 -5.5 13.2",
        ((126, 154), (112, 154)): "9.1 -0.3 18.3",
    },
}

counts = st.integers(1, 2000).flatmap(lambda n: st.builds(Count, st.integers(0, n), st.just(n)))
confidences = st.sampled_from([0.8, 0.95, 0.99])
quick = settings(derandomize=True, deadline=None, max_examples=50)


def printed(interval):
    return " ".join(f"{100 * value:.1f}" for value in (interval.estimate, interval.low, interval.high))


def test_published_rates_are_reproduced_to_the_digit():
    assert {count: printed(wilson(Count(*count))) for count in PUBLISHED_RATES} == PUBLISHED_RATES


@pytest.mark.parametrize("word", PUBLISHED_DIFFERENCES)
def test_published_differences_are_reproduced_with_their_verdicts(word):
    for (treated, base), figures in PUBLISHED_DIFFERENCES[word].items():
        interval = newcombe(Count(*treated), Count(*base))
        assert (printed(interval), verdict(interval)) == (figures, word)


@quick
@given(counts, confidences)
def test_wilson_agrees_with_statsmodels_and_holds_its_rate(count, confidence):
    interval = wilson(count, confidence)
    reference = proportion_confint(count.passes, count.n, 1 - confidence, "wilson")
    assert (interval.low, interval.high) == pytest.approx(reference, abs=1e-12)
    assert 0 <= interval.low <= count.rate <= interval.high <= 1


@quick
@given(counts, counts, confidences)
def test_newcombe_agrees_with_statsmodels_and_is_symmetric(treated, base, confidence):
    interval = newcombe(treated, base, confidence)
    reference = confint_proportions_2indep(
        treated.passes, treated.n, base.passes, base.n, method="newcomb", alpha=1 - confidence
    )
    assert (interval.low, interval.high) == pytest.approx(reference, abs=1e-12)
    assert newcombe(base, treated, confidence) == Interval(-interval.estimate, -interval.high, -interval.low)


@quick
@given(st.lists(st.integers(-100, 100), min_size=2, max_size=30), confidences)
def test_mean_interval_agrees_with_statsmodels(values, confidence):
    interval = mean_interval(values, confidence)
    assert (interval.low, interval.high) == pytest.approx(DescrStatsW(values).tconfint_mean(1 - confidence))


def test_one_block_gives_no_mean_interval():
    assert mean_interval([]) is None
    assert mean_interval([0.4]) is None


def test_an_empty_arm_says_nothing():
    assert wilson(pooled([])) == Interval(0, 0, 1)
    assert verdict(newcombe(Count(50, 50), Count(0, 0))) == "no detectable effect"


@pytest.mark.parametrize(("passes", "n"), [(49, 48), (-1, 48), (0, -1)])
def test_an_impossible_count_is_refused(passes, n):
    with pytest.raises(Refused, match=f"{passes}/{n}"):
        Count(passes, n)


def test_a_confidence_in_percent_is_refused():
    with pytest.raises(Refused, match="fraction"):
        wilson(Count(1, 2), 95)


def test_planning_loads_neither_numpy_nor_scipy(pytestconfig):
    script = (
        "import sys; from harness.stats import intervals, power, rules, sequential, simulation;"
        "power.detectable(154); power.sessions_for(0.15); print({'numpy', 'scipy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=pytestconfig.rootpath) == b"set()\n"

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.stats.multitest import multipletests

from harness.stats.intervals import Count, Interval, newcombe
from harness.stats.rules import holm, keep, p_value, verdict

counts = st.integers(1, 200).flatmap(lambda n: st.builds(Count, st.integers(0, n), st.just(n)))
quick = settings(derandomize=True, deadline=None, max_examples=50)


def test_an_interval_that_touches_zero_holds_it():
    assert verdict(Interval(0.1, 0, 0.2)) == verdict(Interval(-0.1, -0.2, 0)) == "no detectable effect"


@pytest.mark.parametrize(
    ("treated", "best", "kept", "clause"),
    [
        ((112, 154), (81, 154), True, "95% interval clears"),
        ((122, 154), (116, 154), False, "95% interval does not"),
        ((92, 100), (85, 100), True, "80% interval clears"),
        ((92, 100), (84, 100), False, "95% interval does not"),
        ((88, 100), (85, 100), False, "80% interval does not"),
        ((70, 100), (95, 100), False, "80% interval does not"),
        ((100, 100), (85, 100), True, "95% interval clears"),
        ((100, 100), (100, 100), False, "80% interval does not"),
        ((10, 10), (0, 0), False, "95% interval does not"),
    ],
)
def test_keep_names_the_clause_that_decided(treated, best, kept, clause):
    decision = keep(Count(*treated), Count(*best))
    assert decision.kept is kept
    assert clause in decision.clause


@quick
@given(counts, counts)
def test_a_kept_change_is_ahead_and_a_gain_is_kept(treated, best):
    kept = keep(treated, best).kept
    assert not kept or treated.rate > best.rate
    assert kept or verdict(newcombe(treated, best)) != "gain"


@quick
@given(counts, counts, st.sampled_from([0.2, 0.05, 0.005]))
def test_the_p_value_agrees_with_the_interval_at_any_level(treated, base, alpha):
    found = verdict(newcombe(treated, base, 1 - alpha)) != "no detectable effect"
    assert (p_value(treated, base) < alpha) is found


@settings(quick, max_examples=8)
@given(st.lists(st.tuples(counts, counts), min_size=1, max_size=11))
def test_holm_agrees_with_statsmodels(comparisons):
    reference, *_ = multipletests([p_value(*pair) for pair in comparisons], method="holm")
    assert holm([p_value(*pair) for pair in comparisons]) == reference.tolist()


def test_a_marginal_gain_survives_only_while_stronger_ones_make_room():
    marginal, strong = (Count(32, 48), Count(21, 48)), (Count(46, 48), Count(30, 48))
    null = (Count(20, 48), Count(20, 48))
    marginal, strong, null = (p_value(*pair) for pair in (marginal, strong, null))
    assert holm([marginal, strong]) == [True, True]
    assert holm([marginal, strong, null, null]) == [False, True, False, False]
    assert holm([]) == []

from collections import Counter
from dataclasses import replace

import pytest

from harness.campaign.plan import Comparison
from harness.common.errors import Refused
from harness.report.overview import caveat_blocks
from harness.results.counts import wanted
from harness.results.result import load_result, read_result
from harness.stats.intervals import Count, newcombe
from harness.studies.compare import layer_plan, scenario_plan
from harness.studies.study import Size
from tests.support.made_up_runs import ended, made_up_records, made_up_run, pending
from tests.support.tuning import confirmed, recorded, run_of, variant


def with_errors(records, count):
    """The treated arm's first passes become outages."""
    hit = [r.id for r in records if r.session.arm == "1" and r.outcome == "pass"][:count]
    return [ended(r, "api-outage") if r.id in hit else r for r in records]


def test_a_finished_run_gets_the_pooled_newcombe_verdict():
    run = made_up_run(12, 4)
    (result,) = read_result(run, made_up_records(run, {"1": 32 / 48, "0": 21 / 48})).comparisons
    assert (result.interval, result.verdict) == (newcombe(Count(32, 48), Count(21, 48)), "gain")
    assert result.stratified.estimate == pytest.approx(11 / 48)


def test_an_error_takes_its_pair_out_and_a_clear_verdict_stands():
    run = made_up_run(12, 4)
    (result,) = read_result(run, with_errors(made_up_records(run, {"1": 1, "0": 0}), 2)).comparisons
    assert (result.treated.count, result.base.count) == (Count(46, 46), Count(0, 46))
    assert (result.treated.errors, result.verdict) == (2, "gain")


def test_no_verdict_is_given_that_would_turn_on_how_errors_are_counted():
    run = made_up_run(12, 4)
    (result,) = read_result(
        run, with_errors(made_up_records(run, {"1": 32 / 48, "0": 21 / 48}), 4)
    ).comparisons
    assert result.verdict is None
    assert "4 sessions with errors" in result.withheld


@pytest.mark.parametrize(("probes", "verdict"), [(9, None), (10, "gain")])
def test_a_verdict_takes_ten_sessions_an_arm(probes, verdict):
    run = made_up_run(probes, 1)
    assert read_result(run, made_up_records(run, {"1": 1, "0": 0})).comparisons[0].verdict == verdict


def test_an_unfinished_run_has_counts_and_no_verdict():
    run = made_up_run(12, 4)
    *done, last = made_up_records(run, {"1": 1, "0": 0})
    run_result = read_result(run, [*done, pending(last)])
    assert not run_result.complete
    assert (run_result.comparisons[0].treated.count.n, run_result.comparisons[0].verdict) == (47, None)


def test_a_base_that_is_zero_by_construction_gets_no_verdict():
    run = made_up_run(2, 10)
    run = run.replace(probes={id: facts.replace(impossible_in=("0",)) for id, facts in run.probes.items()})
    (result,) = read_result(run, made_up_records(run, {"1": 1, "0": 0})).comparisons
    assert (result.verdict, result.withheld) == (None, "the base is zero by construction")


def test_holm_keeps_a_clear_row_and_marks_a_marginal_one():
    rows = [Comparison(treated="1", base="0", probes=(f"PROBE-p{n:02}",)) for n in range(4)]
    run = made_up_run(4, 48, comparisons=rows)
    passes = {"PROBE-p00": 46, "PROBE-p01": 32}

    def outcome(session):
        needed = passes.get(session.probe, 21) if session.arm == "1" else 21
        return None if session.repetition <= needed else "wrong"

    results = read_result(run, [ended(r, outcome(r.session)) for r in made_up_records(run)]).comparisons
    assert [(r.verdict, r.survives_holm) for r in results[:2]] == [("gain", True), ("gain", False)]
    assert results[2].survives_holm is None


def test_a_sequential_run_asks_for_one_repetition_at_a_time():
    run = made_up_run(22, 10, stopping="sequential")
    asked = wanted(run.plan, [pending(record) for record in made_up_records(run)])
    assert {record.session.repetition for record in asked} == {1}


@pytest.mark.parametrize(
    ("rates", "verdict"), [((1, 0), "gain"), ((0, 1), "loss"), ((1, 1), "no detectable effect")]
)
def test_a_sequential_run_stops_early_and_ignores_what_lies_past_its_stop(rates, verdict):
    run = made_up_run(22, 10, stopping="sequential")
    records = made_up_records(run, dict(zip("10", rates, strict=True)))
    run_result = read_result(run, records)
    stop = len(run_result.records)
    assert run_result.complete and stop <= 88
    assert run_result.comparisons[0].verdict == verdict
    flipped = [ended(r, "wrong" if r.outcome == "pass" else None) for r in records[stop:]]
    assert read_result(run, [*records[:stop], *flipped]).comparisons == run_result.comparisons


@pytest.mark.parametrize("design", ["fixed", "sequential"])
def test_a_topped_up_run_is_a_new_run_with_an_earlier_look(example, empty_store, design):
    first, second = (
        run_of(example, scenario_plan(example, "4", Size(repetitions=n, design=design))) for n in (1, 2)
    )
    recorded(empty_store, first)
    assert recorded(empty_store, second).earlier_looks == 1
    assert load_result(empty_store, first).earlier_looks == 0
    assert recorded(empty_store, run_of(example, scenario_plan(example, "3", Size()))).earlier_looks == 0


def test_only_a_confirmation_of_the_same_variant_is_an_earlier_look(tuned, empty_store):
    campaign = tuned.campaign
    confirmed(campaign, empty_store, variant("a"), 0.3)
    assert confirmed(campaign, empty_store, variant("b"), 0.3).earlier_looks == 0
    assert confirmed(campaign, empty_store, variant("a"), 0.3, seed=1).earlier_looks == 1


def test_a_scenario_plan_pairs_its_arms_on_the_tuning_set_and_tops_up(example):
    small, large = (scenario_plan(example, "4", Size(repetitions=n)) for n in (2, 3))
    assert [arm.name for arm in small.arms] == ["4", "2"]
    assert {example.set_of(id) for id in small.probes} == {"tuning"}
    assert set(Counter(session.pair for session in small.sessions).values()) == {2}
    assert all(a.pair == b.pair for a, b in zip(small.sessions[::2], small.sessions[1::2], strict=True))
    assert large.sessions[:88] == small.sessions


def test_a_layer_plan_leaves_out_that_layer_alone(example):
    everything, rest = layer_plan(example, "hooks", Size()).arms
    assert set(everything.layers) - set(rest.layers) == {"hooks"}


@pytest.mark.parametrize("size", [Size(repetitions=1, detect=0.2), Size(detect=15), Size(repetitions=10**5)])
def test_a_size_that_makes_no_sense_is_refused(example, size):
    with pytest.raises(Refused):
        scenario_plan(example, "4", size)


@pytest.mark.parametrize(
    ("treated", "base", "matters"), [(0, 0, False), (1, 0, False), (8, 8, False), (8, 0, True)]
)
def test_an_imbalance_of_retries_is_flagged_when_it_could_change_the_verdict(treated, base, matters):
    run = made_up_run(probes=4, repetitions=5)
    records, left = [], {"1": treated, "0": base}
    for record in made_up_records(run, {"1": 0.9, "0": 0.4}):
        is_retried = record.outcome == "pass" and left[record.session.arm] > 0
        left[record.session.arm] -= is_retried
        records.append(replace(record, attempts=1 + is_retried))
    result = read_result(run, records)
    (found,) = result.comparisons
    assert (found.verdict, found.treated.retried, found.base.retried) == ("gain", treated, base)
    assert found.retries_matter == matters == ("could change" in str(caveat_blocks(result)))

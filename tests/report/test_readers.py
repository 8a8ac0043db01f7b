from dataclasses import replace

import pytest
from scipy.stats import ttest_rel

from harness.results.breakdowns import by_action, paired_costs, reasons, saturated, use_by_arm
from harness.results.result import read_result
from harness.stats.intervals import Count
from tests.support.made_up_runs import ended, made_up_records, made_up_run, pending


def test_cost_differences_are_paired_and_leave_out_a_pair_with_an_error():
    run = made_up_run(mode="live")
    records = made_up_records(run, {"1": 1, "0": 0})
    records[1] = ended(records[1], "sandbox-death")
    costs = paired_costs(records[::-1], run.plan.comparisons[0])
    treated, base = ([r.attempt.cost_usd for r in records[first::2]] for first in (2, 3))
    interval = costs.measures["dollars"].interval
    assert costs.pairs == 11
    assert (interval.low, interval.high) == pytest.approx(ttest_rel(treated, base).confidence_interval())
    assert costs.usd_for_a_pass == (pytest.approx(sum(treated) / 11), None)


def test_there_is_no_cost_before_a_pair_is_counted():
    run = made_up_run()
    first, *rest = made_up_records(run)
    assert paired_costs([first, *map(pending, rest)], run.plan.comparisons[0]) is None


def test_a_session_that_was_not_delivered_counts_against_delivery_and_not_against_use():
    run = made_up_run()
    records = made_up_records(run)
    records[0] = replace(
        ended(records[0], "not-delivered"), attempt=records[0].attempt.replace(delivered=False)
    )
    treated, base = use_by_arm(read_result(run, records))
    assert (treated.attempted, treated.delivered, treated.counted) == (12, 11, 11)
    assert (treated.used["mcp"], treated.without_mcp, treated.firings) == (5, 6, {"PreToolUse:Read": 33})
    assert base.without_mcp is None


def test_only_a_probe_that_is_alike_in_every_arm_is_saturated():
    run = made_up_run(3)
    fixed = {"PROBE-p00": None, "PROBE-p01": "turn-cap"}
    records = [
        ended(r, fixed.get(r.session.probe, r.grade.reason)) for r in made_up_records(run, {"1": 1, "0": 0})
    ]
    run_result = read_result(run, records)
    assert saturated(run_result) == {"PROBE-p00": Count(4, 4), "PROBE-p01": Count(0, 4)}
    assert reasons(run_result)["0"] == {"pass": 2, "fail: turn-cap": 2, "fail: wrong": 2}


def test_tuned_and_held_out_probes_never_share_a_cell():
    run = made_up_run(2, actions=("write",))
    run = run.replace(probes=run.probes | {"PROBE-p01": run.probes["PROBE-p01"].replace(set="held-out")})
    grids = by_action(read_result(run, made_up_records(run)))
    assert {name: grid["write"]["1"].count.n for name, grid in grids.items()} == {"tuning": 2, "held-out": 2}

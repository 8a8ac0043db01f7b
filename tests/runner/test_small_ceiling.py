"""How much of a small ceiling is used, and what becomes of the sessions at its edge."""

import pytest

from benchmarks.small_ceiling import ANOTHER_SERVER, campaign_in, ordinary_costs, spend
from tests.support.fake_api import FakeApi, call, cut, say
from tests.support.project import small_project, solve


@pytest.fixture(scope="module")
def campaign(tmp_path_factory):
    return campaign_in(tmp_path_factory.mktemp("p"))


async def test_ordinary_sessions_use_85_percent_of_ten_dollars_and_one_is_seldom_dropped(campaign):
    outcomes = [await spend(campaign, 10, ordinary_costs(seed)) for seed in range(20)]
    assert all(8.5 <= each.spent_usd <= 10 and max(each.widths) > each.widths[-1] == 1 for each in outcomes)
    assert sum(len(each.dropped) for each in outcomes) <= 3


async def test_another_server_leaves_only_one_request_of_the_most_expensive_model_unspent(campaign):
    outcome = await spend(campaign, 5, [0.3] * 50, ANOTHER_SERVER)
    assert not outcome.dropped and 5 - 1.47 - 0.3 < outcome.spent_usd < 5 - 1.4


async def test_a_large_ceiling_runs_wide_then_narrows_and_drops_nothing(campaign):
    outcome = await spend(campaign, 100, ordinary_costs(0))
    assert (outcome.dropped, max(outcome.widths), outcome.widths[-1]) == (
        [],
        4,
        1,
    ) and 95 < outcome.spent_usd <= 100


async def test_cheap_sessions_run_side_by_side_under_a_ceiling_below_two_caps(campaign):
    outcome = await spend(campaign, 5, [0.02] * 100)
    assert (len(outcome.finished), max(outcome.widths)) == (100, 4)


async def test_sessions_that_all_turn_expensive_at_once_end_under_the_ceiling(campaign):
    outcome = await spend(campaign, 5, [2.0] * 4 + [0.02] * 3)
    assert outcome.dropped and len(outcome.dropped + outcome.finished) == 7 and outcome.spent_usd <= 5


def stepping(request):
    step = (
        solve(request)
        if request.turn == 1
        else call("Bash", command="true")
        if request.turn < 7
        else say("Done.")
    )
    return step.costing(0.1)


@pytest.mark.slow
def test_claude_code_uses_85_percent_of_ten_dollars_and_every_session_that_it_begins_is_graded(tmp_path):
    project = small_project(tmp_path).configure(tiers={"small": {"session_cap_usd": 3}}).aliased()
    with FakeApi(stepping) as api:
        command = ("run", "--scenario", "1", "--repetitions", "20", "--live", "--ceiling-usd", "10")
        result = project.json(*command, code=3, env=api.env)
    assert (
        8.5 <= result["spent_usd"] == result["at_most_usd"] == pytest.approx(api.bill_usd)
        and api.bill_usd <= 10
    )
    assert [s["outcome"] for s in result["sessions"]] == ["pass"] * sum(r.turn == 1 for r in api.requests)


@pytest.mark.slow
def test_cut_streams_show_in_the_second_figure_and_cost_no_session_its_grade(tmp_path):
    project = small_project(tmp_path).configure(tiers={"small": {"session_cap_usd": 0.7}}).commit()
    with FakeApi(
        lambda request: cut(stepping(request)) if len(api.requests) % 2 else stepping(request)
    ) as api:
        result = project.json("run", "--scenario", "0", "--live", "--ceiling-usd", "20", env=api.env)
    ((outcome, cost_usd),) = [(session["outcome"], session["cost_usd"]) for session in result["sessions"]]
    assert outcome == "pass" and cost_usd == pytest.approx(result["spent_usd"]) == pytest.approx(
        0.7, abs=0.01
    )
    assert result["spent_usd"] < api.bill_usd < result["at_most_usd"] < 6
    for command in ("report", "status"):
        assert f"at most ${result['at_most_usd']:.2f}" in project.run(command).stdout
    assert project.json("status")["at_most_usd"] == result["at_most_usd"]

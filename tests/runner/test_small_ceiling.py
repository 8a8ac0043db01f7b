"""How much of a small ceiling is used, and what becomes of the sessions at its edge."""

import asyncio
import math
import random

import pytest

from harness.runner.budget import RunFunds
from harness.store.ledger import Ceilings, Spending
from harness.store.store import open_store
from tests.support.fake_api import FakeApi, call, cut, say
from tests.support.project import small_project, solve

TURNS = 10
# What a request with 50,000 tokens of prompt reserves: for the shortest reply, and for the longest.
LEAST_USD, MOST_USD = 0.33, 0.86


@pytest.fixture(scope="module")
def campaign(tmp_path_factory):
    return (
        small_project(tmp_path_factory.mktemp("p"))
        .configure(tiers={"small": {"session_cap_usd": 3}})
        .campaign
    )


async def spend(campaign, store, ceiling, costs, parallel=4):
    """Runs sessions of these costs until money is short. Returns the finished, the dropped and the widths."""
    funds = RunFunds(campaign, store.ledger, Ceilings("run", ceiling, "small", 1000), [0.7])
    finished, dropped, widths, flight = [], [], [], set()

    async def session(name, usd):
        budget = funds.budget(name)
        for _ in range(TURNS):
            if not (ticket := await budget.reserve(LEAST_USD, MOST_USD)):
                dropped.append(usd)
                break
            await asyncio.sleep(0)
            await budget.settle(ticket, Spending(usd / TURNS, usd / TURNS))
        else:
            finished.append(usd)
            funds.learn(usd, usd - usd / TURNS + LEAST_USD)
        funds.finish(name)
        store.ledger.release(name)

    with store.locks.hold("run"):
        while True:
            while costs and not dropped and len(flight) < parallel:
                if funds.claim(name := str(len(costs)), len(costs)) != "claimed":
                    break
                flight.add(asyncio.create_task(session(name, costs.pop())))
                widths.append(len(flight))
            if not flight:
                return finished, dropped, widths
            _, flight = await asyncio.wait(flight, return_when=asyncio.FIRST_COMPLETED)


def ordinary(seed):
    draw = random.Random(seed)
    return [min(3, draw.lognormvariate(math.log(0.7) - 0.125, 0.5)) for _ in range(300)]


async def test_ordinary_sessions_use_85_percent_of_ten_dollars_and_at_most_one_is_dropped(campaign, tmp_path):
    runs_with_a_drop = 0
    for seed in range(40):
        with open_store(tmp_path / str(seed)) as store:
            _, dropped, widths = await spend(campaign, store, 10, ordinary(seed))
            assert 8.5 <= store.ledger.spending().spent_usd <= 10
        assert len(dropped) <= 1 and max(widths) > widths[-1] == 1
        runs_with_a_drop += len(dropped)
    assert runs_with_a_drop <= 4


async def test_a_large_ceiling_runs_wide_then_narrows_and_drops_nothing(campaign, tmp_path):
    with open_store(tmp_path / "store") as store:
        finished, dropped, widths = await spend(campaign, store, 100, ordinary(0))
    assert (dropped, max(widths[:100]), widths[-1]) == ([], 4, 1) and 95 < sum(finished) <= 100


async def test_cheap_sessions_run_side_by_side_under_a_ceiling_below_two_caps(campaign, tmp_path):
    with open_store(tmp_path / "store") as store:
        finished, _, widths = await spend(campaign, store, 5, [0.02] * 100)
    assert (len(finished), max(widths)) == (100, 4)


async def test_sessions_that_all_turn_expensive_wait_for_each_other_so_that_some_finish(campaign, tmp_path):
    with open_store(tmp_path / "store") as store:
        finished, dropped, _ = await spend(campaign, store, 5, [2.0] * 4 + [0.02] * 3)
        assert store.ledger.spending().at_most_usd <= 5
    assert dropped and len(dropped) + len(finished) == 7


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
    project = small_project(tmp_path).configure(tiers={"small": {"session_cap_usd": 3}}).commit()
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
        lambda request: cut(stepping(request)) if request.body.get("stream") else stepping(request)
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

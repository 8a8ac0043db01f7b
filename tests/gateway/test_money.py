import asyncio
import sqlite3
from dataclasses import replace

import pytest

from harness.campaign.records import Tokens
from harness.gateway import server
from tests.gateway.rig import NOW, Ledger, body, rig, until
from tests.support.fake_api import cut, drop, error, error_event, random_faults, say

USAGE = {"input": 11, "output": 500, "cache_read": 1300, "cache_write_5m": 170, "cache_write_1h": 1900}


@pytest.mark.parametrize("stream", [True, False])
async def test_the_ledger_equals_the_bill_in_every_token_class(socket, stream):
    async with rig(socket, say("Hi.").using(**USAGE)) as r:
        status, text = await r.ask(stream=stream)
        assert r.ledger.usd == r.traffic.cost_usd == pytest.approx(r.fake.bill_usd)
    assert (status, "Hi." in text, r.traffic.tokens) == (200, True, Tokens(**USAGE))


async def test_a_cut_stream_has_cost_its_input_and_at_most_the_longest_output(socket):
    async with rig(socket, cut().using(input=100, output=999)) as r:
        assert await r.ask() == (None, "")
    assert r.ledger.usd == pytest.approx(100 * 2e-6 + 1000 * 10e-6)
    assert r.ledger.spending.spent_usd == r.traffic.cost_usd == pytest.approx(100 * 2e-6 + 10e-6)
    assert (r.problem, r.traffic.turns) == ("outage", 0)


@pytest.mark.parametrize(("reply", "stream"), [(drop(), True), (cut(), False)])
async def test_a_lost_response_counts_at_its_worst_case_against_the_ceiling_alone(socket, reply, stream):
    async with rig(socket, reply) as r:
        assert (await r.ask(stream=stream))[0] == 502
    assert r.ledger.spending.spent_usd == r.traffic.cost_usd == 0
    assert r.ledger.usd == r.ledger.reserved[0] > r.fake.bill_usd > 0


async def test_a_gateway_that_gave_up_waiting_may_have_left_a_bill_behind(socket):
    async with rig(socket, replace(error(504), error={"message": "upstream timed out"})) as r:
        await r.ask()
    assert (r.ledger.spending.spent_usd, r.ledger.usd) == (0, r.ledger.reserved[0])


async def test_an_error_status_costs_nothing(socket):
    async with rig(socket, error(500), [error(429, headers=NOW)]) as r:
        assert (await r.ask())[0] == 500
    assert (len(r.ledger.settled), r.ledger.usd) == (2, 0)


async def test_an_overloaded_event_before_content_is_retried_unseen_and_its_input_counts(socket):
    async with rig(socket, faults=[error_event()]) as r:
        status, text = await r.ask()
    assert (status, text.count("event: message_start"), r.traffic.turns, r.traffic.requests) == (200, 1, 1, 2)
    assert r.fake.bill_usd <= r.ledger.usd < r.fake.bill_usd + 0.0001


async def test_the_ledger_lies_between_the_bill_and_the_ceiling_under_random_faults(socket):
    async with rig(socket, faults=random_faults(1, 0.3), ledger=Ledger(ceiling=0.3)) as r:
        for _ in range(100):
            await asyncio.gather(r.ask(), r.ask(stream=False), r.ask())
    assert r.problem == "ceiling"
    assert 0.01 < r.fake.bill_usd <= r.ledger.usd <= 0.3


async def test_a_session_ends_when_it_has_spent_its_cap_and_asks_again(socket):
    async with rig(socket, say("Hi.").costing(0.006), cap_usd=0.01) as r:
        assert [(await r.ask())[0] for _ in range(2)] == [200, 200]
        assert not r.gateway.ended.is_set()
        assert (await r.ask())[0] == 403
        assert (r.problem, r.gateway.ended.is_set(), len(r.fake.requests)) == ("cost-cap", True, 2)


async def test_cut_streams_do_not_use_up_the_cap(socket):
    async with rig(socket, faults=[cut().using(input=9000, output=1), drop()], cap_usd=0.01) as r:
        assert [(await r.ask())[0] for _ in range(3)] == [None, 502, 200]
    assert r.problem is None and r.ledger.usd > 0.01


async def test_parallel_requests_pass_the_cap_by_one_request_at_most(socket):
    async with rig(socket, say("Hi.").costing(0.01).after(0.02), cap_usd=0.045) as r:
        await asyncio.gather(*(r.ask() for _ in range(20)))
    assert (r.problem, r.fake.bill_usd) == ("cost-cap", pytest.approx(0.05))
    assert r.fake.most_in_flight > 1


async def test_a_request_that_does_not_fit_under_the_ceiling_is_not_forwarded(socket):
    async with rig(socket, ledger=Ledger(ceiling=0.001)) as r:
        assert (await r.ask())[0] == 403
    assert (r.problem, r.gateway.ended.is_set(), r.fake.requests) == ("ceiling", True, [])


@pytest.mark.parametrize(("step", "forwarded"), [("reserve", 0), ("settle", 1)])
@pytest.mark.parametrize("full", [OSError("disk is full"), sqlite3.OperationalError("disk is full")])
async def test_a_ledger_that_cannot_be_written_stops_the_run(socket, step, forwarded, full):
    async def fail(*_):
        raise full

    ledger = Ledger()
    setattr(ledger, step, fail)
    async with rig(socket, ledger=ledger) as r:
        await r.ask()
        await r.ask()
    assert (r.problem, len(r.fake.requests)) == ("fatal", forwarded)
    assert "disk is full" in r.traffic.problem.detail


async def test_a_response_is_read_to_its_end_when_the_agent_hangs_up(socket):
    async with rig(socket, say("Hi.").stalling(0.3)) as r:
        (await r.http.post("/v1/messages", json=body())).close()
    assert r.ledger.usd == pytest.approx(r.fake.bill_usd)
    assert (r.traffic.turns, r.problem) == (0, None)


async def test_a_response_that_outlasts_the_session_is_charged_as_cut(socket, monkeypatch):
    monkeypatch.setattr(server, "GRACE_SECONDS", 0.01)
    async with rig(socket, say("Hi.").stalling(600)) as r:
        await r.http.post("/v1/messages", json=body())
    assert r.ledger.usd > 0.01 > r.fake.bill_usd
    assert r.problem is None


async def test_cancelling_again_and_again_still_settles_every_ticket(socket):
    ledger, asking = Ledger(), []

    async def session():
        async with rig(socket, say("Hi.").after(600), ledger=ledger) as r:
            asking.extend(asyncio.create_task(r.ask()) for _ in range(3))
            await until(lambda: len(r.fake.requests) == 3)
            ready.set()
            await asyncio.Event().wait()

    ready = asyncio.Event()
    task = asyncio.create_task(session())
    await ready.wait()
    while task.cancel():
        await asyncio.sleep(0.02)
    assert task.cancelled() and not socket.exists()
    assert ledger.usd == pytest.approx(sum(ledger.reserved)) and len(ledger.reserved) == 3
    await asyncio.gather(*asking)


async def test_near_the_ceiling_a_request_allows_a_shorter_reply_and_is_otherwise_the_same(socket):
    async with rig(socket, say("Hi.").costing(0.2), ledger=Ledger(ceiling=0.95)) as r:
        assert [(await r.ask(max_tokens=64_000))[0] for _ in range(6)] == [200] * 4 + [403] * 2
    limits = [request.body.pop("max_tokens") for request in r.fake.requests]
    assert 64_000 == limits[0] > limits[1] > limits[2] > limits[3] >= 16_000
    assert all(request.body == r.fake.requests[0].body for request in r.fake.requests)


async def test_a_reply_that_the_ceiling_cuts_short_is_not_the_sessions_failure(socket):
    async with rig(socket, say("Hi.").costing(0.6), ledger=Ledger(ceiling=0.4)) as r:
        await r.ask(max_tokens=64_000, stream=False)
    assert (r.problem, r.traffic.turns, r.traffic.stop_reason) == ("ceiling", 0, None)
    assert 0.3 < r.fake.bill_usd <= 0.4


async def test_a_request_waits_for_the_sessions_other_requests_to_free_money(socket):
    async with rig(socket, say("Hi.").after(0.05), ledger=Ledger(ceiling=0.03)) as r:
        assert [status for status, _ in await asyncio.gather(*(r.ask() for _ in range(3)))] == [200] * 3
    assert r.fake.most_in_flight == 1

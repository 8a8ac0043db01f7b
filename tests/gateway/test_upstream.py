import asyncio
import time
from email.utils import formatdate
from socket import socket as tcp_socket

import pytest

from harness.gateway import upstream
from harness.gateway.access import Access
from harness.gateway.model import Throttle
from harness.gateway.problems import ErrorResponse
from harness.gateway.upstream import Api
from harness.gateway.windows import Window
from tests.gateway.rig import KEY, NOW, body, rig, until
from tests.support.fake_api import FakeApi, drop, error, error_event, say


@pytest.mark.parametrize(
    ("oauth", "expected"),
    [
        (False, {"x-api-key": KEY, "anthropic-beta": "a"}),
        (True, {"authorization": f"Bearer {KEY}", "anthropic-beta": "a,oauth-2025-04-20"}),
    ],
)
async def test_the_real_key_replaces_the_agents_and_other_headers_are_dropped(socket, oauth, expected):
    sent = {"x-api-key": "no", "authorization": "no", "cookie": "no", "anthropic-workspace-id": "no"}
    async with rig(socket, oauth=oauth) as r:
        assert (await r.ask(sent | {"anthropic-beta": "a"}))[0] == 200
    headers = r.fake.requests[0].headers
    assert expected.items() <= headers.items() and "no" not in headers.values()


@pytest.mark.parametrize("stream", [True, False])
async def test_a_key_that_the_api_echoes_reaches_neither_agent_nor_record(socket, stream):
    echoes = [say(KEY), error(500, message=KEY), error_event("api_error", KEY, after_content=True)]
    echoes += [error(403, message=KEY)]
    async with rig(socket, faults=[echo.with_headers({"request-id": KEY}) for echo in echoes]) as r:
        for _ in echoes:
            response = await r.http.post("/v1/messages", json=body(stream=stream))
            shown = f"{await response.text()} {response.headers} {r.traffic}"
            assert KEY not in shown and "[key]" in shown


async def test_a_redirect_is_not_followed(socket):
    with FakeApi() as elsewhere:
        async with rig(socket, error(307, headers={"location": elsewhere.url + "/v1/messages"})) as r:
            await r.ask()
    assert (elsewhere.requests, r.problem) == ([], "fatal")


async def test_an_address_that_never_answers_costs_nothing_and_soon_stops_the_run(socket, monkeypatch):
    with tcp_socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        async with rig(socket, env={"ANTHROPIC_BASE_URL": f"http://127.0.0.1:{deaf.getsockname()[1]}"}) as r:
            assert ((await r.ask())[0], r.problem) == (502, "outage")
            monkeypatch.setattr(upstream, "_FIRST_CONTACT_SECONDS", 0)
            await r.ask()
    assert (r.problem, r.ledger.usd) == (
        "fatal",
        0,
    ) and "Check ANTHROPIC_BASE_URL" in r.traffic.problem.detail


async def test_an_api_that_has_answered_before_is_only_having_an_outage(socket, monkeypatch):
    monkeypatch.setattr(upstream, "_FIRST_CONTACT_SECONDS", 0)
    async with rig(socket, faults=[None, drop(), drop()]) as r:
        assert [(await r.ask())[0] for _ in range(4)] == [200, 502, 502, 200]


async def test_the_agent_hears_how_long_a_failing_api_asks_it_to_wait(socket):
    async with rig(socket, error(503, headers={"retry-after": "7"})) as r:
        response = await r.http.post("/v1/messages", json=body())
    assert (response.status, response.headers["retry-after"], len(r.fake.requests)) == (503, "7", 1)


async def test_a_busy_api_is_retried_unseen_and_fewer_sessions_are_advised(socket):
    async with rig(socket, faults=[error(429, headers=NOW), error(529, headers=NOW)]) as r:
        assert r.api.throttled(8) == 8
        assert (await r.ask())[0] == 200
        assert (r.traffic.requests, r.traffic.turns, r.problem, r.api.throttled(8)) == (3, 1, None, 2)
        for _ in range(30):
            await r.ask()
        assert r.api.throttled(8) == 8


async def test_the_clock_is_paused_while_a_request_waits_and_no_money_is_held(socket):
    async with rig(socket, error(429, headers={"retry-after": "200"})) as r:
        asking = asyncio.create_task(r.ask())
        await until(lambda: r.ledger.settled and r.gateway.paused_seconds > 0.2)
        assert (r.ledger.usd, len(r.fake.requests)) == (0, 1)
    await asking


async def test_a_request_is_not_retried_once_the_agent_has_hung_up(socket):
    async with rig(socket, error(429, headers={"retry-after": "0.05"})) as r:
        asking = asyncio.create_task(r.ask())
        await until(lambda: r.ledger.settled)
        asking.cancel()
        await asyncio.sleep(0.2)
        sent = len(r.fake.requests)
        await asyncio.sleep(0.2)
        assert len(r.fake.requests) == sent


@pytest.mark.parametrize(("headers", "attempts"), [(NOW, 21), ({"x-should-retry": "false"}, 1)])
async def test_retries_are_bounded_and_the_agent_is_told_to_add_none(socket, headers, attempts):
    async with rig(socket, error(529, headers=headers)) as r:
        response = await r.http.post("/v1/messages", json=body())
    assert (response.status, response.headers["x-should-retry"]) == (529, "false")
    assert (len(r.fake.requests), r.problem) == (attempts, "outage")


def test_the_wait_follows_retry_after_in_each_form_and_else_backs_off_to_a_bound():
    def wait(headers, retries=0):
        return Api(Access("http://localhost", "")).retry_in(
            ErrorResponse(429, headers, b""), retries, under_way=True
        )

    assert wait({"retry-after": "7"}) == 7
    assert wait({"retry-after-ms": "1500", "retry-after": "2"}) == 1.5
    assert 50 < wait({"retry-after": formatdate(time.time() + 100, usegmt=True)}) <= 100
    assert wait({"retry-after": "soon"}) < 1 < 32 <= wait({}, 9) <= 40
    assert wait({}, 10) is None


async def test_a_burst_of_push_backs_halves_the_requests_in_flight_once():
    throttle, inside, most = Throttle(), set(), []

    async def request(name, pushed_back):
        async with throttle.slot() as slot:
            inside.add(name)
            most.append(len(inside))
            await asyncio.sleep(0.001)
            inside.remove(name)
            if pushed_back:
                slot.pushed_back()

    await asyncio.gather(*(request(name, True) for name in range(8)))
    most.clear()
    await asyncio.gather(*(request(name, False) for name in range(8)))
    assert max(most) == 4


async def test_the_latest_seven_day_window_is_kept(socket):
    replies = [say("a").in_window(0.5, 100), error(500).in_window(0.87, 200), say("b").in_window("?", 300)]
    async with rig(socket, faults=replies) as r:
        assert r.api.window is None
        for _ in replies:
            await r.ask()
    assert r.api.window == Window(utilization=0.87, resets_at=200)

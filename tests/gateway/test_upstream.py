import asyncio
import time
from email.utils import formatdate
from socket import socket as tcp_socket

import pytest

from harness.common.errors import Refused
from harness.gateway.model import Throttle, Window
from harness.gateway.upstream import Api
from tests.gateway.rig import KEY, NOW, body, rig, until
from tests.support.fake_api import FakeApi, error, error_event, say


@pytest.mark.parametrize(
    ("environ", "named"),
    [
        ({"ANTHROPIC_API_KEY": " "}, "CLAUDE_CODE_OAUTH_TOKEN"),
        ({"ANTHROPIC_API_KEY": f"{KEY}\nmore"}, "line break"),
        ({"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": "localhost:80"}, "ANTHROPIC_BASE_URL"),
        ({"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": f"http://a:{KEY}@localhost"}, "ANTHROPIC_BASE_URL"),
    ],
)
def test_a_bad_environment_is_refused_without_showing_the_key(environ, named):
    with pytest.raises(Refused, match=named) as raised:
        Api.from_environment(environ)
    assert KEY not in str(raised.value)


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
    echoes += [error(401, message=KEY)]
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


async def test_a_proxy_is_used_for_a_remote_address_and_not_for_loopback(socket):
    with FakeApi(key=KEY) as proxy:
        async with rig(socket, env={"HTTP_PROXY": proxy.url}) as r:
            assert (await r.ask())[0] == 200 and not proxy.requests
        async with rig(
            socket, env={"HTTP_PROXY": proxy.url, "ANTHROPIC_BASE_URL": "http://api.invalid"}
        ) as r:
            assert (await r.ask())[0] == 200
    assert proxy.requests[0].headers["host"] == "api.invalid"


async def test_a_malformed_proxy_costs_nothing_and_its_password_is_not_shown(socket):
    env = {"HTTP_PROXY": "http://a:hunter2@127.0.0.1:port", "ANTHROPIC_BASE_URL": "http://api.invalid"}
    async with rig(socket, env=env) as r:
        _, text = await r.ask()
    assert (r.problem, r.ledger.usd) == ("outage", 0) and "hunter2" not in f"{text} {r.traffic}"


async def test_an_api_that_cannot_be_reached_is_an_outage_that_costs_nothing(socket):
    with tcp_socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        async with rig(socket, env={"ANTHROPIC_BASE_URL": f"http://127.0.0.1:{deaf.getsockname()[1]}"}) as r:
            assert (await r.ask())[0] == 502
    assert (r.problem, r.ledger.usd) == ("outage", 0)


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
    api = Api("http://localhost", KEY)
    assert api.retry_in({"retry-after": "7"}, 0) == 7
    assert api.retry_in({"retry-after-ms": "1500", "retry-after": "2"}, 0) == 1.5
    assert 50 < api.retry_in({"retry-after": formatdate(time.time() + 100, usegmt=True)}, 0) <= 100
    assert api.retry_in({"retry-after": "soon"}, 0) <= 0.25 < 8 <= api.retry_in({}, 7)
    assert api.retry_in({}, 8) is None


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

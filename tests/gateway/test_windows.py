import asyncio
import time

import pytest

from harness.gateway import traffic, windows
from harness.gateway.problems import ApiProblem
from harness.gateway.request import MESSAGES, checked
from harness.gateway.windows import binding, resume_at, windows_in
from tests.gateway.rig import body, rig
from tests.support.fake_api import error

HOUR, DAY = 3600, 86400


def unified(**values):
    names = {"h5": "5h", "d7": "7d"}
    return {
        "-".join(["anthropic-ratelimit-unified", *(names.get(word, word) for word in name.split("_"))]): str(
            value
        )
        for name, value in values.items()
    }


@pytest.mark.parametrize(
    ("status", "headers", "name", "resume"),
    [
        (200, unified(h5_utilization=0.97, h5_reset=HOUR, d7_utilization=0.2, d7_reset=DAY), "5-hour", None),
        (429, unified(h5_utilization=1.01, h5_reset=HOUR, d7_utilization=0.2, d7_reset=DAY), "5-hour", HOUR),
        (
            200,
            unified(h5_utilization=1, h5_reset=HOUR, d7_utilization=0.9, d7_reset=3 * DAY),
            "7-day",
            2 * DAY,
        ),
        (429, unified(status="rejected", representative_claim="seven_day_opus", reset=DAY), "7-day", DAY),
        (429, unified(status="rejected", representative_claim="five_hour", reset=-9), "5-hour", 5),
    ],
)
def test_the_window_that_asks_for_the_longest_wait_decides(status, headers, name, resume):
    window = binding(windows_in(status, headers, 0), 0)
    assert (window.name, resume_at(window, 0)) == (name, resume)


def closed(seconds):
    return error(
        429, headers=unified(status="rejected", representative_claim="five_hour", reset=time.time() + seconds)
    )


async def test_a_session_under_way_sits_out_a_closed_window_off_its_clock(socket):
    async with rig(socket, faults=[None, closed(4 * HOUR)], wait=True) as r:
        await r.ask()
        asking = asyncio.create_task(r.ask())
        await asyncio.wait([asking], timeout=0.3)
        assert not asking.done() and r.gateway.paused_seconds > 0.1 and r.problem is None
    await asking


async def test_it_goes_on_once_the_window_has_opened(socket, monkeypatch):
    monkeypatch.setattr(windows, "_SHORTEST_WAIT_SECONDS", 0.1)
    async with rig(socket, faults=[None, closed(0)], wait=True) as r:
        assert [(await r.ask())[0] for _ in range(2)] == [200, 200]


@pytest.mark.parametrize(("before", "wait", "hours"), [([], True, 4), ([None], False, 4), ([None], True, 48)])
async def test_otherwise_the_session_is_given_back_to_the_run(socket, before, wait, hours):
    async with rig(socket, faults=[*before, closed(hours * HOUR)], wait=wait) as r:
        await r.ask()
        await r.ask()
    assert (r.problem, r.traffic.problem.stops_run, r.api.window.utilization) == ("window", True, 1)


async def test_a_brief_429_during_paid_overage_is_only_a_busy_api(socket):
    headers = unified(h5_utilization=1.02, h5_reset=time.time() + HOUR, overage_status="allowed")
    async with rig(socket, faults=[error(429, headers=headers | {"retry-after": "0"})]) as r:
        assert (await r.ask())[0] == 200


async def test_an_earlier_outage_does_not_restart_the_clock_during_a_later_one(monkeypatch):
    recorder = traffic.TrafficRecorder()
    for longest in (0.01, 600):
        monkeypatch.setattr(traffic, "_LONGEST_BACK_OFF", longest)
        recorder.arrived(checked(MESSAGES, "", {}, body()), None)
        recorder.note_problem(ApiProblem("outage", ""))
    await asyncio.sleep(0.05)
    before = recorder.waits.seconds
    await asyncio.sleep(0.01)
    assert recorder.waits.seconds > before

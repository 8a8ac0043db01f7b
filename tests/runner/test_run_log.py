"""The log of a run."""

import asyncio

import pytest

from harness import Project
from harness.runner import schedule
from tests.support.fake_api import FakeApi, call, error
from tests.support.project import LIVE, small_project, solve

pytestmark = pytest.mark.slow
KEY = "sk-made-up-0123456789"


def log_of(repository):
    return "".join(path.read_text() for path in repository.root.glob(".headwater/runs/run-logs/*.log"))


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (lambda request: solve(request).after(600), "sent request 1; waiting for the model"),
        (error(429, headers={"retry-after": "200"}), "the API answered 429; waiting 200.0 s"),
        (call("bash", command="sleep 600"), "waiting for the agent or its tools"),
    ],
)
async def test_it_shows_what_a_stalled_run_is_waiting_for(tmp_path, monkeypatch, reply, cause):
    repository = small_project(tmp_path)
    monkeypatch.setattr(schedule, "HEARTBEAT_SECONDS", 0.1)
    with FakeApi(reply) as api:
        for name, value in api.env.items():
            monkeypatch.setenv(name, value)
        run = Project.open(tmp_path).run(scenario="1", agent="api", parallel=1, live=True, ceiling_usd=50)
        running = asyncio.create_task(run)
        async with asyncio.timeout(120):
            while not any(
                "still here after" in line and cause in line for line in log_of(repository).splitlines()
            ):
                assert not running.done()
                await asyncio.sleep(0.05)
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
    assert "because the limit is 1 session at a time" in log_of(repository)


def test_verbose_prints_it_and_it_holds_no_key_task_or_output(tmp_path):
    repository = small_project(tmp_path)
    with FakeApi(solve, key=KEY, faults=[error(500, message=f"Bad key {KEY}")]) as api:
        done = repository.run("run", "--scenario", "1", "--agent", "api", "--verbose", *LIVE, env=api.env)
    log = log_of(repository)
    assert "the API answered 500" in log and log.count("recorded: pass") == 2
    assert all(line in done.stderr for line in log.splitlines())
    assert not [text for text in (KEY, "Write done", "out/1.txt") if text in log]
    assert "launched" not in repository.run("run", "--scenario", "1", "--agent", "api").stderr

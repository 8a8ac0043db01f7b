"""What every agent in the registry must do. A new agent gets these tests by its registry line."""

import asyncio
import json
import os
import subprocess
from pathlib import Path

import pytest

from harness.agents.log import parse_log
from harness.agents.registry import AGENTS
from harness.campaign.plan import Arm, Cutoff
from tests.gateway.rig import Ledger
from tests.support.contexts import context_of
from tests.support.fake_api import FakeApi, call, error, refusal, say, turns
from tests.support.project import small_project

pytestmark = pytest.mark.slow
SERVER = (Path(__file__).parents[1] / "support/tiny_server.py").read_text()
SERVED = {
    "desk.py": SERVER,
    ".mcp.json": json.dumps({"mcpServers": {"desk": {"command": "python", "args": ["desk.py"]}}}),
}


@pytest.fixture(params=AGENTS)
def name(request):
    return request.param


@pytest.fixture
def shell(name):
    return lambda command: call(AGENTS[name].shell, command=command)


@pytest.fixture
def session(name, tmp_path, monkeypatch):
    """Runs one live session against these replies, and returns its output and the API."""

    async def one(*replies, files=None, freeze=None, tools=None, **caps):
        project = small_project(tmp_path).write(files or {}).configure(agent={"tools": tools}).commit()
        with FakeApi(turns(*replies), key="sk-made-up-secret") as api:
            for variable, value in api.env.items():
                monkeypatch.setenv(variable, value)
            async with context_of(project, agent=name, live=True, ceiling_usd=100) as context:
                tier = context.campaign.tier(None)[1].replace(**caps)
                arm = Arm(name="arm", layers=("docs",), freeze=freeze)
                job = context.job(arm, context.campaign.probes["PROBE-p1"], "The task.", tier, None)
                return await context.executor.run_session(job, Ledger()), api

    return one


async def test_the_work_is_done_in_the_sandbox_and_its_log_reads_as_typed_steps(session, shell, name):
    output, api = await session(shell("pwd; echo new > made.txt; cat docs/guide.md"), say("All done."))
    transcript, attempt = parse_log(output.log), output.attempt
    (made,) = transcript.calls
    assert "The task." in api.requests[0].text
    assert (made.kind, made.failed, made.result.split()[0]) == ("shell", False, "/work")
    assert AGENTS[name].shell in transcript.start.tools
    assert (transcript.message, transcript.end.failed) == ("All done.", False)
    assert {path: file.data for path, file in output.change.items()} == {"made.txt": b"new\n"}
    assert (attempt.ending, attempt.delivered, attempt.turns, attempt.use.layers) == (
        None,
        True,
        2,
        {"docs": 1},
    )
    assert attempt.cost_usd == pytest.approx(api.bill_usd) and api.bill_usd > 0


async def test_a_failed_command_is_reported_to_the_model_and_the_key_is_out_of_reach(session, shell):
    output, api = await session(shell("env; cat /proc/*/environ; exit 3"), say("Done."))
    assert parse_log(output.log).calls[0].failed and "PATH=" in api.requests[-1].tool_results[0]
    assert api.key.encode() not in output.log and api.key not in api.requests[-1].text


async def test_memory_and_servers_arrive_and_their_use_is_counted(session, name):
    memory = {"CLAUDE.md": "Mind the gap."}
    output, api = await session(call("mcp__desk__ask"), say("Done."), files=SERVED | memory)
    assert "Mind the gap." in api.requests[0].text and "SERVER SPOKE" in api.requests[1].tool_results[0]
    assert parse_log(output.log).start.servers == {"desk": "connected"}
    assert output.attempt.use.mcp == {"mcp__desk__ask": 1}


async def test_a_server_that_does_not_start_is_an_error_and_costs_nothing(session):
    output, api = await session(say("Done."), files=SERVED | {"desk.py": "raise SystemExit(1)"})
    assert (output.attempt.ending.reason, output.attempt.delivered, api.requests) == (
        "not-delivered",
        False,
        [],
    )


async def test_a_cutoff_takes_the_servers_tools_away(session):
    ask = call("mcp__desk__ask")
    freeze = Cutoff(what="mcp", at_turn=2)
    output, api = await session(ask, ask, say("Done."), files=SERVED, freeze=freeze, tools=["Bash"])
    assert ["mcp__desk__ask" in request.tools for request in api.requests] == [True, False, False]
    assert [made.failed for made in parse_log(output.log).calls] == [False, True]


@pytest.mark.parametrize("name", ["claude-code"])
async def test_a_tool_that_a_search_has_found_stays_listed_after_a_cutoff_and_is_denied(session):
    replies = (call("ToolSearch", query="select:mcp__desk__ask"), call("mcp__desk__ask"), say("Done."))
    output, api = await session(*replies, files=SERVED, freeze=Cutoff(what="mcp", at_turn=2))
    assert "mcp__desk__ask" in api.requests[1].tools
    assert [made.failed for made in parse_log(output.log).calls] == [False, True]


@pytest.mark.parametrize(
    ("reason", "reply", "caps"),
    [
        ("turn-cap", lambda shell: shell("true"), {"max_turns": 2}),
        ("cost-cap", lambda shell: shell("true").costing(0.15), {"session_cap_usd": 0.2}),
        ("time-out", lambda shell: shell("sleep 100"), {"timeout_s": 3}),
        ("refusal", lambda shell: refusal(), {}),
        ("context-full", lambda shell: error(400, message="prompt is too long: 9 tokens > 8 maximum"), {}),
        ("api-outage", lambda shell: error(400), {}),
    ],
)
async def test_each_way_of_ending_gets_its_reason(session, shell, reason, reply, caps):
    output, _ = await session(reply(shell), **caps)
    assert output.attempt.ending.reason == reason


async def test_a_cancelled_session_leaves_no_process(session, shell):
    command = f"sleep 9{os.getpid()}"

    def sleeping():
        return command in subprocess.check_output(["ps", "-e", "-o", "args"], text=True).splitlines()

    running = asyncio.create_task(session(shell(command)))
    while not sleeping():
        assert not running.done()
        await asyncio.sleep(0.05)
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert not sleeping()


@pytest.mark.parametrize(("plant", "outcome"), [("+1", "pass"), ("-1", "fail")])
def test_a_rehearsal_plays_a_right_case_and_a_wrong_one(tmp_path, name, plant, outcome):
    result = small_project(tmp_path).json("run", "--scenario", "0", "--agent", name, "--plant", f"0={plant}")
    assert [session["outcome"] for session in result["sessions"]] == [outcome]

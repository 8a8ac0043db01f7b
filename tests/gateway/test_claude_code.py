"""What the pinned Claude Code does behind the gateway."""

import asyncio
import json
from importlib.util import find_spec
from pathlib import Path

import pytest

from harness.gateway.scripted import Script, ScriptedCall, ScriptedModel
from harness.gateway.server import Gateway
from tests.gateway.rig import KEY, MODEL, rig
from tests.support.fake_api import Reply, call, cut, error, refusal, say, turns

pytestmark = pytest.mark.slow
BINARY = Path(find_spec("claude_agent_sdk").origin).parent / "_bundled" / "claude"
ECHO = call("Bash", command="echo x")
TOO_LONG = error(400, message="prompt is too long: 1200000 tokens > 1000000 maximum")


async def claude(socket, *, model=MODEL, key="ANTHROPIC_API_KEY"):
    """The last `result` event of a session."""
    sandbox = (
        "bwrap --unshare-all --die-with-parent --uid 1000 --gid 1000 --proc /proc --dev /dev --tmpfs /tmp"
    )
    command = [
        *sandbox.split(),
        "--ro-bind",
        BINARY,
        "/claude",
        "--bind",
        socket,
        "/gateway",
        "--chdir",
        "/tmp",
    ]
    for folder in ("/usr", "/lib", "/lib64", "/bin"):
        command += ["--ro-bind-try", folder, folder]
    command += ["/claude", "-p", "Go.", "--model", model, "--output-format", "stream-json", "--verbose"]
    command += [
        "--max-turns",
        "8",
        "--permission-mode",
        "bypassPermissions",
        "--tools",
        "Bash,Agent,WebSearch",
    ]
    env = {
        "HOME": "/tmp",
        "PATH": "/usr/bin:/bin",
        "ANTHROPIC_UNIX_SOCKET": "/gateway",
        "ANTHROPIC_BASE_URL": "http://localhost",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_MAX_RETRIES": "2",
        key: "dummy",
    }
    pipes = {"stdin": asyncio.subprocess.DEVNULL, "stdout": asyncio.subprocess.PIPE}
    output, _ = await (await asyncio.create_subprocess_exec(*command, env=env, **pipes)).communicate()
    return [event for event in map(json.loads, output.splitlines()) if event["type"] == "result"][-1]


async def test_a_rehearsal_runs_the_script(socket):
    script = Script((ScriptedCall("Bash", {"command": "true"}),), "Answer: 4")
    async with Gateway(ScriptedModel(script), socket, prices=None, budget=None, cap_usd=3) as gateway:
        result = await claude(socket)
    assert (result["result"], gateway.traffic.turns) == ("Answer: 4", 2)
    assert "Bash" in gateway.traffic.tools and "Go." in gateway.traffic.given


@pytest.mark.parametrize("model", ["claude-opus-5-6", "claude-haiku-4-5"])
async def test_nothing_that_it_sends_to_other_models_is_refused(socket, model):
    async with rig(socket, turns(ECHO, say("Done."))) as r:
        result = await claude(socket, model=model)
    assert (result["result"], r.traffic.refused) == ("Done.", ())
    assert r.ledger.usd == pytest.approx(result["total_cost_usd"])


async def test_the_cap_ends_it(socket):
    async with rig(socket, ECHO.costing(0.4), cap_usd=1) as r:
        result = await claude(socket)
    assert (result["is_error"], r.problem, r.fake.bill_usd) == (True, "cost-cap", pytest.approx(1.2))


@pytest.mark.parametrize("faults", [[error(400)] * 3, [error(500), error(502)], [None, error(401)]])
async def test_it_recovers_behind_the_gateway_as_it_does_alone(socket, faults):
    async with rig(socket, turns(ECHO, say("Done.")), faults) as r:
        result = await claude(socket)
    assert (result["result"], r.problem, r.traffic.turns) == ("Done.", None, 2)


async def test_it_asks_without_streaming_where_every_stream_breaks_before_its_content(socket):
    async with rig(socket, faults=lambda request: request.body.get("stream") and cut(Reply())) as r:
        result = await claude(socket)
    assert (result["result"], r.problem) == ("Done.", None)


async def test_it_recovers_from_a_cut_stream_and_both_attempts_are_charged(socket):
    async with rig(socket, faults=[cut()]) as r:
        result = await claude(socket)
    assert (result["result"], r.problem, r.traffic.turns, r.traffic.requests) == ("Done.", None, 1, 2)
    assert r.ledger.usd > r.fake.bill_usd


async def test_a_refusal_is_a_stop_reason_and_no_problem(socket):
    async with rig(socket, refusal()) as r:
        result = await claude(socket)
    assert (result["stop_reason"], r.traffic.stop_reason, r.problem) == ("refusal", "refusal", None)


@pytest.mark.parametrize(
    ("afterwards", "problem", "made"),
    [
        ([say("<summary>So far.</summary>"), say("Done.")], None, 3),
        ([ECHO], "context", 2),
        ([error(500, headers={"x-should-retry": "false"})] * 9, "outage", 2),
    ],
)
async def test_a_summary_is_no_turn_and_no_recovery_from_a_full_context(socket, afterwards, problem, made):
    async with rig(socket, ECHO, [ECHO, ECHO, TOO_LONG, *afterwards]) as r:
        result = await claude(socket)
    assert (r.problem, r.traffic.turns, result["is_error"]) == (problem, made, problem is not None)


async def test_an_answer_that_runs_into_the_end_of_the_window_is_a_full_context(socket):
    async with rig(socket, Reply(say("And").content, "model_context_window_exceeded")) as r:
        result = await claude(socket)
    assert (result["is_error"], r.problem) == (True, "context")


async def test_with_a_token_it_asks_for_hour_cache_writes_and_never_sees_the_token(socket):
    replies = turns(call("Bash", command="env").using(cache_write_1h=10_000), say("Done."))
    async with rig(socket, replies, oauth=True) as r:
        result = await claude(socket, key="CLAUDE_CODE_OAUTH_TOKEN")
    first, second = r.fake.requests
    assert first.body["system"][-1]["cache_control"]["ttl"] == "1h"
    assert "HOME=" in second.text and KEY not in second.text
    assert result["total_cost_usd"] == pytest.approx(r.ledger.usd) == r.fake.bill_usd


async def test_a_subagent_is_charged_and_takes_no_turn(socket):
    def reply(request):
        if "Count the files." in json.dumps(request.body["messages"][0]):
            return turns(ECHO, say("Three."))(request)
        return turns(call("Agent", description="Count", prompt="Count the files."), say("Done."))(request)

    async with rig(socket, reply) as r:
        result = await claude(socket)
    assert r.traffic.requests - r.traffic.turns == 2
    assert result["total_cost_usd"] == pytest.approx(r.ledger.usd) == r.fake.bill_usd


async def test_a_web_search_is_refused_and_the_session_goes_on(socket):
    async with rig(socket, turns(call("WebSearch", query="the answer"), say("Done."))) as r:
        result = await claude(socket)
    assert (result["result"], r.problem, len(r.fake.requests)) == ("Done.", None, 2)
    assert "web_search" in r.traffic.refused[0]

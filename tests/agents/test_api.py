"""The api agent, in bubblewrap, against a loopback API."""

import asyncio
import json
import subprocess
import sys
from dataclasses import dataclass

import pytest

from harness.agents.log import parse_log
from harness.campaign.plan import Arm, Cutoff
from harness.runner.options import Options
from tests.gateway.rig import Ledger
from tests.support.cluster import example_with
from tests.support.contexts import open_context
from tests.support.fake_api import FakeApi, Reply, call, error, refusal, say, turns
from tests.support.project import small_project

pytestmark = pytest.mark.slow
SERVER = """#!/usr/bin/env python
import json, os, sys
tool = lambda name: [{"name": name, "inputSchema": {"type": "object"}}]
pages = {None: {"tools": tool("echo.it"), "nextCursor": "2"}, "2": {"tools": tool("fail")}}
for line in sys.stdin:
    asked = json.loads(line)
    method, params = asked.get("method"), asked.get("params") or {}
    if method == "initialize":
        result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
        result |= {"serverInfo": {"name": "own", "version": "1"}, "instructions": "Ask before you guess."}
    elif method == "tools/list":
        result = pages[params.get("cursor")]
    elif method == "tools/call":
        ping = {"jsonrpc": "2.0", "id": asked["id"], "method": "ping"}
        print("noise", json.dumps(ping), sep="\\n", flush=True)
        assert json.loads(next(sys.stdin))["result"] == {}
        text = f"{params['arguments']} {sys.argv[1]} {os.environ['PLACE']}"
        result = {"content": [{"type": "text", "text": text}], "isError": params["name"] == "fail"}
    else:
        continue
    print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": result}), flush=True)
"""
DEFINITION = {
    "command": "./server.py",
    "args": ["${UNSET:-a $b}; c"],
    "env": {"PLACE": "${CLAUDE_PROJECT_DIR}/x"},
}
SERVED = {"server.py": SERVER, ".mcp.json": json.dumps({"mcpServers": {"own": DEFINITION}})}


@dataclass
class Done:
    output: object
    requests: list

    @property
    def transcript(self):
        return parse_log(self.output.log)

    @property
    def results(self):
        return [(made.failed, made.result) for made in self.transcript.calls]

    @property
    def ending(self):
        return self.output.attempt.ending and self.output.attempt.ending.reason


@pytest.fixture
def session(tmp_path, monkeypatch):
    async def one(*replies, files=None, freeze=None, faults=(), **tier):
        campaign = small_project(tmp_path).write(files or {}).commit().campaign
        with FakeApi(turns(*replies), faults=list(faults)) as api:
            for name, value in api.env.items():
                monkeypatch.setenv(name, value)
            async with open_context(
                campaign, Options(live=True, ceiling_usd=100, agent="api"), print
            ) as context:
                arm, probe = Arm(name="1", layers=("docs",), freeze=freeze), campaign.probes["PROBE-p1"]
                job = context.job(
                    arm, probe, "The task.", campaign.config.tiers["small"].replace(**tier), None
                )
                return Done(await context.executor.run_session(job, Ledger()), api.requests)

    return one


def bash(command, **more):
    return call("bash", command=command, **more)


async def test_a_session_works_in_the_sandbox_and_is_metered(session, tmp_path):
    done = await session(
        bash("pwd; echo new > made.txt; cd docs; exit 3")
        + bash(f"pwd; ls {tmp_path} 2>&-; env | grep -c ANTH"),
        bash("if then"),
        bash("cat"),
        say("All done."),
    )
    assert done.results[:2] == [(True, "Exit code 3\n/work\n"), (True, "Exit code 1\n/work\n0\n")]
    assert "syntax error" in done.results[2][1] and done.results[3] == (False, "(no output)")
    assert done.output.change["made.txt"].data == b"new\n"
    attempt = done.output.attempt
    assert (done.ending, attempt.delivered, attempt.turns, attempt.use.tool_calls) == (None, True, 4, 4)
    assert attempt.cost_usd > 0 and done.transcript.message == "All done."
    assert done.requests[-1].tool_results == [text for _, text in done.results]


async def test_requests_are_cached_and_carry_nothing_of_the_hosts_settings(session, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "anthropic-beta: from-the-host")
    monkeypatch.setenv("ANTHROPIC_PROFILE", "missing")
    first, second = (await session(say("") + bash("true"), say("Done."))).requests
    assert "anthropic-beta" not in first.headers
    assert second.body["cache_control"] == second.body["system"][-1]["cache_control"] == {"type": "ephemeral"}
    assert first.body == second.body | {"messages": second.body["messages"][:1]}
    assert [block["type"] for block in second.body["messages"][1]["content"]] == ["tool_use"]


async def test_commands_are_limited_in_time_and_output_and_the_session_goes_on(session):
    done = await session(
        bash("sleep 600 & echo $! > /tmp/job"),
        bash("kill -0 $(cat /tmp/job) && seq 100000"),
        bash("echo before; sleep 600", timeout=1),
        bash("kill -9 $$"),
        bash("echo \0") + call("bash") + call("Glob", pattern="*"),
        bash("printf 'caf\\xe9'"),
        say("Done."),
    )
    _, (failed, long), late, killed, *bad, last = done.results
    assert not failed and long.startswith("1\n2\n") and long.endswith("100000\n") and len(long) < 31_000
    assert late[0] and late[1].startswith("before\n") and "after 1 seconds" in late[1]
    assert "[558895 bytes left out]" in long and "shell ended" in killed[1]
    assert [failed for failed, _ in bad] == [True] * 3
    assert (last, done.ending) == ((False, "caf\ufffd"), None)


async def test_the_editor_changes_only_what_it_is_asked_to(session):
    done = await session(
        call("Read", file_path="dos.txt", offset=2, limit=1),
        call("Edit", file_path="/work/dos.txt", old_string="one\ntwo", new_string="1\n2"),
        call("Edit", file_path="docs/guide.md", old_string="u", new_string="x"),
        call("Write", file_path="-new/$(a b).txt", content="é"),
        call("Read", file_path="absent") + call("Read", file_path="/dev/zero"),
        say("Done."),
        files={"dos.txt": b"one\r\ntwo\r\ncaf\xe9\r\n"},
    )
    assert done.results[0][1] == "2\ttwo\n[The file has 3 lines. Go on with offset 3.]"
    assert [failed for failed, _ in done.results] == [False, False, True, False, True, True]
    changed = {path: file.data for path, file in done.output.change.items()}
    assert changed == {"dos.txt": b"1\r\n2\r\ncaf\xe9\r\n", "-new/$(a b).txt": "é".encode()}


async def test_memory_is_given_with_its_imports_and_background_skills_are_named_as_missing(session):
    files = {
        "CLAUDE.md": "Be brief. See @docs/guide.md. Not `a @README.md`.",
        ".claude/skills/own/SKILL.md": "---\ndescription: Mine.\n---\n",
    }
    done = await session(say("Done."), files=files)
    given = done.requests[0].text
    assert "Be brief." in given and "Output goes under out/." in given and "# A project" not in given
    assert done.output.attempt.delivered
    assert json.loads(done.output.log.splitlines()[0])["not_delivered"] == {"hooks": [], "skills": ["own"]}


async def test_mcp_tools_work_until_they_are_frozen(session):
    echo = call("mcp__own__echo_it", n=1)
    done = await session(
        echo, call("mcp__own__fail"), echo, say("Done."), files=SERVED, freeze=Cutoff(what="mcp", at_turn=3)
    )
    assert done.results == [
        (False, "{'n': 1} a $b; c /work/x"),
        (True, "{} a $b; c /work/x"),
        (True, "No such tool: mcp__own__echo_it."),
    ]
    assert ["mcp__own__fail" in request.tools for request in done.requests] == [True, True, False, False]
    assert "Ask before you guess." in done.requests[0].text


async def test_nothing_is_bought_when_a_server_does_not_start(session):
    done = await session(say("Done."), files=SERVED | {"server.py": "#!/bin/false\n"})
    assert (done.ending, done.requests) == ("not-delivered", [])


@pytest.mark.parametrize(
    ("reply", "ending", "requests"),
    [
        (bash("true"), "turn-cap", 3),
        (bash("true").costing(0.15), "cost-cap", 2),
        (bash("yes"), "output-limit", 1),
        (refusal(), "refusal", 1),
        (error(400, message="prompt is too long: 2000000 tokens"), "context-full", 1),
        (error(500, headers={"x-should-retry": "false"}), "api-outage", 1),
        (Reply(stop_reason="max_tokens"), "output-limit", 1),
    ],
)
async def test_each_way_of_ending_gets_its_reason(session, reply, ending, requests):
    done = await session(*[reply] * 4, max_turns=3, session_cap_usd=0.25)
    assert (done.ending, len(done.requests)) == (ending, requests)
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_a_passing_server_error_is_retried(session):
    done = await session(say("Done."), faults=[error(500)])
    assert (done.ending, done.transcript.message) == (None, "Done.")


@pytest.mark.parametrize(("scenario", "what"), [(2, "skills"), (3, "hooks")])
def test_a_layer_of_hooks_or_skills_is_refused_before_anything_runs(tmp_path, scenario, what):
    said = small_project(tmp_path).run("run", "--scenario", scenario, "--agent", "api", "--dry-run", code=2)
    assert f"brings {what}" in said.stderr


def test_planning_does_not_import_the_sdk():
    code = "import sys, harness.agents.registry; sys.exit('anthropic' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_example_rehearses_with_documents_engine_and_server(tmp_path):
    project = example_with(tmp_path, "ungoverned_control")
    printed = project.json("run", "--scenario", 5, "--agent", "api", "--repetitions", 1, "--plant", "5=+0.5")
    assert [s["outcome"] for s in printed["sessions"] if s["arm"] == "5"] == ["pass"]
    with project.store() as store:
        (treated,) = (r for r in store.records(store.run(printed["run"])) if r.session.arm == "5")
    assert all(treated.attempt.use.layers[name] for name in ("docs", "engine", "mcp"))

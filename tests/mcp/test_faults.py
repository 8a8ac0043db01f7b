"""Whose fault it is when a call fails. Ours is an error, and the server's is the arm's outcome."""

import errno
import json

import httpx2
import pytest

from harness.campaign.plan import Cutoff
from harness.gateway.server import Gateway
from harness.mcp import local, redaction
from harness.mcp.http_client import LONGEST_WAIT_SECONDS
from harness.sandbox.protocol import SandboxDied
from tests.mcp.rig import entry_for, play, server_project, tool
from tests.mcp.scripted_server import Server
from tests.support.fake_api import call

pytestmark = pytest.mark.slow
ECHO = tool("echo")


def limit(seconds):
    return tool("refuse", status=429, headers={"Retry-After": str(seconds)})


def error_of(done):
    assert done.attempt.ending.outcome == "error"
    return done.attempt.ending.evidence


async def test_the_wait_for_a_rate_limit_is_not_on_the_sessions_clock(tmp_path, monkeypatch):
    paused, pauses = Gateway.paused, []
    monkeypatch.setattr(Gateway, "paused", lambda self: pauses.append(self) or paused(self))
    done = await play(tmp_path, "http", limit(0.1), ECHO)
    assert len(pauses) == 1 and pauses[0].waited_seconds >= pauses[0].paused_seconds > 0
    assert (done.attempt.ending, done.results[-1]) == (None, "echo got {}")


async def test_a_rate_limit_that_lasts_too_long_is_an_error_and_ends_the_session(tmp_path):
    done = await play(tmp_path, "http", limit(LONGEST_WAIT_SECONDS + 1), *[ECHO] * 30)
    assert "rate limit would last" in error_of(done)
    assert len(done.requests) < 30


async def test_a_call_that_times_out_under_a_rate_limit_is_an_error(tmp_path):
    server = Server()
    done = await play(tmp_path, "http", limit(60), ECHO, server=server, entry={"timeout": 1000})
    assert "timed out after waiting" in error_of(done)
    assert server.calls == ["refuse"]


@pytest.mark.parametrize("transport", ["stdio", "http", "sse"])
async def test_a_bug_in_the_bridge_is_an_error(tmp_path, monkeypatch, transport):
    hidden = redaction.MessageRedactor.hidden

    def faulty(self, message):
        if "echo got" in str(message):
            raise ValueError("a bug")
        return hidden(self, message)

    monkeypatch.setattr(redaction.MessageRedactor, "hidden", faulty)
    assert "bridge to the MCP server db failed: ValueError: a bug" in error_of(
        await play(tmp_path, transport, ECHO)
    )


async def test_a_machine_out_of_sockets_is_an_error(tmp_path, monkeypatch):
    handle = httpx2.AsyncHTTPTransport.handle_async_request

    async def exhausted(self, request):
        if b"tools/call" in request.content:
            raise httpx2.ConnectError("no socket") from OSError(errno.EMFILE, "Too many open files")
        return await handle(self, request)

    monkeypatch.setattr(httpx2.AsyncHTTPTransport, "handle_async_request", exhausted)
    assert "this machine cannot reach it" in error_of(await play(tmp_path, "http", ECHO))


async def test_a_sandbox_that_does_not_open_for_the_server_is_an_error(tmp_path, monkeypatch):
    def no_sandbox(*_, **__):
        raise SandboxDied("no namespace")

    monkeypatch.setattr(local, "Contents", no_sandbox)
    done = await play(tmp_path, "stdio", ECHO)
    assert "no namespace" in error_of(done) and not done.requests


async def test_a_relay_that_dies_in_a_call_is_an_error(tmp_path):
    relay = "command grep -la 'mcp_rela[y]' /proc/[0-9]*/cmdline | cut -d/ -f3"
    kill = call("Bash", command=f"(sleep 1; kill -9 $({relay})) >/dev/null 2>&1 &")
    assert "broke during a call" in error_of(await play(tmp_path, "http", kill, tool("stall"), timeout_s=20))


async def test_a_server_that_never_answers_times_the_session_out(tmp_path):
    done = await play(tmp_path, "http", tool("stall"), timeout_s=4)
    assert done.attempt.ending.reason == "time-out"


async def test_a_server_that_forgets_every_session_fails_each_call_once(tmp_path):
    server = Server()
    done = await play(tmp_path, "http", tool("refuse", status=404, times=2), ECHO, ECHO, server=server)
    assert done.failures == [False, True, False]
    assert done.attempt.ending is None and server.calls == ["refuse", "echo"]


async def test_nothing_is_bought_when_a_server_fails_to_list_its_tools(tmp_path):
    done = await play(tmp_path, "http", ECHO, server=Server(broken=("tools/list",)))
    assert "did not list its tools" in error_of(done) and not done.requests


@pytest.mark.parametrize("agent", ["claude-code", "api"])
async def test_a_freeze_covers_resources(tmp_path, agent):
    read = call("ReadMcpResourceTool", server="db", uri="postgres://db/schema")
    options = {"agent": agent, "tools": "default", "freeze": Cutoff(what="mcp", at_turn=2)}
    done = await play(tmp_path, "stdio", read, read, server=Server(("resources",)), **options)
    assert done.failures == [False, True] and "CREATE TABLE orders" in done.results[0]


@pytest.mark.parametrize(("kind", "code"), [("resources", 0), ("logging", 1)])
def test_check_accepts_a_server_without_tools_unless_it_has_nothing(tmp_path, kind, code):
    project = server_project(tmp_path, entry_for("stdio", "", Server((kind,))), "default")
    said = project.run("check", "--json", code=code).stdout
    assert code == 0 or "no tool of the MCP server db" in json.dumps(json.loads(said))

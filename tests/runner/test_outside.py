"""Outside servers, with the real Claude Code, against servers on loopback."""

import gzip
import json
import socket
import sqlite3
import threading
import zlib
from contextlib import closing, contextmanager

import pytest
import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from starlette.responses import Response

from harness.campaign.plan import Arm
from harness.common.errors import Refused
from harness.gateway.scripted import Script, ScriptedCall
from harness.runner.options import Options
from tests.support.contexts import open_context
from tests.support.project import small_project

pytestmark = pytest.mark.slow
TOKEN = "made-up-token-for-a-test"
# Says what it can see. Its other tool ends it.
SERVER = """
import json, os, socket, sys
for line in sys.stdin:
    asked = json.loads(line)
    method, params = asked.get("method"), asked.get("params", {})
    if method == "initialize":
        result = {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}},
                  "serverInfo": {"name": "tracker", "version": "1"}}
    elif method == "tools/list":
        result = {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in ("look", "quit")]}
    elif method == "tools/call" and params["name"] == "quit":
        sys.exit("cannot go on with " + os.environ["API_TOKEN"])
    elif method == "tools/call":
        socket.create_connection(("127.0.0.1", int(os.environ["PORT"]))).close()
        seen = {"env": dict(os.environ), "argv": sys.argv, "length": len(os.environ["API_TOKEN"]),
                "files": [os.path.join(at, name) for at, _, names in os.walk(".") for name in names]}
        result = {"content": [{"type": "text", "text": json.dumps(seen)}]}
    elif "id" in asked:
        error = {"code": -32601, "message": "Method not found"}
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "error": error}), flush=True)
        continue
    else:
        continue
    print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": result}), flush=True)
"""
SHOW_SET_UP = ScriptedCall("Bash", {"command": "env; cat .mcp.json /opt/probe/given/mcp.json; git log -p"})


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        yield listening


def tracker_project(root, definition, **layer):
    project = small_project(root).write(
        {".mcp.json": json.dumps({"mcpServers": {"tracker": definition}}), "tools/tracker.py": SERVER}
    )
    return project.configure(
        agent={"tools": ["Bash", "Skill"]},
        layers={"tracker": {"servers": ["tracker"], "paths": ["tools"], "outside": True, **layer}},
    )


def stdio(port=0, token="${TRACKER_TOKEN}"):
    env = {"API_TOKEN": token, "PORT": str(port), "REGION": "${TRACKER_REGION:-north}"}
    return {"command": "python", "args": ["${CLAUDE_PROJECT_DIR}/tools/tracker.py"], "env": env}


async def output(project, *calls):
    campaign = project.campaign
    async with open_context(campaign, Options(), print) as context:
        arm, probe = Arm(name="on", layers=("tracker",)), campaign.probes["PROBE-p1"]
        job = context.job(arm, probe, "Look.", campaign.tier(None)[1], Script(calls, "Done."))
        return await context.executor.run_session(job, None)


def first_result(done):
    events = (json.loads(line) for line in done.log.splitlines())
    content = next(event for event in events if event["type"] == "user")["message"]["content"][0]["content"]
    return content if isinstance(content, str) else content[0]["text"]


async def test_a_stdio_server_has_the_network_its_variables_and_its_files_alone(
    tmp_path, monkeypatch, listener
):
    for name, value in {"TRACKER_TOKEN": TOKEN, "TEAM": "blue", "UNNAMED": "private"}.items():
        monkeypatch.setenv(name, value)
    project = tracker_project(tmp_path, stdio(listener.getsockname()[1]), variables=["TEAM"])
    done = await output(project, ScriptedCall("mcp__tracker__look", {}), SHOW_SET_UP)
    seen = json.loads(first_result(done))
    assert done.attempt.delivered and done.attempt.ending is None
    assert seen["files"] == ["./tools/tracker.py"]
    assert (seen["env"]["TEAM"], seen["env"]["REGION"], seen["length"]) == ("blue", "north", len(TOKEN))
    assert "UNNAMED" not in seen["env"]
    assert seen["env"]["API_TOKEN"] == "[hidden]"
    assert TOKEN.encode() not in done.log


async def test_a_server_that_dies_part_way_is_that_arms_outcome(tmp_path):
    done = await output(tracker_project(tmp_path, stdio(token=TOKEN)), ScriptedCall("mcp__tracker__quit", {}))
    assert done.attempt.ending is None
    assert "tracker was lost: it exited with 1: cannot go on with [hidden]" in done.attempt.layer_faults[0]


async def test_a_command_that_the_sandbox_lacks_is_named(tmp_path):
    done = await output(tracker_project(tmp_path, {"command": "no-such-launcher"}))
    assert done.attempt.ending.reason == "not-delivered"
    assert "no-such-launcher: not found" in done.attempt.ending.evidence
    assert done.attempt.turns == 0


async def test_a_missing_variable_is_refused_by_name(tmp_path):
    with pytest.raises(Refused, match="tracker needs TRACKER_TOKEN, which is not set"):
        await output(tracker_project(tmp_path, stdio()))


def replaying(first, receive):
    waiting = [first]

    async def again():
        return waiting.pop() if waiting else await receive()

    return again


@contextmanager
def remote(listener, transport, refused=None):
    server = MCPServer("tracker", log_level="CRITICAL")

    @server.tool()
    def look(context: Context) -> str:
        return f"You sent {context.request_context.request.headers['authorization']}."

    app = server.sse_app() if transport == "sse" else server.streamable_http_app()

    async def guarded(scope, receive, send):
        if scope["type"] == "http" and (b"authorization", f"Bearer {TOKEN}".encode()) not in scope["headers"]:
            return await Response(status_code=401)(scope, receive, send)
        if scope["type"] == "http" and refused:
            body = await receive()
            if refused[0] in body.get("body", b""):
                return await Response(status_code=refused[1])(scope, receive, send)
            return await app(scope, replaying(body, receive), send)
        return await app(scope, receive, send)

    web = uvicorn.Server(uvicorn.Config(guarded, log_level="critical", timeout_graceful_shutdown=1))
    thread = threading.Thread(target=web.run, args=([listener],))
    thread.start()
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/{'sse' if transport == 'sse' else 'mcp'}"
    finally:
        web.should_exit = True
        thread.join()


# A server that refuses `server/discover` is spoken to in the older protocol, which has sessions.
@pytest.mark.parametrize(
    ("transport", "refused"), [("http", None), ("http", (b"server/discover", 400)), ("sse", None)]
)
async def test_a_remote_server_gets_its_token_and_the_agent_does_not(tmp_path, listener, transport, refused):
    with remote(listener, transport, refused) as url:
        definition = {"type": transport, "url": url, "headers": {"Authorization": f"Bearer {TOKEN}"}}
        done = await output(
            tracker_project(tmp_path, definition), ScriptedCall("mcp__tracker__look", {}), SHOW_SET_UP
        )
    assert done.attempt.ending is None
    assert "You sent Bearer [hidden]." in first_result(done)
    assert TOKEN.encode() not in done.log


async def test_a_remote_server_that_goes_down_part_way_is_that_arms_outcome(tmp_path, listener):
    with remote(listener, "http", refused=(b"tools/call", 503)) as url:
        definition = {"type": "http", "url": url, "headers": {"Authorization": f"Bearer {TOKEN}"}}
        done = await output(tracker_project(tmp_path, definition), ScriptedCall("mcp__tracker__look", {}))
    assert done.attempt.ending is None
    assert "was lost: it answered HTTP 503" in done.attempt.layer_faults[0]


async def test_a_remote_server_that_rejects_the_token_is_not_delivered(tmp_path, listener):
    with remote(listener, "http") as url:
        done = await output(tracker_project(tmp_path, {"type": "http", "url": url}))
    assert done.attempt.ending.reason == "not-delivered"
    assert "HTTP 401" in done.attempt.ending.evidence


async def test_a_remote_server_out_of_reach_is_not_delivered(tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/mcp?key={TOKEN}"
        done = await output(tracker_project(tmp_path, {"type": "http", "url": url}))
    assert done.attempt.ending.reason == "not-delivered"
    assert "ConnectError" in done.attempt.ending.evidence


def everything_in(store):
    files = {path: path.read_bytes() for path in store.rglob("*") if path.is_file()}
    database = next(path for path, data in files.items() if data.startswith(b"SQLite format"))
    with closing(sqlite3.connect(database)) as db:
        blobs = [zlib.decompress(data) for (data,) in db.execute("SELECT data FROM blobs")]
    logs = [gzip.decompress(data) for path, data in files.items() if path.suffix == ".gz"]
    return b"".join([*files.values(), *blobs, *logs])


def test_a_token_written_in_mcp_json_stays_out_of_the_store(tmp_path, listener):
    definition = stdio(listener.getsockname()[1], TOKEN)
    project = tracker_project(tmp_path, definition, sample={"tool": "look"}).commit()
    done = project.run("run", "--layer", "tracker", "--json")
    assert {session["outcome"] for session in json.loads(done.stdout)["sessions"]} <= {"pass", "fail"}
    stored = everything_in(tmp_path / ".headwater/runs")
    assert b"[hidden]" in stored
    assert TOKEN.encode() not in stored + (done.stdout + done.stderr).encode()

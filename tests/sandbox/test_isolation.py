"""Conformance: what a sandbox can see and reach."""

import asyncio
import json
import random
import sys
from pathlib import Path

import pytest
from aiohttp import web

import harness
from harness.agents.claude_code import BINARY
from harness.sandbox.command import run
from harness.sandbox.protocol import CHANNEL, GIVEN, TOOLCHAIN

pytestmark = pytest.mark.slow
ECHO_CLIENTS = f"""
import concurrent.futures, os, socket
def talk(size):
    data = os.urandom(size)
    with socket.socket(socket.AF_UNIX) as s:
        s.connect("{CHANNEL}")
        s.sendall(data)
        s.shutdown(socket.SHUT_WR)
        return s.makefile("rb").read() == data[::-1]
print(sum(concurrent.futures.ThreadPoolExecutor(8).map(talk, [0, 1, 70_000, 2_000_000] * 4)))
"""


async def test_a_command_has_no_privilege_and_nothing_of_the_host(opened, sh, monkeypatch, tmp_path, scratch):
    monkeypatch.setenv("HOST_SECRET", "x")
    async with opened(given={"a": b"x"}) as sandbox:
        status = dict(line.split(":\t") for line in (await sh(sandbox, "cat /proc/self/status")).splitlines())
        assert status["Uid"].split() == ["1000"] * 4
        assert (int(status["CapEff"], 16), int(status["CapBnd"], 16), status["NoNewPrivs"]) == (0, 0, "1")
        names = {line.partition("=")[0] for line in (await sh(sandbox, "env")).splitlines()}
        assert names - {"PWD", "SHLVL", "_"} == {"PATH", "HOME", "LANG"}
        assert await sh(sandbox, "ls -A ~; ls -A /tmp; ls -A /work; command -v claude || true") == ""
        for path in (tmp_path, scratch, harness.__file__, Path(sys.prefix, "pyvenv.cfg"), "/etc/shadow"):
            assert (await run(sandbox, ["test", "-r", str(path)], timeout=60)).code == 1, path
        for path in ("/x", "/usr/x", "/etc/x", f"{TOOLCHAIN}/x", f"{GIVEN}/x", f"{GIVEN}/a", BINARY.path):
            assert (await run(sandbox, ["touch", path], timeout=60)).code == 1, path
        assert (await run(sandbox, ["python", "-c", "import pip"], timeout=60)).code == 1


async def test_only_a_helper_has_the_network(opened):
    async with await asyncio.start_server(lambda _, writer: writer.close(), "127.0.0.1", 0) as server:
        call = ["python", "-c", f"import socket; socket.create_connection({server.sockets[0].getsockname()})"]
        async with opened() as sandbox:
            assert b"ConnectionRefusedError" in (await run(sandbox, call, timeout=60)).stderr
        async with opened(network=True) as sandbox:
            assert (await run(sandbox, call, timeout=60)).code == 0
            trusted = "import ssl; assert ssl.create_default_context().get_ca_certs()"
            assert (await run(sandbox, ["python", "-c", trusted], timeout=60)).code == 0


async def test_the_channel_carries_many_connections_at_once(opened, scratch):
    async def reverse(reader, writer):
        writer.write((await reader.read())[::-1])
        await writer.drain()
        writer.close()

    path = scratch / "channel"
    async with await asyncio.start_unix_server(reverse, path), opened(channel=path) as sandbox:
        done = await run(sandbox, ["python", "-c", ECHO_CLIENTS], timeout=120)
    assert done.stdout == b"16\n", done


async def test_the_host_sees_a_client_of_the_channel_go(opened, scratch):
    gone = asyncio.Event()

    async def flood(_, writer):
        try:
            while True:
                writer.write(bytes(1 << 16))
                await writer.drain()
        except ConnectionError:
            gone.set()

    client = f"import socket; s = socket.socket(socket.AF_UNIX); s.connect('{CHANNEL}'); s.recv(1)"
    path = scratch / "channel"
    async with await asyncio.start_unix_server(flood, path), opened(channel=path) as sandbox:
        assert (await run(sandbox, ["python", "-c", client], timeout=60)).code == 0
        assert await asyncio.wait_for(gone.wait(), 60)


async def test_variables_stay_out_of_the_hosts_process_list(opened):
    secret = f"token-{random.Random(2).random()}"
    async with opened() as sandbox:
        process = await sandbox.start(["sh", "-c", "echo $TOKEN; sleep 600"], env={"TOKEN": secret})
        assert await process.stdout.readline() == f"{secret}\n".encode()
        listing = await asyncio.create_subprocess_shell("cat /proc/[0-9]*/cmdline", stdout=-1, stderr=-3)
        commands, _ = await listing.communicate()
    assert b"echo $TOKEN" in commands
    assert secret.encode() not in commands


async def _one_command_then_done(request):
    asked = json.dumps((await request.json())["messages"])
    command = json.dumps({"command": "echo warned >/dev/stderr && echo made >made.txt"})
    if "tool_result" in asked:
        block, delta, stop = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done"}, "end_turn"
    else:
        block = {"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {}}
        delta, stop = {"type": "input_json_delta", "partial_json": command}, "tool_use"
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{stop}", "role": "assistant", "model": "m", "content": [], "usage": usage}
    events = [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
        {"type": "message_stop"},
    ]
    text = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return web.Response(text=text, content_type="text/event-stream")


async def test_the_pinned_claude_code_works_through_the_channel(opened, scratch, sh):
    app = web.Application()
    app.router.add_post("/v1/messages", _one_command_then_done)
    server = web.AppRunner(app)
    await server.setup()
    await web.UnixSite(server, scratch / "model").start()
    env = {"ANTHROPIC_UNIX_SOCKET": CHANNEL, "ANTHROPIC_BASE_URL": "http://localhost"}
    env |= {"ANTHROPIC_API_KEY": "made-up", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    argv = [BINARY.path, "-p", "go", "--permission-mode", "bypassPermissions", "--tools", "Bash"]
    try:
        async with opened(channel=scratch / "model") as sandbox:
            assert await sh(sandbox, f"{BINARY.path} --version") == f"{BINARY.version} (Claude Code)\n"
            agent = await sandbox.start(argv, env=env, private=True)
            assert (await agent.stdout.read(), await agent.wait()) == (b"Done\n", 0)
            assert await sh(sandbox, "cat made.txt") == "made\n"
    finally:
        await server.cleanup()

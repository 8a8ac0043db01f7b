"""An engine that is not this machine: on another network, behind ssh, or on a line that goes dead."""

import asyncio
import os
import secrets
import shutil
import socket
import sys

import pytest

from harness.common.errors import Refused
from harness.mcp.definition import ServerDefinition
from harness.mcp.link import ServerDown
from harness.mcp.local import open_local
from harness.sandbox.command import run
from harness.sandbox.container.network import listening_ports
from harness.sandbox.mounts import require_runnable
from harness.sandbox.protocol import Contents, SandboxDied, Toolchain
from tests.support.docker_image import needs_docker
from tests.support.project import Repository

pytestmark = pytest.mark.slow
ASK = """
import os, socket, sys
with socket.create_connection(("localhost", int(sys.argv[1]))) as s:
    s.sendall(data := os.urandom(1_000_000))
    s.shutdown(socket.SHUT_WR)
    assert s.makefile("rb").read() == data[::-1]
"""
NETSTAT = """#!/bin/sh
cat <<END
Active Internet connections (including servers)
Proto Recv-Q Send-Q  Local Address          Foreign Address        (state)
tcp4       0      0  10.0.0.7.50123         10.0.0.9.443           ESTABLISHED
tcp4       0      0  127.0.0.1.5432         *.*                    LISTEN
tcp6       0      0  ::1.6379               *.*                    LISTEN
tcp46      0      0  *.8080                 *.*                    LISTEN
END
"""


@pytest.fixture
def kind():
    return "docker"


@pytest.fixture
def programs(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return Repository(tmp_path)


@pytest.fixture
async def far_ports(monkeypatch):
    """Three ports that listen here, on a network that the engine does not share."""
    monkeypatch.setattr("harness.sandbox.container.network.own_network", lambda: ["another", "machine"])

    async def reverse(reader, writer):
        writer.write((await reader.read())[::-1])
        await writer.drain()
        writer.close()

    servers = [await asyncio.start_server(reverse, "127.0.0.1", 0) for _ in range(3)]
    yield [server.sockets[0].getsockname()[1] for server in servers]
    for server in servers:
        server.close()


def ask(port):
    return ["python", "-c", ASK, str(port)]


@needs_docker
async def test_a_helper_reaches_the_ports_that_it_names_and_a_session_reaches_none(backend_for, far_ports):
    named, other, _ = far_ports
    with socket.socket() as idle:
        idle.bind(("127.0.0.1", 0))
        free = idle.getsockname()[1]
        async with backend_for() as backend:
            async with backend.open(Contents(network=True, ports=frozenset({named, free}))) as helper:
                asked = await asyncio.gather(*(run(helper, ask(named), timeout=60) for _ in range(3)))
                assert [(done.code, done.stderr) for done in asked] == [(0, b"")] * 3
                assert b"create_connection" in (await run(helper, ask(other), timeout=60)).stderr
                listen = f"import socket; socket.create_server(('127.0.0.1', {free}))"
                assert (await run(helper, ["python", "-c", listen], timeout=60)).code == 0
            async with backend.open(Contents()) as session:
                assert b"create_connection" in (await run(session, ask(named), timeout=60)).stderr


@needs_docker
async def test_setup_reaches_the_ports_of_its_text_and_its_variables(backend_for, far_ports, monkeypatch):
    named, other, index = far_ports
    monkeypatch.setenv("GOPROXY", f"http://127.0.0.1:{index}/go")
    # It fails in the end, so that no image is left.
    setup = f"""ask() {{ python -c '{ASK}' "${{1#*:}}"; }}
        ask localhost:{named}; ask {index}; ask {other} || exit 7 # {secrets.token_hex(4)}"""
    with pytest.raises(Refused, match="exit code 7"):
        async with backend_for(Toolchain(setup=setup)):
            pass


@needs_docker
async def test_an_outside_server_reaches_the_ports_of_its_entry_and_its_variables(backend_for, far_ports):
    named, other, given = far_ports
    script = f"""ask() {{ python -c '{ASK}' "${{1#*:}}" 2>/dev/null; }}
        ask "$0" && ask "$DB_PORT" && ! ask {other} && exit 7"""
    server = ServerDefinition(command="sh", args=("-c", script, f"localhost:{named}"))

    class Silent:
        async def messages(self):
            yield await asyncio.Future()

    async with backend_for() as backend, open_local(server, {"DB_PORT": str(given)}, {}, backend) as serve:
        with pytest.raises(ServerDown, match="exited with 7"):
            await serve(Silent())


def test_listening_ports_are_found_on_linux_and_macos(programs, monkeypatch):
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()) as user,
    ):
        assert {server.getsockname()[1], user.getsockname()[1]} & listening_ports() == {
            server.getsockname()[1]
        }
    programs.write({"netstat": NETSTAT})
    monkeypatch.setattr("sys.platform", "darwin")
    assert listening_ports() == {5432, 6379, 8080}


@needs_docker
async def test_a_quiet_command_lives_and_a_dead_line_ends_every_wait(backend_for, front, monkeypatch):
    for name, value in front.env.items():
        monkeypatch.setenv(name, value)
    async with backend_for() as backend, backend.open(Contents()) as sandbox:
        monkeypatch.setattr("harness.sandbox.container.sandbox.CALL_SECONDS", 2)
        assert (await run(sandbox, ["sleep", "3.2"], timeout=60)).code == 0
        process = await sandbox.start(["cat"], stdin=True)
        front.is_silent = True
        try:
            await asyncio.gather(process.send(b"x"), process.stdout.read(), process.kill(), sandbox.stop())
        finally:
            front.is_silent = False
        with pytest.raises(SandboxDied, match="has not answered"):
            await process.wait()
        with pytest.raises(SandboxDied, match="has not answered"):
            sandbox.files(lambda _: False)


@needs_docker
@pytest.mark.skipif(not shutil.which("docker"), reason="the far end of ssh runs the docker command")
async def test_a_sandbox_works_through_ssh_and_leaves_none_running(backend_for, programs, monkeypatch, sh):
    far_end = f"DOCKER_HOST={os.environ['DOCKER_HOST']} exec $command"
    programs.write({"ssh": f'#!/bin/sh\necho $$ >>"$0.pids"; for command; do :; done; {far_end}'})
    monkeypatch.setenv("DOCKER_HOST", "ssh://box")
    async with backend_for() as backend, backend.open(Contents(given={"a": b"given"})) as sandbox:
        assert await sh(sandbox, "cat /opt/probe/given/a | tee out") == "given"
        await sandbox.stop()
        assert await asyncio.to_thread(lambda: [f.read() for f in sandbox.files(lambda _: False)]) == [
            b"given"
        ]
    pids = (programs.root / "ssh.pids").read_text().split()
    assert pids and not any(os.path.exists(f"/proc/{pid}") for pid in pids)


def test_a_mount_of_programs_for_another_system_is_refused(tmp_path):
    Repository(tmp_path).write({"bin/script": "#!/bin/sh", "bin/java": b"\xcf\xfa\xed\xfe" + bytes(60)})
    (tmp_path / "bin/java").chmod(0o755)
    machine, other = sorted(["x86_64", "aarch64"], key=os.uname().machine.__ne__)
    with pytest.raises(Refused, match="java is built for macOS"):
        require_runnable({"/opt/jdk": tmp_path}, machine)
    shutil.copy(sys.executable, tmp_path / "bin/java")
    require_runnable({"/opt/jdk": tmp_path}, machine)
    with pytest.raises(Refused, match=f"built for Linux on {machine}, and the sandbox is Linux on {other}"):
        require_runnable({"/opt/jdk/bin": tmp_path / "bin"}, other)

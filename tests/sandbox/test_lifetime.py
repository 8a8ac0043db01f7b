"""Conformance: nothing outlives its run."""

import asyncio
import contextlib
import errno
import os
import secrets
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness.sandbox.command import run
from harness.sandbox.container.engine import OWNER, PLACE
from harness.sandbox.protocol import Contents, SandboxDied
from harness.sandbox.scratch import scratch_folder
from tests.support.docker_image import base_image, engine_client, needs_docker

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
HARNESS = """
import asyncio, os, signal, sys
from harness.sandbox.choose import open_backend
from harness.sandbox.protocol import Contents, Toolchain
from harness.sandbox.scratch import scratch_folder

async def main(kind, image):
    asyncio.get_running_loop().add_signal_handler(signal.SIGINT, (interrupted := asyncio.Event()).set)
    with scratch_folder() as scratch:
        toolchain = Toolchain(image=image or None)
        async with open_backend(kind, toolchain, scratch=scratch, hidden=[], say=len) as backend:
            async with backend.open(Contents()) as sandbox:
                argv = ["sh", "-c", "echo up; read line; echo $line; sleep 600", os.environ["MARK"]]
                process = await sandbox.start(argv, stdin=True)
                await process.stdout.readline()
                print(scratch, backend.engine.owner if image else "", flush=True)
                await interrupted.wait()
                await process.send(b"alive\\n")
                print((await process.stdout.readline()).decode(), end="", flush=True)
                while not image:
                    await sandbox.start(argv, stdin=True)
                await process.wait()

asyncio.run(main(*sys.argv[1:]))
"""


def marked(mark):
    """The host's processes with this word in their command line."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if mark.encode() in path.read_bytes():
                found.append(int(path.parent.name))
    return found


def containers(owner):
    with engine_client() as client:
        return client.containers(all=True, filters={"label": f"{OWNER}={owner}"})


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.02)


async def test_nothing_is_left_whenever_it_is_cancelled(backend_for, kind, scratch, tmp_path):
    mark, started = secrets.token_hex(8), asyncio.Event()
    (tmp_path / "file").touch()

    async def session(backend):
        async with backend.open(Contents(workspace=tmp_path)) as sandbox:
            process = await sandbox.start(["sh", "-c", "echo up; sleep 600; :", mark])
            await process.stdout.readline()
            started.set()
            await process.wait()

    async with backend_for() as backend:
        for delay in (0, 0.002, 0.008, 0.015, 0.1, None):
            started.clear()
            task = asyncio.ensure_future(session(backend))
            await (started.wait() if delay is None else asyncio.sleep(delay))
            assert delay is not None or marked(mark)
            while task.cancel():
                await asyncio.sleep(0.001)
            assert task.cancelled()
            assert (marked(mark), os.listdir(scratch)) == ([], [])
            assert kind != "docker" or containers(backend.engine.owner) == []


async def test_ctrl_c_spares_commands_and_kill_9_does_not(kind, backend_for):
    mark = secrets.token_hex(8)
    argv = [sys.executable, "-c", HARNESS, kind, base_image() if kind == "docker" else ""]
    env = {**os.environ, "MARK": mark}
    with subprocess.Popen(argv, cwd=ROOT, env=env, stdout=-1, text=True, start_new_session=True) as child:
        try:
            folders = child.stdout.readline().split()
            with scratch_folder():
                async with backend_for():
                    assert marked(mark) and all(map(os.path.isdir, folders))
            os.killpg(child.pid, signal.SIGINT)
            assert child.stdout.readline() == "alive\n"
            await asyncio.sleep(0.05)
        finally:
            child.kill()
    await until(lambda: not marked(mark))
    with scratch_folder():
        async with backend_for():
            assert kind != "docker" or containers(folders[1]) == []
    await until(lambda: not any(map(os.path.exists, folders)))


@needs_docker
@pytest.mark.parametrize("kind", ["docker"])
async def test_a_dead_runs_unstarted_container_is_swept_and_a_live_ones_is_not(backend_for):
    async with backend_for() as backend, backend.open(Contents()):
        place = containers(backend.engine.owner)[0]["Labels"][PLACE]
    with scratch_folder() as owner, engine_client() as client:
        client.create_container(base_image(), "true", labels={OWNER: str(owner), PLACE: place})
        async with backend_for():
            assert len(containers(owner)) == 1
    async with backend_for():
        assert containers(owner) == []


async def test_a_sandbox_ended_from_outside_is_not_a_failed_command(backend_for, kind):
    mark = secrets.token_hex(8)
    async with backend_for() as backend, backend.open(Contents()) as sandbox:
        process = await sandbox.start(["sh", "-c", "echo up; sleep 600; :", mark])
        await process.stdout.readline()
        if kind == "docker":
            backend.engine.api.kill(containers(backend.engine.owner)[0]["Id"])
        else:
            os.kill(process._bwrap.pid, signal.SIGKILL)
        with pytest.raises(SandboxDied):
            await process.wait()
        assert await process.stdout.read() == b""


@pytest.mark.parametrize("kind", ["bubblewrap"])
async def test_a_sandbox_that_cannot_start_says_why(opened, scratch):
    async with opened(channel=scratch / "absent") as sandbox:
        with pytest.raises(SandboxDied, match="absent"):
            await run(sandbox, ["true"], timeout=60)


FULL_DISK = """
import asyncio, sys
from pathlib import Path
from harness.sandbox.choose import open_backend
from harness.sandbox.protocol import Contents, Toolchain
from harness.sandbox.command import run

async def main(small, big):
    async with open_backend("bubblewrap", Toolchain(), scratch=small, hidden=[], say=len) as backend:
        for workspace in (big, None):
            try:
                async with backend.open(Contents(workspace)) as sandbox:
                    await run(sandbox, ["sh", "-c", "head -c 9000000 /dev/zero >big"], timeout=60)
            except OSError as error:
                print(error.errno, list(small.iterdir()))

asyncio.run(main(*map(Path, sys.argv[1:])))
"""


def test_a_full_disk_is_an_error_of_the_host(tmp_path):
    small, big = tmp_path / "small", tmp_path / "big"
    for folder in (small, big):
        folder.mkdir()
    (big / "file").write_bytes(b"x" * 9_000_000)
    mounted = 'mount -t tmpfs -o size=4m small "$0" && exec "$@"'
    argv = ["unshare", "-Urm", "sh", "-c", mounted, small, sys.executable, "-c", FULL_DISK, small, big]
    assert subprocess.check_output(argv, cwd=ROOT, text=True) == f"{errno.ENOSPC} []\n" * 2

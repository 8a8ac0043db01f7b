"""Conformance: running commands."""

import asyncio
import random
import tracemalloc

import pytest

from harness.sandbox.command import run
from harness.sandbox.protocol import GIVEN, Limits, SandboxDied

pytestmark = pytest.mark.slow


async def test_exit_codes_follow_the_shell(opened):
    async with opened() as sandbox:
        done = await run(sandbox, ["sh", "-c", "echo out; echo err >/dev/stderr; exit 3"], timeout=60)
        assert (done.code, done.stdout, done.stderr, done.timed_out) == (3, b"out\n", b"err\n", False)
        done = await run(sandbox, ["sh", "-c", "kill -SEGV $$"], timeout=60)
        assert (done.code, done.stderr) == (139, b"")
        assert (await run(sandbox, ["no-such-command"], timeout=60)).code == 127
        assert (await run(sandbox, ["sh", "-c", "trap '' TERM; kill 0; exit 4"], timeout=60)).code == 4
        assert (await run(sandbox, ["echo", "x" * 200_000], timeout=60)).code == 126


async def test_arguments_variables_and_input_arrive_unchanged(opened):
    words = ["a b", "", "'\"$(id)`id`\\", "line\nbreak", "é😀", "-n", *["y" * 100_000] * 3]
    data = random.Random(1).randbytes(3 << 20)
    async with opened() as sandbox:
        done = await run(sandbox, ["printf", "%s\\0", *words], timeout=60)
        assert done.stdout.decode().split("\0")[:-1] == words
        done = await run(sandbox, ["printenv", "A", "B"], env={"A": words[2], "B": words[-1]}, timeout=60)
        assert done.stdout.decode() == f"{words[2]}\n{words[-1]}\n"
        done = await run(sandbox, ["cat"], input=data, timeout=60, limit=len(data))
        assert (done.stdout, done.cut) == (data, False)
        assert (await run(sandbox, ["true"], input=data, timeout=60)).code == 0
        assert (await run(sandbox, ["cat"], timeout=60)).stdout == b""


async def test_commands_converse_at_once_and_an_unread_one_blocks_no_other(opened):
    async with opened() as sandbox:
        await sandbox.start(["yes"])
        cats = [await sandbox.start(["cat"], stdin=True, private=private) for private in (False, True)]
        for line in (b"short\n", b"long" * 20_000 + b"\n"):
            for cat in cats:
                _, echoed = await asyncio.gather(cat.send(line), cat.stdout.readline())
                assert echoed == line
        for cat in cats:
            await cat.end_input()
            assert await cat.wait() == 0
            await cat.send(b"too late")
            await cat.kill()


async def test_a_private_stream_cannot_be_opened_by_a_child(opened):
    forge = ["sh", "-c", "(echo forged >/proc/$$/fd/1); echo real"]
    async with opened() as sandbox:
        assert await (await sandbox.start(forge)).stdout.read() == b"forged\nreal\n"
        assert await (await sandbox.start(forge, private=True)).stdout.read() == b"real\n"


async def test_folders_last_between_commands_and_path_comes_first(opened, sh):
    given = {"bin/git": b"#!/bin/sh\necho given"}
    async with opened(given=given, path=[f"{GIVEN}/bin"]) as sandbox:
        await sh(sandbox, "echo 1 >a; echo 2 >~/b; echo 3 >/tmp/c")
        assert await sh(sandbox, "cat /work/a /home/agent/b /tmp/c; git") == "1\n2\n3\ngiven\n"


async def test_what_a_command_leaves_running_ends_with_it(opened, sh):
    hold = "(setsid flock /tmp/lock sh -c 'touch /tmp/held; exec sleep 600' &); "
    hold += "until rm /tmp/held 2>/dev/null; do :; done; echo done"
    async with opened() as sandbox:
        assert await sh(sandbox, hold) == "done\n"
        await sh(sandbox, "flock -n /tmp/lock true")
        process = await sandbox.start(["sh", "-c", f"{hold}; sleep 600"])
        assert await process.stdout.readline() == b"done\n"
        assert (await run(sandbox, ["flock", "-n", "/tmp/lock", "true"], timeout=60)).code == 1
        await process.kill()
        assert (await process.wait(), await process.stdout.read()) == (137, b"")
        await sh(sandbox, "flock -n /tmp/lock true")


async def test_a_late_command_is_killed_however_young(opened):
    async with opened() as sandbox:
        for timeout in (0, 0.002, 0.005, 0.1):
            done = await run(sandbox, ["sleep", "600"], timeout=timeout)
            assert (done.code, done.timed_out) == (137, True)


async def test_stop_ends_every_command(opened):
    async with opened() as sandbox:
        processes = [await sandbox.start(["sleep", "600"]) for _ in range(3)]
        await sandbox.stop()
        assert [await process.wait() for process in processes] == [137] * 3
        with pytest.raises(SandboxDied, match="stopped"):
            await sandbox.start(["true"])


async def test_huge_output_keeps_its_ends_in_flat_memory(opened):
    flood = ["sh", "-c", "printf first; head -c 100000000 /dev/zero; printf last"]
    async with opened() as sandbox:
        tracemalloc.start()
        try:
            done = await run(sandbox, flood, timeout=120, limit=1000)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert done.stdout == b"first" + bytes(991) + b"last"
    assert done.cut
    assert peak < 10 << 20


async def test_too_much_memory_ends_the_command_with_that_reason(opened):
    hog = "import time; a = b'x' * ({} << 20); time.sleep({})"
    async with opened(limits=Limits(memory_bytes=100 << 20)) as sandbox:
        assert (await run(sandbox, ["python", "-c", hog.format(40, 0.3)], timeout=60)).code == 0
        assert sandbox.exhausted is None
        done = await run(sandbox, ["python", "-c", hog.format(300, 600)], timeout=60)
        assert (done.code, done.timed_out, sandbox.exhausted) == (137, False, "memory")


async def test_memory_that_forks_share_counts_once(opened):
    forks = "import os, time; a = b'x' * (40 << 20); os.fork(); os.fork(); time.sleep(0.6)"
    async with opened(limits=Limits(memory_bytes=100 << 20)) as sandbox:
        assert (await run(sandbox, ["python", "-c", forks], timeout=60)).code == 0
        assert sandbox.exhausted is None


async def test_too_many_processes_end_the_command_with_that_reason(opened):
    crowd = ["sh", "-c", "for i in $(seq 30); do sleep 600 & done; wait"]
    async with opened(limits=Limits(processes=20)) as sandbox:
        done = await run(sandbox, crowd, timeout=60)
        assert (done.code, done.timed_out, sandbox.exhausted) == (137, False, "processes")


async def test_a_file_stops_growing_at_the_limit(opened, sh):
    async with opened(limits=Limits(file_bytes=1 << 20)) as sandbox:
        assert (await run(sandbox, ["sh", "-c", "head -c 3000000 /dev/zero >big"], timeout=60)).code != 0
        assert int(await sh(sandbox, "wc -c <big")) == 1 << 20

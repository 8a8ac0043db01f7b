"""Run one command to its end, with limits on its time and its output."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from harness.sandbox.protocol import Process, Sandbox
from harness.sandbox.tasks import finish


@dataclass(frozen=True)
class Finished:
    code: int
    stdout: bytes
    stderr: bytes
    timed_out: bool
    cut: bool
    """A stream passed the limit, and only its first and last bytes are here."""


async def run(
    sandbox: Sandbox,
    argv: Sequence[str],
    *,
    env: Mapping[str, str] | None = None,
    input: bytes | None = None,
    timeout: float,
    limit: int = 1 << 20,
) -> Finished:
    """Each stream keeps at most `limit` bytes. A command that is late, or cancelled, is killed."""
    process = await sandbox.start(argv, env=env, stdin=input is not None)
    streams = asyncio.gather(_ends(process.stdout, limit), _ends(process.stderr, limit))
    feeding = asyncio.ensure_future(_feed(process, input))
    timed_out = False
    try:
        try:
            async with asyncio.timeout(timeout) as clock:
                code = await process.wait()
        except TimeoutError:
            timed_out = clock.expired()
            await process.kill()
            code = await process.wait()
        (stdout, stdout_cut), (stderr, stderr_cut) = await streams
    except BaseException:
        await finish(process.kill())
        raise
    finally:
        feeding.cancel()
    return Finished(code, stdout, stderr, timed_out, stdout_cut or stderr_cut)


async def _feed(process: Process, data: bytes | None) -> None:
    if data is not None:
        await process.send(data)
        await process.end_input()


async def _ends(stream: asyncio.StreamReader, limit: int) -> tuple[bytes, bool]:
    head, tail, seen = bytearray(), bytearray(), 0
    while chunk := await stream.read(1 << 18):
        seen += len(chunk)
        room = limit // 2 - len(head)
        head += chunk[:room]
        tail += chunk[room:]
        del tail[: max(0, len(head) + len(tail) - limit)]
    return bytes(head + tail), seen > limit

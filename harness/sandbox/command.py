"""How a command starts in every kind of sandbox, and how to run one to its end."""

import asyncio
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from harness.common.tasks import cancel_all, ends_within, finish
from harness.sandbox.protocol import HOME, TOOLCHAIN, Contents, Limits, Process, Sandbox

UID = 1000
VENV = f"{TOOLCHAIN}/venv"
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
THREADS_PER_PROCESS = 8
"""The kernel's limits count threads too, so they stand this far behind the limit on processes."""


def environment(
    contents: Contents, env: Mapping[str, str] | None, system_path: str = SYSTEM_PATH
) -> dict[str, str]:
    path = ":".join([*contents.path, f"{TOOLCHAIN}/bin", f"{VENV}/bin", system_path])
    merged = {"PATH": path, "HOME": HOME, "LANG": "C.UTF-8", **(env or {})}
    for name, value in merged.items():
        if not name or "=" in name or "\0" in name + value:
            raise ValueError(f"{name!r} cannot be set in an environment")
    return merged


def script(argv: Sequence[str], limits: Limits) -> bytes:
    """Returns a shell script that runs the command and stays as its parent.

    The shell reaps orphans and turns a signal into an exit code. Its own remarks ("Killed") are dropped.
    """
    if not argv or any("\0" in word for word in argv):
        raise ValueError("A command needs a program, and cannot hold a NUL character")
    return os.fsencode(
        "exec 3>&2 2>/dev/null\n"
        "trap : HUP INT TERM\n"
        "umask 022\n"
        "ulimit -c 0\n"
        f"ulimit -f {limits.file_bytes // 512}\n"
        "echo 1000 >/proc/self/oom_score_adj\n"
        f"(exec 2>&3 3>&-; exec {shlex.join(argv)})\n"
        "exit $?\n"
    )


def given_name(name: str) -> PurePosixPath:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise ValueError(f"A given file needs a plain relative path, not {name!r}")
    return path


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
    """Runs a command, and keeps `limit` bytes of each stream. It is killed if it is late or cancelled."""
    process = await sandbox.start(argv, env=env, stdin=input is not None)
    streams = asyncio.gather(_ends(process.stdout, limit), _ends(process.stderr, limit))
    feeding = asyncio.ensure_future(_feed(process, input))
    waiting = asyncio.ensure_future(process.wait())
    try:
        if timed_out := not await ends_within(waiting, timeout):
            await process.kill()
        code = await waiting
        (stdout, stdout_cut), (stderr, stderr_cut) = await streams
    except BaseException:
        await finish(process.kill())
        raise
    finally:
        await cancel_all([feeding, waiting])
    return Finished(code, stdout, stderr, timed_out, stdout_cut or stderr_cut)


async def missing_commands(sandbox: Sandbox, commands: Sequence[str]) -> list[str]:
    if not commands:
        return []
    search = 'for name; do command -v "$name" > /dev/null || echo "$name"; done'
    done = await run(sandbox, ["sh", "-c", search, "sh", *commands], timeout=120)
    return done.stdout.decode().splitlines()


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

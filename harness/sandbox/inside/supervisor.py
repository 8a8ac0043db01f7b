"""Process 1 of a container. It starts commands, watches their limits and carries the channel.

It ends when its input does, and the container with it, however the harness has ended.
"""

from __future__ import annotations

import asyncio
import ctypes
import os
import re
import signal
import subprocess
import sys
from collections.abc import Coroutine
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, BinaryIO

from .streams import end_pair, reader_of, writer_of
from .usage import INTERVAL, disk_is_full, exceeded, processes
from .wire import CHUNK, Stream, Wire

_PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER = 4, 36
_BEAT_SECONDS = 1
_prctl = ctypes.CDLL(None).prctl


class Supervisor:
    def __init__(self, output: asyncio.StreamWriter, memory_bytes: int, most_processes: int) -> None:
        self.wire = Wire(output.write, self._obey)
        self._limits = memory_bytes, most_processes
        self._commands: dict[int, tuple[int, subprocess.Popen[bytes]]] = {}
        self._tasks: set[asyncio.Future[object]] = set()
        self._kernel_kills = 0

    def _obey(self, message: dict[str, Any]) -> None:
        if "start" in message:
            self._start(message["start"], message)
        elif "kill" in message:
            for pid, (number, _) in self._commands.items():
                if number == message["kill"]:
                    os.kill(pid, signal.SIGKILL)
        elif "stop" in message:
            _kill_all()
            self.reap()
            self.wire.tell(stopped=True, full=disk_is_full(os.getcwd()))

    def _start(self, number: int, order: dict[str, Any]) -> None:
        script = Path(f"/run/probe/command-{number}")
        script.write_bytes(order["script"].encode("latin-1"))
        with ExitStack() as theirs:
            stdin, stdout, stderr = (end_pair(order["private"], inward=not fd) for fd in range(3))
            child = subprocess.Popen(
                ["/bin/sh", script],
                stdin=theirs.enter_context(stdin.theirs),
                stdout=theirs.enter_context(stdout.theirs),
                stderr=theirs.enter_context(stderr.theirs),
                env=order["env"],
                start_new_session=True,
                # Its orphans stay below it while it lives, and come to us when it ends.
                preexec_fn=lambda: _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0),
            )
        self._commands[child.pid] = number, child
        self._spawn(_to_child(self.wire.stream(number), stdin.ours))
        self._spawn(_from_child(self.wire.stream(number + 1), stdout.ours))
        self._spawn(_from_child(self.wire.stream(number + 2), stderr.ours))

    def _spawn(self, work: Coroutine[None, None, object]) -> None:
        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def reap(self) -> None:
        ended = []
        while True:
            with suppress(ChildProcessError):
                while (found := os.waitpid(-1, os.WNOHANG))[0]:
                    if found[0] in self._commands:
                        number, child = self._commands.pop(found[0])
                        child.returncode = code = os.waitstatus_to_exitcode(found[1])
                        ended.append((number, code if code >= 0 else 128 - code))
            if not self._kill_orphans():
                break
        if ended:
            self._enforce()
        for number, code in ended:
            Path(f"/run/probe/command-{number}").unlink(missing_ok=True)
            self.wire.tell(exit=number, code=code, full=code != 0 and disk_is_full(os.getcwd()))

    def _kill_orphans(self) -> bool:
        orphans = [pid for pid in _children() if pid not in self._commands]
        for pid in orphans:
            os.kill(pid, signal.SIGKILL)
        return bool(orphans)

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(INTERVAL)
            self._enforce()

    async def beat(self) -> None:
        """Shows the harness that the container still answers, however quiet its commands are."""
        while True:
            await asyncio.sleep(_BEAT_SECONDS)
            self.wire.tell(alive=True)

    def _enforce(self) -> None:
        limit = exceeded([folder for folder in processes("/proc") if folder != "/proc/1"], *self._limits)
        if (kills := _kernel_kills()) > self._kernel_kills:
            self._kernel_kills, limit = kills, "memory"
        if limit:
            self.wire.tell(exhausted=limit)
            _kill_all(wait=False)


async def _to_child(stream: Stream, end: BinaryIO) -> None:
    writer = await writer_of(end)
    await stream.drain_into(writer)
    writer.close()


async def _from_child(stream: Stream, end: BinaryIO) -> None:
    reader = asyncio.StreamReader(CHUNK)
    pipe = await reader_of(end, reader)
    await stream.fill_from(reader)
    pipe.close()


def _children() -> list[int]:
    found = []
    for folder in processes("/proc"):
        with suppress(OSError):
            if b"\nPPid:\t1\n" in Path(folder, "status").read_bytes():
                found.append(int(os.path.basename(folder)))
    return found


def _kill_all(*, wait: bool = True) -> None:
    with suppress(ProcessLookupError):
        os.kill(-1, signal.SIGKILL)
    for pid in _children() if wait else []:
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)


def _kernel_kills() -> int:
    """How many processes the kernel has ended for the container's memory, in cgroup version 2 or 1."""
    for name in ("memory.events", "memory/memory.oom_control"):
        with suppress(OSError):
            counts = re.findall(r"^oom_kill (\d+)", Path("/sys/fs/cgroup", name).read_text(), re.MULTILINE)
            return sum(map(int, counts))
    return 0


async def _serve(memory_bytes: int, most_processes: int, channel: str) -> None:
    orders = asyncio.StreamReader(CHUNK)
    await reader_of(sys.stdin.buffer, orders)
    supervisor = Supervisor(await writer_of(sys.stdout.buffer), memory_bytes, most_processes)
    asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, supervisor.reap)
    if channel:
        await asyncio.start_unix_server(supervisor.wire.offer, channel, backlog=1024)
    watching = asyncio.gather(supervisor.watch(), supervisor.beat())
    supervisor.wire.tell(ready=True)
    while data := await orders.read(CHUNK):
        supervisor.wire.feed(data)
    watching.cancel()
    os._exit(0)


def main() -> None:
    # Commands run as the same user. This keeps them out of our memory and streams, and with no
    # handler the kernel drops their signals to process 1.
    _prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    asyncio.run(_serve(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]))

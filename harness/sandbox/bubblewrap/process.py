"""One command in its own bubblewrap."""

import asyncio
import json
import os
import signal
import subprocess
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import BinaryIO

from harness.common.disk import raise_if_full
from harness.sandbox.inside.streams import Ends, end_pair, reader_of, writer_of
from harness.sandbox.inside.usage import processes
from harness.sandbox.process_group import ProcessGroup
from harness.sandbox.protocol import LINE_BYTES, SandboxDied

_SCRIPT = "/run/probe/command"
_REASON_BYTES = 1000
# bubblewrap leaves the keeper's group before it asks to die with its parent. If the harness is killed
# between the two, nothing would end the command. So it reports in, and starts only when we answer.
_READY = b"\0"
_HANDSHAKE = b"printf '\\0' >&2; read _ || exit\n"


class _Diagnosed(asyncio.StreamReader):
    """Standard error, which opens with the shell's report or with why bubblewrap could not start."""

    def __init__(self) -> None:
        super().__init__(LINE_BYTES)
        self.preamble = b""
        self.opened = asyncio.Event()

    def feed_data(self, data: bytes) -> None:  # type: ignore[override]
        if self.opened.is_set():
            super().feed_data(data)
        elif _READY in data:
            self.opened.set()
        else:
            self.preamble = (self.preamble + data)[:_REASON_BYTES]

    def feed_eof(self) -> None:
        self.opened.set()
        super().feed_eof()


class BubblewrapProcess:
    """The command's shell is process 1 of its namespace, so the kernel ends all the rest with it."""

    def __init__(self, on_failure: Callable[[], None]) -> None:
        self.stdout = asyncio.StreamReader(LINE_BYTES)
        self.stderr = _Diagnosed()
        self._on_failure = on_failure
        self._input: asyncio.StreamWriter | None = None
        self._pipes: list[asyncio.BaseTransport] = []
        self._leader: int | None = None
        self._code: int | None = None
        self._killed = False
        self._ended = asyncio.Event()

    async def launch(
        self,
        bwrap: str,
        group: ProcessGroup,
        arguments: Sequence[str],
        script: bytes,
        stdin: bool,
        private: bool,
    ) -> None:
        """Starts the process, on the loop's thread because a child dies with its parent thread. Do not
        cancel."""
        ours: list[BinaryIO] = []
        with ExitStack() as theirs, ExitStack() as on_error:
            on_error.callback(self._ended.set)

            def connect(private: bool, *, inward: bool = False) -> int:
                ends: Ends = end_pair(private, inward=inward)
                ours.append(on_error.enter_context(ends.ours))
                return theirs.enter_context(ends.theirs).fileno()

            status, stdout, stderr = connect(False), connect(private), connect(private)
            source = connect(private, inward=True)
            opening = _HANDSHAKE + (b"" if stdin else b"exec </dev/null\n")
            text = theirs.enter_context(_in_memory(opening + script)).fileno()
            words = [*arguments, "--file", str(text), _SCRIPT, "--json-status-fd", str(status)]
            words += ["--remount-ro", "/dev", "--remount-ro", "/"]
            packed = theirs.enter_context(_in_memory(os.fsencode("\0".join(words) + "\0"))).fileno()
            self._bwrap = subprocess.Popen(
                [bwrap, "--args", str(packed), "/bin/sh", _SCRIPT],
                stdin=source,
                stdout=stdout,
                stderr=stderr,
                env={},
                pass_fds=(status, text, packed),
                process_group=group.id,
            )
            on_error.pop_all()
        await self._attach(*ours)
        await self.stderr.opened.wait()
        await self.send(b"\n")
        if not stdin:
            await self.end_input()

    async def _attach(self, status: BinaryIO, stdout: BinaryIO, stderr: BinaryIO, stdin: BinaryIO) -> None:
        reports = asyncio.StreamReader()
        self._follower = asyncio.ensure_future(self._follow(reports))
        self._pipes = [await reader_of(stdout, self.stdout), await reader_of(stderr, self.stderr)]
        self._input = await writer_of(stdin)
        await reader_of(status, reports)

    async def _follow(self, reports: asyncio.StreamReader) -> None:
        try:
            async for line in reports:
                report = json.loads(line)
                self._code = report.get("exit-code", self._code)
                self._leader = report.get("child-pid")
                if self._killed:
                    self.abort()
            self._bwrap.wait()
        finally:
            self._leader = None
            if self._input and not self._input.is_closing():
                self._input.transport.abort()
            self._ended.set()

    @property
    def running(self) -> bool:
        return not self._ended.is_set()

    def members(self) -> list[str]:
        """Returns the /proc folders of its processes."""
        proc = f"/proc/{self._leader}/root/proc"
        with suppress(OSError):
            # Until bubblewrap has changed its root, that path is the host's own /proc.
            if os.stat(proc).st_dev != os.stat("/proc").st_dev:
                return processes(proc)
        return []

    def abort(self) -> None:
        self._killed = self._killed or self.running
        if self._leader is not None:
            with suppress(ProcessLookupError):
                os.kill(self._leader, signal.SIGKILL)

    def close(self) -> None:
        """Drops the output that nobody has read."""
        for pipe in self._pipes:
            pipe.close()

    @property
    def closed(self) -> bool:
        return not self.running and all(pipe.is_closing() for pipe in self._pipes)

    async def send(self, data: bytes) -> None:
        if self._input and not self._input.is_closing():
            with suppress(ConnectionError):
                self._input.write(data)
                await self._input.drain()

    async def end_input(self) -> None:
        if self._input:
            self._input.close()

    async def wait(self) -> int:
        await self._ended.wait()
        if self._killed:
            return 128 + signal.SIGKILL if self._code is None else self._code
        if self._code is None:
            said = self.stderr.preamble.decode(errors="replace").strip()
            said = said or f"it ended with status {self._bwrap.returncode}"
            raise_if_full(said)
            raise SandboxDied(f"bubblewrap failed: {said}")
        if self._code:
            self._on_failure()
        return self._code

    async def kill(self) -> None:
        self.abort()
        await self._ended.wait()


def _in_memory(content: bytes) -> BinaryIO:
    file = open(os.memfd_create("probe"), "w+b")  # noqa: SIM115
    file.write(content)
    file.seek(0)
    return file

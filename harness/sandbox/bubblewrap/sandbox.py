"""One sandbox: its folders on the host, its commands and their limits."""

import asyncio
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

from harness.sandbox.bubblewrap.copier import Copier
from harness.sandbox.bubblewrap.files import Stamps, files_of, stamp
from harness.sandbox.bubblewrap.process import BubblewrapProcess
from harness.sandbox.bubblewrap.spares import Copy, Spares
from harness.sandbox.command import THREADS_PER_PROCESS, environment, given_name, script
from harness.sandbox.inside.usage import INTERVAL, exceeded
from harness.sandbox.keeper import ProcessGroup, raise_if_disk_is_full
from harness.sandbox.protocol import CHANNEL, GIVEN, HOME, WORKSPACE, Contents, FileOut, Process, SandboxDied
from harness.sandbox.scratch import remove
from harness.sandbox.tasks import finish, in_thread

_WRITABLE = {"work": WORKSPACE, "home": HOME, "tmp": "/tmp", "shm": "/dev/shm"}
# Before Linux 5.14 the limit on processes counted all of the user's, not the namespace's.
_OWN_PROCESS_COUNT = [int(part) for part in re.findall(r"\d+", os.uname().release)[:2]] >= [5, 14]


class BubblewrapSandbox:
    def __init__(
        self, bwrap: str, group: ProcessGroup, view: Sequence[str], contents: Contents, folder: Path
    ):
        self.exhausted: Literal["memory", "processes"] | None = None
        self._bwrap, self._group, self._contents, self._folder = bwrap, group, contents, folder
        self._processes: list[BubblewrapProcess] = []
        self._stamps: Stamps = {}
        self._stopped = False
        self._arguments = [*view, "--ro-bind", str(folder / "given"), GIVEN, "--chdir", WORKSPACE]
        for name, inside in _WRITABLE.items():
            self._arguments += ["--bind", str(folder / name), inside]
        if contents.channel:
            self._arguments += ["--ro-bind", str(contents.channel.absolute()), CHANNEL]
        if contents.network:
            self._arguments.append("--share-net")
        self._watchdog = asyncio.get_running_loop().call_later(INTERVAL, self._watch)

    async def fill(self, copier: Copier, spares: Spares) -> None:
        for name in (*_WRITABLE, "given"):
            (self._folder / name).mkdir()
        for name, content in self._contents.given.items():
            path = self._folder / "given" / given_name(name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            path.chmod(0o555)
        source, work = self._contents.workspace, self._folder / "work"
        if source and self._contents.reusable and (spare := spares.take(source)):
            spare.folder.rename(work)
            self._stamps = spare.stamps
        elif source:
            await copier.copy(source, work, constant=self._contents.constant)
            self._stamps = await in_thread(stamp, work)

    async def start(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        stdin: bool = False,
        private: bool = False,
    ) -> Process:
        if self._stopped:
            raise SandboxDied("The sandbox has been stopped")
        arguments = list(self._arguments)
        for name, value in environment(self._contents, env).items():
            arguments += ["--setenv", name, value]
        text = script(argv, self._contents.limits)
        if _OWN_PROCESS_COUNT:
            most = self._contents.limits.processes * THREADS_PER_PROCESS
            text = f"{{ ulimit -p {most} || ulimit -u {most}; }} 2>/dev/null\n".encode() + text
        process = BubblewrapProcess(lambda: raise_if_disk_is_full(self._folder))
        self._processes = [*(earlier for earlier in self._processes if not earlier.closed), process]
        try:
            await finish(process.launch(self._bwrap, self._group, arguments, text, stdin, private))
        except asyncio.CancelledError:
            process.abort()
            raise
        return process

    async def stop(self) -> None:
        self._stopped = True
        self._watchdog.cancel()
        for process in self._processes:
            process.abort()
        for process in self._processes:
            await process.kill()

    def files(self, skip: Callable[[str], bool]) -> Iterator[FileOut]:
        if not self._stopped:
            raise RuntimeError("Stop the sandbox before reading its files")
        raise_if_disk_is_full(self._folder)
        return files_of(self._folder / "work", self._stamps, skip)

    async def discard(self, spares: Spares) -> None:
        await self.stop()
        for process in self._processes:
            process.close()
        try:
            if (source := self._contents.workspace) and self._contents.reusable and self._stamps:
                await spares.keep(Copy(source, self._folder / "work", self._stamps))
        finally:
            await in_thread(remove, self._folder)

    def _watch(self) -> None:
        limits = self._contents.limits
        members = [member for process in self._processes if process.running for member in process.members()]
        if limit := exceeded(members, limits.memory_bytes, limits.processes):
            self.exhausted = self.exhausted or limit
            for process in self._processes:
                process.abort()
        self._watchdog = asyncio.get_running_loop().call_later(INTERVAL, self._watch)

"""One sandbox: its folders on the host, its commands and their limits."""

import asyncio
import functools
import os
import re
import stat
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

from harness.common.disk import ONE_WALK, require_space
from harness.common.tasks import finish, in_thread
from harness.sandbox.bubblewrap.process import BubblewrapProcess
from harness.sandbox.command import THREADS_PER_PROCESS, environment, given_name, script
from harness.sandbox.inside.usage import INTERVAL, exceeded
from harness.sandbox.mounts import walk
from harness.sandbox.process_group import ProcessGroup
from harness.sandbox.protocol import CHANNEL, GIVEN, HOME, WORKSPACE, Contents, FileOut, Process, SandboxDied
from harness.sandbox.scratch import remove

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

    async def fill(self) -> None:
        for name in (*_WRITABLE, "given"):
            (self._folder / name).mkdir()
        for name, content in self._contents.given.items():
            path = self._folder / "given" / given_name(name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            path.chmod(0o555)
        work, source = self._folder / "work", self._contents.workspace
        if source and self._contents.is_spare:
            source.replace(work)
        elif source:
            await self._copy(source.resolve(), work)
        if source and self._contents.track_changes:
            self._stamps = await in_thread(stamp, work)

    async def _copy(self, source: Path, work: Path) -> None:
        """Copies the workspace with its modes and times, and without its owners or hard links."""
        argv = ["cp", "-RPT", "--preserve=mode,timestamps", "--reflink=auto", str(source), str(work)]
        env = {"PATH": os.environ.get("PATH", os.defpath), "LC_ALL": "C"}
        if failure := await self._group.call(argv, env=env):
            raise SandboxDied(f"Could not copy the workspace: {failure[:1000]}")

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
        process = BubblewrapProcess(lambda: require_space(self._folder))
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
        require_space(self._folder)
        return files_of(self._folder / "work", self._stamps, skip)

    async def discard(self) -> None:
        await self.stop()
        for process in self._processes:
            process.close()
        await in_thread(remove, self._folder)

    def _watch(self) -> None:
        limits = self._contents.limits
        members = [member for process in self._processes if process.running for member in process.members()]
        if limit := exceeded(members, limits.memory_bytes, limits.processes):
            self.exhausted = self.exhausted or limit
            for process in self._processes:
                process.abort()
        self._watchdog = asyncio.get_running_loop().call_later(INTERVAL, self._watch)


Stamps = Mapping[str, tuple[int, int] | None]
"""Each path's inode and change time, which no process can set. None where a change might not show."""

# Not tmpfs, where a write through mmap leaves the times as they were.
_STAMPS_EVERY_WRITE = {"ext4", "xfs", "btrfs", "zfs", "f2fs", "overlay"}
_LONGEST_TICK = 0.02


@functools.cache
def stamps_every_write(device: int) -> bool:
    number = f"{os.major(device)}:{os.minor(device)}"
    mounts = Path("/proc/self/mountinfo").read_text(errors="replace").splitlines()
    kinds = {line.partition(" - ")[2].split()[0] for line in mounts if line.split()[2] == number}
    return bool(kinds & _STAMPS_EVERY_WRITE)


def stamp(root: Path) -> Stamps:
    """Returns the stamps below `root`, parents first, or none if the file system does not stamp each
    write."""
    if not stamps_every_write(root.stat().st_dev):
        return {}
    with ONE_WALK:
        stamps = {name: (status.st_ino, status.st_ctime_ns) for name, status in walk(root)}
    newest = max((changed for _, changed in stamps.values()), default=0)
    # The clock of a file system moves in ticks, and a change within the copy's last one would not show.
    deadline = time.monotonic() + _LONGEST_TICK
    while (now := _file_time(root)) <= newest and time.monotonic() < deadline:
        time.sleep(0.001)
    return {name: mark if mark[1] < now else None for name, mark in stamps.items()}


def _file_time(folder: Path) -> int:
    os.utime(folder)
    return folder.stat().st_ctime_ns


def files_of(root: Path, stamps: Stamps, skip: Callable[[str], bool]) -> Iterator[FileOut]:
    """Goes by descriptor, because a session can make paths longer than the system takes."""
    stack = [("", *_enter(str(root), None))]
    try:
        while stack:
            prefix, folder, names = stack[-1]
            if not names:
                os.close(stack.pop()[1])
                continue
            name = names.pop()
            path, status = prefix + name, os.lstat(name, dir_fd=folder)
            mode = status.st_mode
            if stat.S_ISDIR(mode):
                if not skip(f"{path}/"):
                    stack.append((f"{path}/", *_enter(name, folder)))
            elif (stat.S_ISREG(mode) or stat.S_ISLNK(mode)) and not skip(path):
                untouched = stamps.get(path) == (status.st_ino, status.st_ctime_ns)
                read = None if untouched else functools.partial(_read, name, folder, mode)
                if stat.S_ISLNK(mode):
                    yield FileOut(path, "symlink", status.st_size, read)
                else:
                    yield FileOut(path, "executable" if mode & stat.S_IXUSR else "file", status.st_size, read)
    finally:
        for _, folder, _ in stack:
            os.close(folder)


def _enter(name: str, parent: int | None) -> tuple[int, list[str]]:
    os.chmod(name, 0o700, dir_fd=parent)
    folder = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    return folder, sorted(os.listdir(folder), reverse=True)


def _read(name: str, folder: int, mode: int) -> bytes:
    if stat.S_ISLNK(mode):
        return os.readlink(os.fsencode(name), dir_fd=folder)
    if not mode & stat.S_IRUSR:
        os.chmod(name, mode | stat.S_IRUSR, dir_fd=folder)
    with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=folder), "rb") as file:
        return file.read()

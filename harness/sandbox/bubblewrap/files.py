"""Read a workspace from outside, trusting nothing in it."""

import functools
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from harness.sandbox.hiding import walk
from harness.sandbox.protocol import FileOut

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


def stamp(root: Path, only: Iterable[str] | None = None) -> Stamps:
    """Of everything below `root`, parents first. Empty on a file system that does not stamp every write."""
    if not stamps_every_write(root.stat().st_dev):
        return {}
    found = walk(root) if only is None else ((name, os.lstat(root / name)) for name in only)
    stamps = {name: (status.st_ino, status.st_ctime_ns) for name, status in found}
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

"""Fresh copies of a workspace."""

import asyncio
import os
import secrets
from collections import defaultdict
from pathlib import Path

from harness.sandbox.hiding import walk
from harness.sandbox.keeper import ProcessGroup, raise_if_disk_is_full
from harness.sandbox.protocol import SandboxDied
from harness.sandbox.tasks import in_thread

# Many small files unpack in little more than half the time that they take to copy. Large ones do not,
# and on some file systems `cp` clones them for nothing.
MANY_FILES = 500
_SMALL_BYTES = 32 << 10


class Copier:
    def __init__(self, group: ProcessGroup, scratch: Path) -> None:
        self._group = group
        self._scratch = scratch
        self._archives: dict[Path, Path | None] = {}
        self._locks: dict[Path, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def copy(self, source: Path, target: Path, *, constant: bool) -> None:
        """Into an empty folder, with modes and times. The source's owners and hard links stay behind."""
        source = source.resolve()
        if constant and (archive := await self._archive(source)):
            await self._call("tar", "-xpf", archive, "--no-same-owner", cwd=target)
        else:
            await self._call("cp", "-RPT", "--preserve=mode,timestamps", "--reflink=auto", source, target)

    async def _archive(self, source: Path) -> Path | None:
        async with self._locks[source]:
            if source not in self._archives:
                archive = None
                if await in_thread(_has_many_small_files, source):
                    archive = self._scratch / f"{secrets.token_hex(8)}.tar"
                    await self._call("tar", "-cf", archive, "--hard-dereference", ".", cwd=source)
                self._archives[source] = archive
            return self._archives[source]

    async def _call(self, *argv: str | Path, cwd: Path | None = None) -> None:
        env = {"PATH": os.environ.get("PATH", os.defpath), "LC_ALL": "C"}
        if failure := await self._group.call(argv, env=env, cwd=cwd):
            # tar reports a short write without its cause.
            raise_if_disk_is_full(self._scratch)
            raise SandboxDied(f"Could not copy the workspace: {failure[:1000]}")


def _has_many_small_files(source: Path) -> bool:
    sizes = [status.st_size for _, status in walk(source)]
    return len(sizes) >= MANY_FILES and sum(sizes) <= len(sizes) * _SMALL_BYTES

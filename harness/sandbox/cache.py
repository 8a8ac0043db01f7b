"""Things that are built once on a machine, under the user's cache folder."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from harness.common.disk import try_lock
from harness.common.errors import Refused
from harness.common.tasks import in_thread
from harness.sandbox.scratch import remove


def cache_root() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "headwater-probe"


async def cached(kind: str, key: str, build: Callable[[Path], Awaitable[None]]) -> Path:
    """Returns the folder that `build` filled. It appears whole or not at all, and one process builds it."""
    name = f"{kind}-{key[:32]}"
    folder, partial = cache_root() / name, cache_root() / f"{name}.partial"
    if folder.is_dir():
        return folder
    async with sole_builder(name):
        if not folder.is_dir():
            await in_thread(remove, partial)
            partial.mkdir()
            try:
                await build(partial)
                partial.rename(folder)
            finally:
                await in_thread(remove, partial)
    return folder


@asynccontextmanager
async def sole_builder(name: str) -> AsyncIterator[None]:
    try:
        cache_root().mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (cache_root() / f"{name}.lock").open("w")
    except (PermissionError, NotADirectoryError) as error:
        raise Refused(
            f"Cannot write the cache at {cache_root()}: {error.strerror}. "
            "Set XDG_CACHE_HOME to a folder that you can write."
        ) from error
    with lock:
        while not try_lock(lock):
            await asyncio.sleep(0.05)
        yield


def sweep_cache() -> None:
    """Removes what killed builders left."""
    for partial in cache_root().glob("*.partial"):
        with suppress(OSError), partial.with_suffix(".lock").open("w") as lock:
            if try_lock(lock):
                remove(partial)

"""Picks the kind of sandbox, and gets its toolchain ready."""

import resource
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

from harness.common.errors import Refused
from harness.sandbox.bubblewrap.backend import open_bubblewrap, why_no_bubblewrap
from harness.sandbox.cache import sweep_cache
from harness.sandbox.mounts import checked_mounts, everything_hidden
from harness.sandbox.process_group import open_process_group
from harness.sandbox.protocol import Backend, Toolchain

_OPEN_FILES = 10240  # macOS may refuse more, whatever its hard limit says.


@asynccontextmanager
async def open_backend(
    kind: Literal["auto", "bubblewrap", "docker"],
    toolchain: Toolchain,
    *,
    scratch: Path,
    hidden: Sequence[Path],
    say: Callable[[str], None],
    hidden_commands: Sequence[str] = (),
) -> AsyncIterator[Backend]:
    """Opens a backend. `auto` is bubblewrap where it works and no image is named, and otherwise Docker.

    Sandboxes live under `scratch`. No sandbox sees `hidden`, even below /usr or a mount.
    """
    if kind == "bubblewrap" and toolchain.image:
        raise Refused("sandbox.image needs Docker. Use `--sandbox docker`, or remove sandbox.image.")
    unseen = everything_hidden([*hidden, scratch], hidden_commands)
    toolchain = replace(toolchain, mounts=checked_mounts(toolchain.mounts, unseen))
    _allow_open_files()
    sweep_cache()
    async with AsyncExitStack() as stack:
        group, obstacle = stack.enter_context(open_process_group()), None
        if kind == "bubblewrap" or (kind == "auto" and sys.platform == "linux" and not toolchain.image):
            obstacle = await why_no_bubblewrap(group, scratch)
            if obstacle is None:
                yield await open_bubblewrap(toolchain, group, scratch, unseen, say)
                return
            if kind == "bubblewrap":
                raise Refused(f"{obstacle}\nOr use `--sandbox docker`.")
        from harness.sandbox.container.backend import open_docker  # The SDK is slow to import.

        try:
            backend = await stack.enter_async_context(open_docker(toolchain, group, unseen, say))
        except Refused as error:
            if obstacle:
                raise Refused(f"{obstacle}\nDocker does not work either. {error}") from error
            raise
        if obstacle:
            say(f"{obstacle}\nDocker is used instead. `--sandbox docker` chooses it without this note.")
        yield backend


def _allow_open_files() -> None:
    """Raises the limit on open files. Each command takes a few, and the usual limit is 256 or 1024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))

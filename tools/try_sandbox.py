"""Runs a command in the sandbox that a run would choose, and fails with the reason if there is none."""

import asyncio
import sys

from harness.common.errors import Refused
from harness.sandbox.choose import open_backend
from harness.sandbox.command import run
from harness.sandbox.protocol import Contents, Toolchain
from harness.sandbox.scratch import scratch_folder


async def try_sandbox() -> None:
    with scratch_folder() as scratch:
        async with (
            open_backend("auto", Toolchain(), scratch=scratch, hidden=[], say=print) as backend,
            backend.open(Contents()) as sandbox,
        ):
            done = await run(sandbox, ["sh", "-ec", "git --version; python --version"], timeout=60)
    if done.code:
        raise Refused(f"A command failed in {backend.name}: {done.stderr.decode(errors='replace')}")
    print(f"The sandbox works, with {backend.name}.")


if __name__ == "__main__":
    try:
        asyncio.run(try_sandbox())
    except Refused as error:
        sys.exit(f"Set-up found no sandbox that works.\n{error}")

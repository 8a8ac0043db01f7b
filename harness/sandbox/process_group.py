"""Host processes that a terminal's Ctrl-C does not reach, and that die with the harness."""

import asyncio
import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.common.disk import raise_if_full
from harness.common.tasks import finish


@dataclass(frozen=True)
class ProcessGroup:
    id: int
    """The process group to start children in."""

    async def call(
        self, argv: Sequence[str | Path], *, env: Mapping[str, str], cwd: Path | None = None
    ) -> str | None:
        """Runs a helper. Returns what it said if it failed, and raises OSError if the disk is full."""
        read, write = os.pipe()
        with open(read, "rb", buffering=0) as source, open(write, "wb", buffering=0) as sink:
            helper = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=sink,
                stderr=sink,
                env=env,
                cwd=cwd,
                process_group=self.id,
            )
            sink.close()
            output = asyncio.StreamReader()
            try:
                loop = asyncio.get_running_loop()
                pipe, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(output), source)
                try:
                    said = (await output.read()).decode(errors="replace").strip()
                finally:
                    pipe.close()
            except BaseException:
                helper.kill()
                raise
            finally:
                await finish(asyncio.to_thread(helper.wait))
        if helper.returncode == 0:
            return None
        raise_if_full(said)
        return said or f"exit code {helper.returncode}"


@contextmanager
def open_process_group() -> Iterator[ProcessGroup]:
    """Opens a group whose leader kills it when its input ends, as it does however the harness ends.

    The parent-death signal alone leaves a gap: bubblewrap asks for it only after its set-up.
    """
    argv = ["/bin/sh", "-c", "trap '' HUP TTIN TTOU; read _; kill -9 0"]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        argv, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, env={}, process_group=0
    ) as leader:
        yield ProcessGroup(leader.pid)

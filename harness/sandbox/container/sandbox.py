"""One container, driven through the supervisor that runs in it."""

import asyncio
import errno
import itertools
import os
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import Any, Literal

from harness.sandbox.command import SYSTEM_PATH, environment, script
from harness.sandbox.container.archive import files_of
from harness.sandbox.container.engine import Engine
from harness.sandbox.container.link import Link
from harness.sandbox.container.process import ContainerProcess
from harness.sandbox.inside.wire import Stream, Wire, carry
from harness.sandbox.protocol import Contents, FileOut, Process, SandboxDied


def _no_space() -> OSError:
    return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), "the Docker engine's disk")


class ContainerSandbox:
    def __init__(self, engine: Engine, name: str, contents: Contents, image_env: Mapping[str, str]) -> None:
        self.exhausted: Literal["memory", "processes"] | None = None
        self.link = Link()
        self._engine, self._name, self._contents, self._image_env = engine, name, contents, image_env
        self._wire = Wire(self.link.write, self._hear)
        self._numbers = itertools.count(1, 3)
        self._running: dict[int, ContainerProcess] = {}
        self._tasks: set[asyncio.Future[None]] = set()
        self._readings: list[Generator[FileOut, None, None]] = []
        self._ready, self._stopped = asyncio.Event(), asyncio.Event()
        self._stopping = self._full = False
        self._death: str | None = None

    def receive(self, data: bytes) -> None:
        """The container's output: empty at its end."""
        if data:
            self._wire.feed(data)
            return
        said = self.link.stderr.decode(errors="replace").strip()
        self._death = f"The container ended: {said or 'it was stopped from outside'}"
        self._wire.close()
        while self._running:
            self._running.popitem()[1].ended(SandboxDied(self._death))
        self._ready.set()
        self._stopped.set()

    def _hear(self, message: dict[str, Any]) -> None:
        match message:
            case {"exit": number, "code": code, "full": full} if number in self._running:
                self._running.pop(number).ended(_no_space() if full else code)
            case {"connect": number}:
                streams = self._wire.stream(number + 1), self._wire.stream(number)
                self._keep(asyncio.ensure_future(self._connect(*streams)))
            case {"exhausted": limit}:
                self.exhausted = self.exhausted or limit
            case {"ready": _}:
                self._ready.set()
            case {"stopped": _, "full": full}:
                self._full = full
                self._stopped.set()

    def _keep(self, task: asyncio.Future[None]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _connect(self, outgoing: Stream, incoming: Stream) -> None:
        try:
            reader, writer = await asyncio.open_unix_connection(self._contents.channel)
        except OSError:
            incoming.refuse()
            outgoing.end()
        else:
            await carry(reader, writer, outgoing, incoming)

    async def ready(self) -> None:
        await self._ready.wait()
        if self._death:
            raise SandboxDied(self._death)

    async def start(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        stdin: bool = False,
        private: bool = False,
    ) -> Process:
        if self._death or self._stopping:
            raise SandboxDied(self._death or "The sandbox has been stopped")
        own = environment(self._contents, env, self._image_env.get("PATH", SYSTEM_PATH))
        text = script(argv, self._contents.limits).decode("latin-1")
        number = next(self._numbers)
        process = self._running[number] = ContainerProcess(self._wire, number)
        for task in process.tasks:
            self._keep(task)
        self._wire.tell(start=number, script=text, env={**self._image_env, **own}, private=private)
        if not stdin:
            await process.end_input()
        return process

    async def stop(self) -> None:
        self._stopping = True
        self._wire.tell(stop=True)
        await self._stopped.wait()

    def files(self, skip: Callable[[str], bool]) -> Iterator[FileOut]:
        if not self._stopped.is_set():
            raise RuntimeError("Stop the sandbox before reading its files")
        if self._full:
            raise _no_space()
        self._readings.append(files_of(self._engine.api, self._name, skip))
        return self._readings[-1]

    async def discard(self) -> None:
        # The engine removes no container while its archive is being read.
        for reading in self._readings:
            if not reading.gi_running:  # type: ignore[attr-defined]
                reading.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

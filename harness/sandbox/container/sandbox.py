"""One container, driven through the supervisor that runs in it."""

import asyncio
import itertools
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import Any, Literal

from harness.common.disk import no_space
from harness.common.tasks import cancel_all, ends_within
from harness.sandbox.command import SYSTEM_PATH, environment, script
from harness.sandbox.container.archive import files_of
from harness.sandbox.container.engine import CALL_SECONDS, Engine
from harness.sandbox.container.link import Link
from harness.sandbox.inside.wire import Stream, Wire
from harness.sandbox.protocol import LINE_BYTES, Contents, FileOut, Process, SandboxDied

_DISK = "the Docker engine's disk"


class _OutputTransport(asyncio.ReadTransport):
    """Feeds a reader from a stream, and waits while the reader is full."""

    def __init__(self, stream: Stream) -> None:
        super().__init__()
        self.reader = asyncio.StreamReader(LINE_BYTES)
        self.reader.set_transport(self)
        self._room = asyncio.Event()
        self._room.set()
        self.task = asyncio.ensure_future(self._feed(stream))
        self.task.add_done_callback(lambda _: self.reader.feed_eof())

    def pause_reading(self) -> None:
        self._room.clear()

    def resume_reading(self) -> None:
        self._room.set()

    async def _feed(self, stream: Stream) -> None:
        while await self._room.wait() and (data := await stream.receive()):
            self.reader.feed_data(data)


class ContainerProcess:
    """A process in a container. Its three streams have its own number and the next two."""

    def __init__(self, wire: Wire, number: int) -> None:
        self._wire, self._number = wire, number
        self._input = wire.stream(number)
        outputs = _OutputTransport(wire.stream(number + 1)), _OutputTransport(wire.stream(number + 2))
        self.stdout, self.stderr = (output.reader for output in outputs)
        self.tasks = [output.task for output in outputs]
        self._ended = asyncio.Event()
        self._result: int | Exception = SandboxDied("The command has not ended")

    def ended(self, result: int | Exception) -> None:
        """Records its exit code, or the error that `wait` raises."""
        self._result = result
        self._input.end()
        self._ended.set()

    async def send(self, data: bytes) -> None:
        await self._input.send(data)

    async def end_input(self) -> None:
        self._input.end()

    async def wait(self) -> int:
        await self._ended.wait()
        if isinstance(self._result, Exception):
            raise self._result
        return self._result

    async def kill(self) -> None:
        if not self._ended.is_set():
            self._wire.tell(kill=self._number)
            await self._ended.wait()


class ContainerSandbox:
    def __init__(
        self, engine: Engine, name: str, link: Link, contents: Contents, image_env: Mapping[str, str]
    ) -> None:
        self.exhausted: Literal["memory", "processes"] | None = None
        self._link = link
        self._engine, self._name, self._contents, self._image_env = engine, name, contents, image_env
        self._wire = Wire(link.write, self._hear)
        self._numbers = itertools.count(1, 3)
        self._running: dict[int, ContainerProcess] = {}
        self._tasks: set[asyncio.Future[None]] = set()
        self._readings: list[Generator[FileOut, None, None]] = []
        self._ready, self._stopped = asyncio.Event(), asyncio.Event()
        self._stopping = self._full = False
        self._death: str | None = None
        self._keep(asyncio.ensure_future(self._listen()))

    async def _listen(self) -> None:
        """Reads the container's output until it ends or falls silent."""
        silent_seconds = 0

        def take(data: bytes) -> None:
            nonlocal silent_seconds
            silent_seconds = 0
            self._wire.feed(data)

        self._keep(reading := asyncio.ensure_future(self._link.read(take)))
        while not await ends_within(reading, 1):
            silent_seconds += 1
            if silent_seconds > CALL_SECONDS:
                reading.cancel()
                return self._die(f"The container has not answered for {CALL_SECONDS} seconds")
        return self._die(f"The container ended: {self._link.complaint or 'it was stopped from outside'}")

    def _die(self, reason: str) -> None:
        """Ends every wait on the container."""
        self._death = self._death or reason
        self._wire.close()
        while self._running:
            self._running.popitem()[1].ended(SandboxDied(self._death))
        self._ready.set()
        self._stopped.set()

    def _hear(self, message: dict[str, Any]) -> None:
        match message:
            case {"exit": number, "code": code, "full": full} if number in self._running:
                self._running.pop(number).ended(no_space(_DISK) if full else code)
            case {"connect": number}:
                self._wire.accept(number, lambda: asyncio.open_unix_connection(self._contents.channel))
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
        if self._death:
            raise SandboxDied(self._death)
        if self._full:
            raise no_space(_DISK)
        self._readings.append(files_of(self._engine.api, self._name, skip))
        return self._readings[-1]

    async def discard(self) -> None:
        # The engine removes no container while its archive is being read.
        for reading in self._readings:
            if not reading.gi_running:  # type: ignore[attr-defined]
                reading.close()
        self._die("The sandbox has been closed")
        await cancel_all([*self._tasks, *self._wire.connections])

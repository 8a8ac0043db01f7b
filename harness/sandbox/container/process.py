"""One command in a container, seen from the harness."""

import asyncio

from harness.sandbox.inside.wire import Stream, Wire
from harness.sandbox.protocol import LINE_BYTES, SandboxDied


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
    """Its three streams have its own number and the next two."""

    def __init__(self, wire: Wire, number: int) -> None:
        self._wire, self._number = wire, number
        self._input = wire.stream(number)
        outputs = _OutputTransport(wire.stream(number + 1)), _OutputTransport(wire.stream(number + 2))
        self.stdout, self.stderr = (output.reader for output in outputs)
        self.tasks = [output.task for output in outputs]
        self._ended = asyncio.Event()
        self._result: int | Exception = SandboxDied("The command has not ended")

    def ended(self, result: int | Exception) -> None:
        """With its exit code, or what `wait` raises."""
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

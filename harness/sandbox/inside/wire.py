"""Many byte streams and messages over one connection: the container's standard input and output."""

from __future__ import annotations

import asyncio
import itertools
import json
import struct
from collections.abc import Awaitable, Callable
from typing import Any

CHUNK = 1 << 18
_HEADER = struct.Struct("!cII")
_MESSAGE, _DATA, _TAKEN, _UNWANTED = b"M", b"D", b"T", b"U"
_FIRST_CONNECTION = 1 << 31  # The harness numbers its commands' streams from 1.


class Stream:
    """One direction of one stream. One chunk is under way at a time, so a slow reader blocks no other."""

    def __init__(self, wire: Wire, number: int) -> None:
        self._wire, self._number = wire, number
        self.arrived: asyncio.Queue[bytes] = asyncio.Queue()
        self.answers: asyncio.Queue[bool] = asyncio.Queue()
        self._turn = asyncio.Lock()

    async def send(self, data: bytes) -> bool:
        """False once the other side wants no more."""
        async with self._turn:
            for start in range(0, len(data), CHUNK):
                if self._number not in self._wire.streams:
                    return False
                self._wire.frame(_DATA, self._number, data[start : start + CHUNK])
                if not await self.answers.get():
                    return False
        return True

    async def receive(self) -> bytes:
        """Empty at the end."""
        data = await self.arrived.get()
        if data:
            self._wire.frame(_TAKEN, self._number)
        return data

    def end(self) -> None:
        """By the sender."""
        self._wire.frame(_DATA, self._number)
        self.forget()

    def refuse(self) -> None:
        """By the receiver."""
        self._wire.frame(_UNWANTED, self._number)
        self.forget()

    def forget(self) -> None:
        self._wire.streams.pop(self._number, None)
        self.arrived.put_nowait(b"")
        self.answers.put_nowait(False)

    async def fill_from(self, reader: asyncio.StreamReader) -> bool:
        """Whether all of it was wanted."""
        try:
            while data := await reader.read(CHUNK):
                if not await self.send(data):
                    return False
        except OSError:
            return False
        finally:
            self.end()
        return True

    async def drain_into(self, writer: asyncio.StreamWriter) -> None:
        try:
            while data := await self.receive():
                writer.write(data)
                await writer.drain()
            writer.write_eof()
        except (OSError, RuntimeError):
            self.refuse()


class Wire:
    def __init__(self, write: Callable[[bytes], None], on_message: Callable[[dict[str, Any]], None]) -> None:
        self._write, self._on_message = write, on_message
        self._buffer = bytearray()
        self._numbers = itertools.count(_FIRST_CONNECTION, 2)
        self.streams: dict[int, Stream] = {}
        self.connections: set[asyncio.Future[None]] = set()
        """The tasks that carry what `accept` took."""

    def stream(self, number: int) -> Stream:
        """Both sides make a stream before they use it: what comes for an unknown one is dropped."""
        self.streams[number] = Stream(self, number)
        return self.streams[number]

    def tell(self, **message: object) -> None:
        self.frame(_MESSAGE, 0, json.dumps(message).encode())

    async def offer(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, **details: object
    ) -> None:
        """Carries a client's connection to the other side, which hears `connect` and calls `accept`."""
        number = next(self._numbers)
        outgoing, incoming = self.stream(number), self.stream(number + 1)
        self.tell(connect=number, **details)
        await _carry(reader, writer, outgoing, incoming)

    def accept(
        self, number: int, connect: Callable[[], Awaitable[tuple[asyncio.StreamReader, asyncio.StreamWriter]]]
    ) -> None:
        """Joins an offered connection to the one that `connect` opens."""
        outgoing, incoming = self.stream(number + 1), self.stream(number)

        async def join() -> None:
            try:
                reader, writer = await connect()
            except OSError:
                incoming.refuse()
                outgoing.end()
            else:
                await _carry(reader, writer, outgoing, incoming)

        task = asyncio.ensure_future(join())
        self.connections.add(task)
        task.add_done_callback(self.connections.discard)

    def frame(self, kind: bytes, number: int, payload: bytes = b"") -> None:
        self._write(_HEADER.pack(kind, number, len(payload)) + payload)

    def feed(self, data: bytes) -> None:
        self._buffer += data
        while len(self._buffer) >= _HEADER.size:
            kind, number, size = _HEADER.unpack_from(self._buffer)
            end = _HEADER.size + size
            if len(self._buffer) < end:
                return
            payload = bytes(self._buffer[_HEADER.size : end])
            del self._buffer[:end]
            self._dispatch(kind, self.streams.get(number), payload)

    def _dispatch(self, kind: bytes, stream: Stream | None, payload: bytes) -> None:
        if kind == _MESSAGE:
            self._on_message(json.loads(payload))
        elif stream and kind == _TAKEN:
            stream.answers.put_nowait(True)
        elif stream and payload:
            stream.arrived.put_nowait(payload)
        elif stream:
            stream.forget()

    def close(self) -> None:
        for stream in list(self.streams.values()):
            stream.forget()


async def _carry(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, outgoing: Stream, incoming: Stream
) -> None:
    """Join a socket to a pair of streams, with half-closes, until both directions have ended."""
    receiving = asyncio.ensure_future(incoming.drain_into(writer))
    try:
        await outgoing.fill_from(reader)
        await receiving
    finally:
        receiving.cancel()
        writer.close()

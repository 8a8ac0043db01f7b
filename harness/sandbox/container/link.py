"""The standard streams of a process in a container, on a connection that the engine has handed over.

The event loop reads and writes it. Two threads could not share one TLS connection safely.
"""

import asyncio
import json
import re
import struct
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from harness.common.tasks import cancel_all, ends_within, in_thread
from harness.sandbox.container.transport import Dialer

_FRAME = struct.Struct("!BxxxI")
_STDOUT = 1
_KEPT_ERROR_BYTES = 2000


@dataclass
class Link:
    _reader: asyncio.StreamReader
    _writer: asyncio.StreamWriter
    _stderr: bytes = b""

    @property
    def complaint(self) -> str:
        """The end of its standard error."""
        return self._stderr.decode(errors="replace").strip()

    def write(self, data: bytes) -> None:
        if not self._writer.is_closing():
            self._writer.write(data)

    async def read(self, on_output: Callable[[bytes], None]) -> None:
        """Passes its standard output on, until the process or the connection ends."""
        with suppress(OSError, asyncio.IncompleteReadError):
            while True:
                stream, size = _FRAME.unpack(await self._reader.readexactly(_FRAME.size))
                data = await self._reader.readexactly(size)
                if stream == _STDOUT:
                    on_output(data)
                else:
                    self._stderr = (self._stderr + data)[-_KEPT_ERROR_BYTES:]

    async def read_within(self, on_output: Callable[[bytes], None], seconds: float) -> bool:
        """Reads for so long at most, and says whether the streams ended."""
        reading = asyncio.ensure_future(self.read(on_output))
        try:
            return await ends_within(reading, seconds)
        finally:
            await cancel_all([reading])


async def open_link(stack: ExitStack, dialer: Dialer, path: str, body: object, seconds: float) -> Link:
    """Makes a request that the engine answers with streams. `stack` closes them. Raises OSError."""
    connections = []
    try:
        await in_thread(lambda: connections.append(dialer.dial()))
    except asyncio.CancelledError:
        for connection in connections:
            connection.close()
        raise
    tls, content = dialer.endpoint.tls, json.dumps(body) if body else ""
    name = dialer.endpoint.address.hostname if tls else None
    async with asyncio.timeout(seconds):
        reader, writer = await asyncio.open_connection(sock=connections[0], ssl=tls, server_hostname=name)
        stack.callback(writer.transport.abort)
        writer.write(
            f"POST {dialer.prefix}{path} HTTP/1.1\r\nHost: {dialer.host}\r\n"
            "Connection: Upgrade\r\nUpgrade: tcp\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(content)}\r\n\r\n{content}".encode()
        )
        try:
            head = await reader.readuntil(b"\r\n\r\n")
        except asyncio.IncompleteReadError:
            raise ConnectionError("the engine closed the connection") from None
        if not re.match(rb"HTTP/\S+ (101|200) ", head):
            said = head.partition(b"\r\n")[0] + b" " + await reader.read(_KEPT_ERROR_BYTES)
            raise ConnectionError(said.decode(errors="replace").strip())
    return Link(reader, writer)

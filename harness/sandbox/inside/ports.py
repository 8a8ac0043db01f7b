"""Listens on a container's loopback, and carries each connection to the harness over its standard streams."""

from __future__ import annotations

import asyncio
import functools
import sys
from contextlib import suppress

from .streams import reader_of, writer_of
from .wire import CHUNK, Wire


async def _serve(ports: list[int]) -> None:
    orders = asyncio.StreamReader(CHUNK)
    await reader_of(sys.stdin.buffer, orders)
    output = await writer_of(sys.stdout.buffer)
    wire = Wire(output.write, lambda _: None)
    for port in ports:
        for address in ("127.0.0.1", "::1"):
            # A container may have no IPv6.
            with suppress(OSError):
                await asyncio.start_server(functools.partial(wire.offer, port=port), address, port)
    wire.tell(ready=True)
    while data := await orders.read(CHUNK):
        wire.feed(data)


def main() -> None:
    asyncio.run(_serve([int(port) for port in sys.argv[1:]]))

"""A child's standard streams, as asyncio streams."""

from __future__ import annotations

import asyncio
import os
import socket
from typing import BinaryIO, NamedTuple


class Ends(NamedTuple):
    ours: BinaryIO
    theirs: BinaryIO


def end_pair(private: bool, *, inward: bool = False) -> Ends:
    """Any process of the same user can open a pipe through /proc/PID/fd. None can open a socket."""
    read, write = (end.detach() for end in socket.socketpair()) if private else os.pipe()
    source, sink = open(read, "rb", buffering=0), open(write, "wb", buffering=0)  # noqa: SIM115
    return Ends(sink, source) if inward else Ends(source, sink)


async def reader_of(end: BinaryIO, reader: asyncio.StreamReader) -> asyncio.ReadTransport:
    loop = asyncio.get_running_loop()
    transport, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), end)
    return transport


async def writer_of(end: BinaryIO) -> asyncio.StreamWriter:
    loop = asyncio.get_running_loop()
    transport, protocol = await loop.connect_write_pipe(
        lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), end
    )
    return asyncio.StreamWriter(transport, protocol, None, loop)

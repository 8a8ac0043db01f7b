"""Runs inside the agent's sandbox as a stdio MCP server, and carries both streams over the channel.

Arguments: the socket and the route. It uses the standard library alone.
"""

from __future__ import annotations

import contextlib
import http.client
import os
import socket
import sys
import threading


def send_input(channel: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := os.read(0, 1 << 16):
            channel.sendall(b"%x\r\n%s\r\n" % (len(data), data))
        channel.sendall(b"0\r\n\r\n")


def main(address: str, route: str) -> None:
    channel = socket.socket(socket.AF_UNIX)
    channel.connect(address)
    channel.sendall(
        f"POST {route} HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n".encode()
    )
    threading.Thread(target=send_input, args=(channel,), daemon=True).start()
    response = http.client.HTTPResponse(channel)
    with contextlib.suppress(OSError, http.client.HTTPException):
        response.begin()
        while data := response.read1(1 << 16):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])

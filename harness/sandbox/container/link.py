"""A container's standard streams, on the event loop."""

import asyncio
import queue
import socket
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from docker.utils.socket import STDOUT, SocketError, frames_iter

from harness.sandbox.container.engine import Engine
from harness.sandbox.tasks import in_thread


class Link:
    """Uses two threads, because the SDK's socket may be TLS or SSH, which the loop cannot take over."""

    def __init__(self) -> None:
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._attached: Any = None
        self.stderr = b""

    def write(self, data: bytes) -> None:
        self._outbox.put(data)

    @asynccontextmanager
    async def attached(
        self, engine: Engine, container: str, on_output: Callable[[bytes], None]
    ) -> AsyncIterator[None]:
        """Attach, then start the container. `on_output` gets empty bytes when it has ended."""
        loop = asyncio.get_running_loop()

        def attach() -> None:
            streams = dict.fromkeys(("stdin", "stdout", "stderr", "stream"), 1)
            self._attached = engine.api.attach_socket(container, streams)
            self._socket.settimeout(None)
            self._threads = [
                threading.Thread(target=self._read, args=(loop, on_output), daemon=True),
                threading.Thread(target=self._send, daemon=True),
            ]
            for thread in self._threads:
                thread.start()
            engine.api.start(container)

        try:
            await engine.call(attach)
            yield
        finally:
            await in_thread(self._close)

    @property
    def _socket(self) -> Any:
        return getattr(self._attached, "_sock", self._attached)

    def _read(self, loop: asyncio.AbstractEventLoop, on_output: Callable[[bytes], None]) -> None:
        with suppress(OSError, SocketError):
            for stream, data in frames_iter(self._attached, tty=False):  # type: ignore[no-untyped-call]
                if stream == STDOUT:
                    loop.call_soon_threadsafe(on_output, data)
                else:
                    self.stderr = (self.stderr + data)[-2000:]
        loop.call_soon_threadsafe(on_output, b"")

    def _send(self) -> None:
        with suppress(OSError):
            while (data := self._outbox.get()) is not None:
                self._socket.sendall(data)

    def _close(self) -> None:
        if self._attached is None:
            return
        self._outbox.put(None)
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        for thread in self._threads:
            thread.join()
        connection = self._socket
        self._attached._response.close()
        connection.close()

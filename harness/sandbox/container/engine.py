"""The Docker engine: labelled containers that are always removed, and their standard streams."""

import asyncio
import functools
import os
import queue
import socket
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import docker
from docker.context import ContextAPI
from docker.errors import APIError, DockerException, NotFound
from docker.types import LogConfig
from docker.utils import kwargs_from_env
from docker.utils.socket import STDOUT, SocketError, frames_iter
from urllib3.exceptions import HTTPError

from harness.common.disk import raise_if_full
from harness.common.errors import Refused
from harness.common.tasks import finish, in_thread
from harness.sandbox.protocol import SandboxDied
from harness.sandbox.provision import BUILD_SECONDS
from harness.sandbox.scratch import in_use

P = ParamSpec("P")
T = TypeVar("T")

OWNER = "headwater-probe.owner"
"""The scratch folder that a container's maker holds for as long as it lives."""
PLACE = "headwater-probe.place"
"""Where that path means something."""

_CALLS_AT_ONCE = 16
_ABANDONED_SECONDS = 86400
_REMOVAL_SECONDS = 120


def connect() -> docker.APIClient:
    """Connects to the engine that the `docker` command would use."""
    try:
        settings: dict[str, Any] = dict(kwargs_from_env())
        if not settings and (context := ContextAPI.get_current_context()):
            settings = {"base_url": context.Host, "tls": context.TLSConfig}
        api = docker.APIClient(**settings, timeout=10, max_pool_size=_CALLS_AT_ONCE)
    except (DockerException, OSError) as error:
        raise Refused(
            f"No Docker engine answers: {error}\n"
            "Install and start Docker, or point DOCKER_HOST at an engine that you may use."
        ) from error
    api.timeout = BUILD_SECONDS
    return api


@contextmanager
def engine_errors() -> Iterator[None]:
    """Raises the SDK's failures as the protocol's. Those of `requests` are OSErrors with no number."""
    try:
        yield
    except (DockerException, HTTPError, OSError) as error:
        raise_if_full(str(error))
        raise SandboxDied(f"Docker failed: {error}") from error


class Engine:
    def __init__(self, api: docker.APIClient, owner: Path) -> None:
        self.api, self.owner = api, owner
        # Its own threads, so that slow calls do not hold up the rest of the harness.
        self._threads = ThreadPoolExecutor(_CALLS_AT_ONCE, "docker")
        self._place = f"{socket.gethostname()} {os.getuid()} {owner.parent} {owner.parent.stat().st_dev}"

    def close(self) -> None:
        self._threads.shutdown()
        self.api.close()

    async def call(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Calls the SDK in a thread. A cancelled caller waits, so that nothing is made after the clean-up."""
        work = functools.partial(function, *args, **kwargs)
        with engine_errors():
            return await finish(asyncio.get_running_loop().run_in_executor(self._threads, work))

    @asynccontextmanager
    async def container(self, image: str, host: dict[str, Any], **config: Any) -> AsyncIterator[str]:
        """Creates a container. Its input ends with its first client, and it is removed when it exits."""
        name = f"headwater-probe-{os.urandom(8).hex()}"
        try:
            await self.call(
                self.api.create_container,
                image,
                name=name,
                labels={OWNER: str(self.owner), PLACE: self._place},
                stdin_open=True,
                healthcheck={"Test": ["NONE"]},
                use_config_proxy=False,
                host_config=self.api.create_host_config(
                    auto_remove=True, init=False, log_config=LogConfig(type="none"), **host
                ),
                **config,
            )
            yield name
        finally:
            await self.call(self._remove, name)

    def _remove(self, name: str) -> None:
        deadline = time.monotonic() + _REMOVAL_SECONDS
        with suppress(NotFound):
            while True:
                try:
                    return self.api.remove_container(name, v=True, force=True)
                except APIError as error:
                    # A conflict means that the engine is removing it already.
                    if error.status_code != 409 or time.monotonic() > deadline:
                        raise
                time.sleep(0.02)

    def sweep(self) -> None:
        """Removes the containers of dead runs."""
        for found in self.api.containers(all=True, filters={"label": OWNER}):
            owner, place = found["Labels"][OWNER], found["Labels"].get(PLACE)
            if place == self._place:
                dead = not in_use(Path(owner))
            else:
                # Another machine's: a started one ends with its client, and no live run waits this long.
                dead = found["State"] != "running" and time.time() - found["Created"] > _ABANDONED_SECONDS
            if owner and dead:
                self._remove(found["Id"])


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
        """Attaches to the container and starts it. `on_output` gets empty bytes when it has ended."""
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

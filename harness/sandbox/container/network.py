"""Gives a helper's container this machine's network, as far as the engine allows.

On Docker Desktop, a rootless engine or a remote one, the "host" network is not ours. There the container gets
a network of its own, and the ports that its job names are carried from our loopback to its own.
"""

import asyncio
import os
import re
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Set
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.common.tasks import cancel_all, ends_within, in_thread
from harness.sandbox.container.engine import CALL_SECONDS, Engine, inside_program
from harness.sandbox.container.link import Link
from harness.sandbox.inside.wire import Wire
from harness.sandbox.protocol import SandboxDied

_BOOT, _NAMESPACE = "/proc/sys/kernel/random/boot_id", "/proc/self/ns/net"


@dataclass(frozen=True)
class Route:
    """How containers reach what this machine reaches."""

    is_shared: bool
    """Whether the engine's "host" network is this process's own."""

    @property
    def settings(self) -> Mapping[str, Any]:
        if self.is_shared:
            return {"network_mode": "host"}
        return {"network_mode": "default", "sysctls": {"net.ipv4.ip_unprivileged_port_start": "0"}}

    @asynccontextmanager
    async def opened(
        self, engine: Engine, container: str, python: str, named: Set[int]
    ) -> AsyncIterator[None]:
        """While this is open, a running container's `localhost` has these ports of ours.

        One that does not listen here is left free, since the job may mean to listen on it.
        """
        if self.is_shared or not named or not (ports := named & await in_thread(listening_ports)):
            yield
            return
        argv = inside_program(python, "ports", *map(str, sorted(ports)))
        async with engine.executing(container, argv) as (_, link):
            carrier = _Carrier(link, ports)
            try:
                await carrier.ready()
                yield
            finally:
                await carrier.close()


class Network:
    """Finds the route once, when it is first needed, since that takes a container."""

    def __init__(self, engine: Engine, image: str) -> None:
        self._engine, self._image = engine, image
        self._route: Route | None = None
        self._finding = asyncio.Lock()

    async def route(self) -> Route:
        async with self._finding:
            self._route = self._route or Route(await self._is_shared())
        return self._route

    async def _is_shared(self) -> bool:
        if sys.platform != "linux":
            return False
        said = bytearray()
        show = ["/bin/sh", "-c", f"cat {_BOOT}; readlink {_NAMESPACE}"]
        # An engine that remaps users refuses the host's network altogether.
        with suppress(SandboxDied):
            async with self._engine.running(self._image, {"network_mode": "host"}, entrypoint=show) as (
                _,
                link,
            ):
                await link.read_within(said.extend, CALL_SECONDS)
        return said.decode(errors="replace").split() == own_network()


def own_network() -> list[str]:
    """Names the running kernel, and this process's network in it."""
    return [Path(_BOOT).read_text().strip(), os.readlink(_NAMESPACE)]


def listening_ports() -> set[int]:
    """Returns the TCP ports that listen on this machine. psutil would need root for that on macOS."""
    if sys.platform == "linux":
        tables = "".join(path.read_text() for path in Path("/proc/net").glob("tcp*"))
        return {int(port, 16) for port in re.findall(r":(\w{4}) 0+:0000 0A ", tables)}
    env = {"PATH": f"{os.environ.get('PATH', os.defpath)}:/usr/sbin"}
    try:
        table = subprocess.check_output(["netstat", "-an", "-p", "tcp"], env=env, timeout=CALL_SECONDS)
    except (OSError, subprocess.SubprocessError) as error:
        raise SandboxDied(f"Could not list this machine's ports with netstat: {error}") from error
    return {int(port) for port in re.findall(rb"\.(\d+) +\*\.\* +LISTEN", table)}


class _Carrier:
    """The harness's end of `inside/ports.py`."""

    def __init__(self, link: Link, ports: Set[int]) -> None:
        self._link, self._ports = link, ports
        self._wire = Wire(link.write, self._hear)
        self._listens = asyncio.get_running_loop().create_future()
        self._reading = asyncio.ensure_future(link.read(self._wire.feed))
        self._reading.add_done_callback(lambda _: self._listens.cancel())

    def _hear(self, message: dict[str, Any]) -> None:
        match message:
            case {"ready": _} if not self._listens.done():
                self._listens.set_result(None)
            case {"connect": number, "port": port} if port in self._ports:
                self._wire.accept(number, lambda: _connect(port))

    async def ready(self) -> None:
        if not await ends_within(self._listens, CALL_SECONDS) or self._listens.cancelled():
            reason = self._link.complaint or "it did not answer"
            raise SandboxDied(f"Could not carry this machine's ports into the container: {reason}")

    async def close(self) -> None:
        await cancel_all([self._reading, *self._wire.connections])


async def _connect(port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    try:
        return await asyncio.open_connection("127.0.0.1", port)
    except OSError:
        return await asyncio.open_connection("::1", port)

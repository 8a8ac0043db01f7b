"""The Docker engine: labelled containers that are always removed."""

import asyncio
import functools
import os
import socket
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
from urllib3.exceptions import HTTPError

from harness.campaign.errors import Refused
from harness.sandbox.furnish import BUILD_SECONDS
from harness.sandbox.keeper import raise_if_full
from harness.sandbox.protocol import SandboxDied
from harness.sandbox.scratch import in_use
from harness.sandbox.tasks import finish

P = ParamSpec("P")
T = TypeVar("T")

OWNER = "headwater-probe.owner"
"""The scratch folder that a container's maker holds for as long as it lives."""
PLACE = "headwater-probe.place"
"""Where that path means something."""

_CALLS_AT_ONCE = 16
_ABANDONED_SECONDS = 86400
_REMOVAL_SECONDS = 120


def connect(advice: str) -> docker.APIClient:
    """To the engine that the `docker` command would use."""
    try:
        settings: dict[str, Any] = dict(kwargs_from_env())
        if not settings and (context := ContextAPI.get_current_context()):
            settings = {"base_url": context.Host, "tls": context.TLSConfig}
        api = docker.APIClient(**settings, timeout=10, max_pool_size=_CALLS_AT_ONCE)
    except (DockerException, OSError) as error:
        raise Refused(
            f"{advice}\nNo Docker engine answers: {error}\n"
            "Install and start Docker, or point DOCKER_HOST at an engine that you may use.".strip()
        ) from error
    api.timeout = BUILD_SECONDS
    return api


@contextmanager
def engine_errors() -> Iterator[None]:
    """The SDK's failures as the protocol's. Those of `requests` are OSErrors with no number."""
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
        """A cancelled caller waits for it, so that nothing is made after the clean-up."""
        work = functools.partial(function, *args, **kwargs)
        with engine_errors():
            return await finish(asyncio.get_running_loop().run_in_executor(self._threads, work))

    @asynccontextmanager
    async def container(self, image: str, host: dict[str, Any], **config: Any) -> AsyncIterator[str]:
        """Not yet started. Its input ends with its first client, and it is removed when it exits."""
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
        """Remove the containers of dead runs."""
        for found in self.api.containers(all=True, filters={"label": OWNER}):
            owner, place = found["Labels"][OWNER], found["Labels"].get(PLACE)
            if place == self._place:
                dead = not in_use(Path(owner))
            else:
                # Another machine's: a started one ends with its client, and no live run waits this long.
                dead = found["State"] != "running" and time.time() - found["Created"] > _ABANDONED_SECONDS
            if owner and dead:
                self._remove(found["Id"])

"""The Docker engine: labelled containers that are always removed, and their standard streams."""

import asyncio
import functools
import os
import socket
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from docker.constants import DEFAULT_DOCKER_API_VERSION
from docker.errors import APIError, DockerException, NotFound
from docker.types import LogConfig
from urllib3.exceptions import HTTPError

from harness.common.disk import raise_if_full
from harness.common.errors import Refused
from harness.common.runlog import log
from harness.common.tasks import finish, in_thread
from harness.sandbox.container.endpoint import find_endpoint
from harness.sandbox.container.link import Link, open_link
from harness.sandbox.container.transport import CONNECT_SECONDS, Dialer, EngineClient
from harness.sandbox.protocol import SandboxDied
from harness.sandbox.scratch import in_use

P = ParamSpec("P")
T = TypeVar("T")

OWNER = "headwater-probe.owner"
"""The scratch folder that a container's maker holds for as long as it lives."""
PLACE = "headwater-probe.place"
"""Where that path means something."""

CALL_SECONDS = 120
"""How long the engine, or a container, may be silent."""

_CALLS_AT_ONCE = 16
_ABANDONED_SECONDS = 86400
_FAILURES = (DockerException, HTTPError, OSError)


def inside_program(python: str, module: str, *arguments: str) -> list[str]:
    """Returns the command that runs a module of `inside` in a container."""
    code = f"import sys; sys.path.append('/opt/probe'); from inside.{module} import main; main()"
    return [python, "-I", "-S", "-X", "utf8", "-c", code, *arguments]


@contextmanager
def engine_errors() -> Iterator[None]:
    """Raises the SDK's failures as the protocol's. Those of `requests` are OSErrors with no number."""
    try:
        yield
    except _FAILURES as error:
        raise_if_full(str(error))
        raise SandboxDied(f"Docker failed: {_reason(error)}") from error


def _reason(error: BaseException) -> str:
    """Returns what first went wrong, without the SDK's wrappers."""
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    if isinstance(error, APIError):
        return str(error.explanation or error)
    cause = error.__cause__ or error.__context__
    return _reason(cause) if isinstance(cause, _FAILURES) else str(error)


@asynccontextmanager
async def open_engine(owner: Path) -> AsyncIterator["Engine"]:
    """Connects to the engine that the `docker` command would use."""
    dialer = Dialer(find_endpoint())
    with closing(dialer):
        try:
            facts = await in_thread(_greet, dialer)
        except _FAILURES as error:
            raise Refused(
                f"No Docker engine answers at {dialer.endpoint}: {_reason(error)}\n"
                "Install and start Docker, or point DOCKER_HOST at an engine that you may use, such as "
                "Podman's socket."
            ) from error
        if facts["Os"] != "linux":
            raise Refused(
                f"The engine at {dialer.endpoint} runs {facts['Os']} containers. Switch it to Linux."
            )
        with closing(Engine(dialer, facts, owner)) as engine:
            yield engine


def _greet(dialer: Dialer) -> dict[str, Any]:
    with EngineClient(dialer, CONNECT_SECONDS, DEFAULT_DOCKER_API_VERSION) as client:
        match facts := client.version(api_version=False):
            case {"ApiVersion": str(), "Os": str(), "Arch": str()}:
                return facts
    raise DockerException("what answers there is not an engine")


class Engine:
    def __init__(self, dialer: Dialer, facts: Mapping[str, Any], owner: Path) -> None:
        self.dialer, self.owner = dialer, owner
        self.architecture: str = facts["Arch"]
        version = os.environ.get("DOCKER_API_VERSION") or facts["ApiVersion"]
        self.api = EngineClient(dialer, CALL_SECONDS, version, _CALLS_AT_ONCE)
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
    async def running(
        self, image: str, host: Mapping[str, Any], **config: Any
    ) -> AsyncIterator[tuple[str, Link]]:
        """Starts a container, and yields its name and streams. It is removed on leaving, or when it exits."""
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
            async with self._link(f"/containers/{name}/attach?stream=1&stdin=1&stdout=1&stderr=1") as link:
                await self.call(self.api.start, name)
                yield name, link
        finally:
            try:
                await self.call(self._remove, name)
            except SandboxDied as error:
                # The work that it did stands, and the next run sweeps it away.
                log(f"could not remove the container {name}: {error}")

    @asynccontextmanager
    async def executing(
        self, container: str, argv: Sequence[str], *, stdin: bool = True, **options: Any
    ) -> AsyncIterator[tuple[str, Link]]:
        """Starts one more process in a container, and yields its id and streams."""
        id = (await self.call(self.api.exec_create, container, list(argv), stdin=stdin, **options))["Id"]
        async with self._link(f"/exec/{id}/start", {"Detach": False, "Tty": False}) as link:
            yield id, link

    async def exit_code(self, id: str) -> int:
        """Returns the code of a process from `executing`. Its streams may end before the engine has that."""
        deadline = time.monotonic() + CALL_SECONDS
        while (state := await self.call(self.api.exec_inspect, id))["Running"] or state["ExitCode"] is None:
            if time.monotonic() > deadline:
                raise SandboxDied("Docker failed: the connection to a command broke while it ran")
            await asyncio.sleep(0.05)
        return int(state["ExitCode"])

    @asynccontextmanager
    async def _link(self, path: str, body: object = None) -> AsyncIterator[Link]:
        with ExitStack() as stack:
            with engine_errors():
                link = await open_link(
                    stack, self.dialer, f"/v{self.api.api_version}{path}", body, CALL_SECONDS
                )
            yield link

    def _remove(self, name: str) -> None:
        deadline = time.monotonic() + CALL_SECONDS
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

"""Gets the image ready, and opens containers on it."""

import ssl
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from harness.common.errors import Refused
from harness.common.tasks import finish
from harness.common.value import digest
from harness.sandbox.command import THREADS_PER_PROCESS, UID
from harness.sandbox.container.archive import sending
from harness.sandbox.container.engine import Engine, inside_program, open_engine
from harness.sandbox.container.images import (
    DEFAULT_IMAGE,
    Image,
    agent_image,
    base_image,
    python_of,
    toolchain_image,
)
from harness.sandbox.container.network import Network
from harness.sandbox.container.sandbox import ContainerSandbox
from harness.sandbox.mounts import mounts_digest, require_runnable
from harness.sandbox.process_group import ProcessGroup
from harness.sandbox.protocol import (
    CHANNEL,
    GIVEN,
    HOME,
    WORKSPACE,
    Backend,
    Contents,
    Sandbox,
    SandboxDied,
    Toolchain,
)
from harness.sandbox.scratch import scratch_folder

_SUPERVISOR_BYTES = 64 << 20
_AUTHORITIES = ".certificates.pem"


@dataclass(frozen=True)
class Docker:
    engine: Engine
    network: Network
    image: Image
    python: str
    digest: str
    name: str = "docker"

    @asynccontextmanager
    async def open(self, contents: Contents) -> AsyncIterator[Sandbox]:
        limits, env = contents.limits, dict(self.image.env)
        if contents.network and (authorities := ssl.get_default_verify_paths().cafile):
            # The host's network may be behind a proxy that only the host's certificates vouch for.
            contents = replace(
                contents, given={**contents.given, _AUTHORITIES: Path(authorities).read_bytes()}
            )
            env["SSL_CERT_FILE"] = f"{GIVEN}/{_AUTHORITIES}"
        orders = [str(limits.memory_bytes), str(limits.processes), CHANNEL if contents.channel else ""]
        route = await self.network.route() if contents.network else None
        container = self.engine.running(
            self.image.id,
            {**_confinement(contents), **(route.settings if route else {"network_mode": "none"})},
            entrypoint=inside_program(self.python, "supervisor", *orders),
            user=f"{UID}:{UID}",
            hostname=None if contents.network else "sandbox",
            working_dir=WORKSPACE,
            # Anonymous volumes go with the container, and unlike its root they take archives.
            volumes=[WORKSPACE, HOME, "/tmp", GIVEN],
        )
        async with container as (name, link):
            sandbox = ContainerSandbox(self.engine, name, link, contents, env)
            try:
                await self.engine.call(self._fill, name, contents)
                await sandbox.ready()
                async with (
                    route.opened(self.engine, name, self.python, contents.ports) if route else nullcontext()
                ):
                    yield sandbox
            finally:
                await finish(sandbox.discard())

    def _fill(self, name: str, contents: Contents) -> None:
        if contents.workspace:
            with sending(self.engine.api, name, WORKSPACE, self.engine.owner) as archive:
                archive.add_tree(contents.workspace, ".")
        if contents.given:
            with sending(self.engine.api, name, GIVEN, self.engine.owner) as archive:
                archive.add_given(contents.given)


def _confinement(contents: Contents) -> dict[str, Any]:
    memory = contents.limits.memory_bytes + _SUPERVISOR_BYTES
    return {
        "read_only": True,
        # Podman takes no owner for it, and a container has only the one user.
        "tmpfs": {"/run/probe": "mode=1777"},
        "cap_drop": ["ALL"],
        "security_opt": ["no-new-privileges"],
        "mem_limit": memory,
        "memswap_limit": memory,
        "shm_size": memory,
        "pids_limit": contents.limits.processes * THREADS_PER_PROCESS,
    }


@asynccontextmanager
async def open_docker(
    toolchain: Toolchain, group: ProcessGroup, hidden: Sequence[Path], say: Callable[[str], None]
) -> AsyncIterator[Backend]:
    with scratch_folder() as owner:
        async with open_engine(owner) as engine:
            try:
                backend = await _prepare(engine, toolchain, group, hidden, say)
            except SandboxDied as error:
                raise Refused(
                    f"Could not build the sandbox's image. {error}\nCheck `docker info`."
                ) from error
            yield backend


async def _prepare(
    engine: Engine,
    toolchain: Toolchain,
    group: ProcessGroup,
    hidden: Sequence[Path],
    say: Callable[[str], None],
) -> Docker:
    await engine.call(engine.sweep)
    mounts = await mounts_digest(toolchain.mounts, hidden)
    base = await base_image(engine, toolchain.image or DEFAULT_IMAGE, say)
    require_runnable(toolchain.mounts, base.machine)
    network = Network(engine, base.id)
    agent = await agent_image(engine, network, group, base, toolchain.programs, say)
    image = await toolchain_image(engine, network, group, agent, toolchain, mounts, hidden, say)
    built = digest(Docker.name, base.id, image.facts, toolchain.setup, mounts)
    return Docker(engine, network, image, python_of(agent).executable, f"sha256:{built}")

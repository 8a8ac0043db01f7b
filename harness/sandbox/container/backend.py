"""Gets the image ready, and opens containers on it."""

import ssl
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from harness.common.errors import Refused
from harness.common.tasks import finish, in_thread
from harness.common.value import digest
from harness.sandbox.command import THREADS_PER_PROCESS, UID
from harness.sandbox.container.archive import sending
from harness.sandbox.container.engine import Engine, connect
from harness.sandbox.container.images import (
    DEFAULT_IMAGE,
    SUPERVISOR,
    Image,
    agent_image,
    base_image,
    python_of,
    toolchain_image,
)
from harness.sandbox.container.sandbox import ContainerSandbox
from harness.sandbox.mounts import mounts_digest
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
        async with self.engine.container(
            self.image.id,
            _confinement(contents),
            entrypoint=[self.python, "-I", "-S", "-X", "utf8", "-c", SUPERVISOR, *orders],
            user=f"{UID}:{UID}",
            hostname=None if contents.network else "sandbox",
            working_dir=WORKSPACE,
            # Anonymous volumes go with the container, and unlike its root they take archives.
            volumes=[WORKSPACE, HOME, "/tmp", GIVEN],
        ) as name:
            sandbox = ContainerSandbox(self.engine, name, contents, env)
            async with sandbox.link.attached(self.engine, name, sandbox.receive):
                try:
                    await self.engine.call(self._fill, name, contents)
                    await sandbox.ready()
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
        # A helper with the network has the host's, as it does in bubblewrap.
        "network_mode": "host" if contents.network else "none",
        "read_only": True,
        "tmpfs": {"/run/probe": f"uid={UID},gid={UID},mode=0700"},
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
    api = await in_thread(connect)
    with scratch_folder() as owner, closing(Engine(api, owner)) as engine:
        try:
            await engine.call(engine.sweep)
            mounts = await mounts_digest(toolchain.mounts, hidden)
            base = await base_image(engine, toolchain.image or DEFAULT_IMAGE, say)
            agent = await agent_image(engine, group, base, toolchain.programs, say)
            image = await toolchain_image(engine, group, agent, toolchain, mounts, hidden, say)
        except SandboxDied as error:
            raise Refused(f"Could not build the sandbox's image. {error}\nCheck `docker info`.") from error
        built = digest(Docker.name, base.id, image.facts, toolchain.setup, mounts)
        yield Docker(engine, image, python_of(agent).executable, f"sha256:{built}")

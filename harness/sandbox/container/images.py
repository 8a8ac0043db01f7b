"""Builds two images on the user's: one adds the agents and the supervisor, and the next the toolchain."""

import json
import tempfile
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from docker.errors import ImageNotFound

from harness.common.errors import Refused
from harness.common.value import digest
from harness.sandbox import inside
from harness.sandbox.cache import sole_builder
from harness.sandbox.command import SYSTEM_PATH, UID, VENV, environment
from harness.sandbox.container.archive import Archive, sending
from harness.sandbox.container.engine import OWNER, PLACE, Engine
from harness.sandbox.container.network import Network
from harness.sandbox.container.transport import EngineClient
from harness.sandbox.packages import build_environment, certificates, packages_to_install, redact
from harness.sandbox.ports import named_ports
from harness.sandbox.process_group import ProcessGroup
from harness.sandbox.protocol import (
    GIVEN,
    HOME,
    TOOLCHAIN,
    WORKSPACE,
    Contents,
    Program,
    SandboxDied,
    Toolchain,
)
from harness.sandbox.provision import (
    BUILD_SECONDS,
    RECIPE,
    Python,
    finish_toolchain,
    linux_program,
    make_venv,
    prove_programs,
)

_REPOSITORY = "headwater-probe"
_FACTS = "headwater-probe.found"

DEFAULT_IMAGE = "python:3.12-slim-bookworm"

_MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}
_KEPT_BYTES = 1 << 20
_HAS_PYTHON = "python3 -I -c 'import asyncio, sys; sys.exit(sys.version_info < (3, 9))'"
_PREPARE = f"""set -e
missing=$(for program in git python3; do command -v $program >/dev/null || echo $program; done)
if [ -n "$missing" ]; then
    apt-get update -q
    DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends ca-certificates $missing
    rm -rf /var/lib/apt/lists/*
fi
grep -q '^[^:]*:[^:]*:{UID}:' /etc/passwd || echo 'agent:x:{UID}:{UID}::{HOME}:/bin/bash' >>/etc/passwd
grep -q '^[^:]*:[^:]*:{UID}:' /etc/group || echo 'agent:x:{UID}:' >>/etc/group
find {WORKSPACE} {HOME} -mindepth 1 -delete
chown {UID}:{UID} {WORKSPACE} {HOME}
"""
# Slim images come without byte code, and a read-only one could never write it.
_INSPECT = """
import compileall, json, os, platform, re, site, sys
if sys.version_info < (3, 9) or platform.libc_ver()[0] != "glibc":
    sys.exit("It has Python %s on %s." % (platform.python_version(), platform.libc_ver()[0] or "musl"))
compileall.compile_dir(os.path.dirname(os.__file__), quiet=2, rx=re.compile("/(tests?|site-packages)/"))
compileall.compile_dir("/opt/probe/inside", quiet=2)
found = os.path.realpath(sys.executable), platform.python_version(), platform.libc_ver()[1]
print(json.dumps([*found, site.getsitepackages()]))
"""
# The versions of glibc that uv can install for, on both architectures.
_GLIBC = (17, 28, *range(31, 41))


@dataclass(frozen=True)
class Image:
    id: str
    architecture: str
    env: Mapping[str, str]
    facts: Any
    """What its build found out."""

    @property
    def machine(self) -> str:
        """Its processor, as Python's wheels name it."""
        return _MACHINES[self.architecture]


@dataclass(frozen=True)
class ImageBuilder:
    engine: Engine
    name: str

    async def shell(self, text: str, env: Mapping[str, str], user: str = "0") -> tuple[int, str]:
        """Runs one step of the build. The image does not keep the variables."""
        said = bytearray()

        def keep(data: bytes) -> None:
            said.extend(data)
            del said[:-_KEPT_BYTES]

        argv = ["/bin/sh", "-c", f"exec 2>&1; mkdir -p {WORKSPACE} && cd {WORKSPACE} || exit; {text}"]
        step = self.engine.executing(self.name, argv, stdin=False, environment=dict(env), user=user)
        async with step as (id, link):
            if not await link.read_within(keep, BUILD_SECONDS):
                return 1, f"It took more than {BUILD_SECONDS} seconds."
        return await self.engine.exit_code(id), said.decode(errors="replace") + link.complaint

    async def must(self, text: str, env: Mapping[str, str] | None = None) -> str:
        code, said = await self.shell(text, env or {})
        if code:
            raise Refused(
                f"Could not prepare the sandbox's image:\n{said[-3000:].strip()}\n"
                "Set sandbox.image to a Debian or Ubuntu image that has Python 3.9 or later and git."
            )
        return said

    async def put(self, fill: Callable[[Archive], None]) -> None:
        def send() -> None:
            with sending(self.engine.api, self.name, "/", self.engine.owner) as archive:
                fill(archive)

        await self.engine.call(send)


def find_image(engine: Engine, name: str) -> Image | None:
    try:
        found = engine.api.inspect_image(name)  # type: ignore[no-untyped-call]
    except ImageNotFound:
        return None
    config = found.get("Config") or {}
    env = dict(line.partition("=")[::2] for line in config.get("Env") or [])
    packed = (config.get("Labels") or {}).get(_FACTS)
    facts = json.loads(zlib.decompress(bytes.fromhex(packed))) if packed else None
    return Image(found["Id"], found["Architecture"], env, facts)


async def cached_image(
    engine: Engine,
    network: Network,
    base: Image,
    key: str,
    announce: Callable[[], None],
    build: Callable[[ImageBuilder], Awaitable[object]],
    setup: str = "",
) -> Image:
    """Returns the image that `build` made of the base. What `build` returns becomes its facts.

    `setup` is the user's script, if `build` runs one.
    """
    tag = key[:32]
    if not (image := await engine.call(find_image, engine, f"{_REPOSITORY}:{tag}")):
        async with sole_builder(f"image-{tag}"):
            while not (image := await engine.call(find_image, engine, f"{_REPOSITORY}:{tag}")):
                announce()
                async with _building(engine, network, base, setup) as builder:
                    facts = await build(builder)
                    await builder.must(f"find {GIVEN} {HOME} {WORKSPACE} /tmp /var/tmp -mindepth 1 -delete")
                    await engine.call(_commit, engine, builder.name, tag, facts)
    # Podman adds variables to a container, its proxy's password among them, and a commit keeps them.
    return replace(image, env=base.env)


def _commit(engine: Engine, container: str, tag: str, facts: object) -> None:
    # Podman takes labels only as instructions, and reads quotes in them otherwise than Docker does.
    labels = {_FACTS: zlib.compress(json.dumps(facts).encode()).hex(), OWNER: "", PLACE: ""}
    changes = "\n".join(f"LABEL {name}={value}" for name, value in labels.items())
    # The engine says nothing until it has copied everything. A rootless one may be unable to pause.
    with EngineClient(engine.dialer, BUILD_SECONDS, engine.api.api_version) as patient:
        patient.commit(container, _REPOSITORY, tag, changes=changes, pause=False)


@asynccontextmanager
async def _building(engine: Engine, network: Network, base: Image, setup: str) -> AsyncIterator[ImageBuilder]:
    # With this machine's network, a proxy or an index on it answers as it does for the user.
    route, idle = await network.route(), ["/bin/sh", "-c", "read _"]
    # Podman starts nothing in a folder that the image lacks.
    container = engine.running(base.id, route.settings, entrypoint=idle, user="0", working_dir="/")
    async with container as (name, _), AsyncExitStack() as stack:
        builder = ImageBuilder(engine, name)
        await builder.must(f"mkdir -p {GIVEN} {HOME} /var/tmp")
        await builder.put(lambda archive: archive.add_given(certificates(), GIVEN))
        await builder.put(lambda archive: archive.add_given(_inside_code(), "/opt/probe/inside"))
        # An image that lacks Python has only the engine's network until apt-get has installed it.
        if (await builder.shell(_HAS_PYTHON, {}))[0] == 0:
            ports = named_ports([setup], build_environment())
            await stack.enter_async_context(route.opened(engine, name, "python3", ports))
        yield builder


def _inside_code() -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in Path(inside.__file__).parent.glob("*.py")}


async def base_image(engine: Engine, name: str, say: Callable[[str], None]) -> Image:
    if not (image := await engine.call(find_image, engine, name)):
        say(f"Pulling {name}.")
        reason = await _pull(engine, name)
        if not (image := await engine.call(find_image, engine, name)):
            raise Refused(
                f"Could not get the image {name}: {reason}\nPull it, or set sandbox.image to another."
            )
    if image.architecture not in _MACHINES:
        raise Refused(f"The image {name} is for {image.architecture}. Use one for amd64 or arm64.")
    if image.architecture != engine.architecture:
        say(
            f"The image {name} is for {image.architecture}, so the engine must emulate it, which is slow and "
            f"may fail. To get its own kind: docker pull --platform linux/{engine.architecture} {name}"
        )
    return image


async def _pull(engine: Engine, name: str) -> str:
    """Returns why it failed, if it did. It waits for one report at a time, so that it can be cancelled."""
    try:
        reports = await engine.call(lambda: engine.api.pull(name, stream=True, decode=True))
        while (report := await engine.call(lambda: next(reports, None))) is not None:
            if "error" in report:
                return str(report["error"])
    except SandboxDied as error:
        return str(error)
    return "the engine did not deliver it"


async def agent_image(
    engine: Engine,
    network: Network,
    group: ProcessGroup,
    base: Image,
    programs: Sequence[Program],
    say: Callable[[str], None],
) -> Image:
    sources = {name: code.decode() for name, code in _inside_code().items()}

    async def build(builder: ImageBuilder) -> object:
        files = {program.path: await linux_program(group, program, base.machine) for program in programs}
        await builder.must(_PREPARE, build_environment())
        said = await builder.must('python3 -I -W ignore -c "$CODE"', {"CODE": _INSPECT})
        for path, file in files.items():
            await builder.put(partial(Archive.add, source=file, inside=path))
        return json.loads(said.splitlines()[-1])

    key = digest(RECIPE, base.id, *(program.version for program in programs), sources)
    notice = "Adding the agent to the sandbox's image. Later runs reuse it."
    return await cached_image(engine, network, base, key, lambda: say(notice), build)


def python_of(image: Image) -> Python:
    executable, version, glibc, site = image.facts
    minor = max(known for known in _GLIBC if known <= int(glibc.split(".")[1]))
    return Python(executable, version, f"{image.machine}-manylinux_2_{minor}", site)


async def toolchain_image(
    engine: Engine,
    network: Network,
    group: ProcessGroup,
    base: Image,
    toolchain: Toolchain,
    mounts: Mapping[str, str],
    hidden: Sequence[Path],
    say: Callable[[str], None],
) -> Image:
    """Packages are installed on the host, for the image's Python, so the engine needs no index."""
    requirements = packages_to_install(toolchain, say)
    usual = environment(Contents(), None, base.env.get("PATH", SYSTEM_PATH))

    async def build(builder: ImageBuilder) -> str:
        root = Path(tempfile.mkdtemp(dir=engine.owner), "toolchain")
        (root / "bin").mkdir(parents=True)
        await make_venv(group, root / "venv", python_of(base), requirements, toolchain)

        def fill(archive: Archive) -> None:
            archive.add_tree(root, TOOLCHAIN)
            archive.add_given(toolchain.given_to_setup, GIVEN)
            for path, source in toolchain.mounts.items():
                archive.add_tree(source, path, hidden)

        async def shell(text: str, env: Mapping[str, str]) -> tuple[int, str]:
            code, said = await builder.shell(text, {**usual, **env}, f"{UID}:{UID}")
            return code, redact(said)

        await builder.put(fill)
        await shell(f"python -I -m compileall -qq {VENV}/lib", {})
        await prove_programs(shell, toolchain.programs)
        return await finish_toolchain(shell, toolchain.setup)

    key = digest(RECIPE, base.id, requirements, toolchain.setup, mounts, toolchain.inputs)
    notice = "Building the sandbox's toolchain. Later runs reuse it."
    return await cached_image(engine, network, base, key, lambda: say(notice), build, toolchain.setup)

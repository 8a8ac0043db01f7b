"""A container in which an image is made, step by step."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from docker.errors import ImageNotFound

from harness.campaign.errors import Refused
from harness.sandbox.cache import sole_builder
from harness.sandbox.container.archive import Archive, sending
from harness.sandbox.container.engine import OWNER, PLACE, Engine
from harness.sandbox.container.link import Link
from harness.sandbox.furnish import BUILD_SECONDS
from harness.sandbox.index import certificates
from harness.sandbox.protocol import GIVEN, HOME, WORKSPACE

_REPOSITORY = "headwater-probe"
_FACTS = "headwater-probe.facts"


@dataclass(frozen=True)
class Image:
    id: str
    architecture: str
    env: Mapping[str, str]
    facts: Any
    """What its build found out."""


@dataclass(frozen=True)
class ImageBuilder:
    engine: Engine
    name: str

    async def shell(self, text: str, env: Mapping[str, str], user: str = "0") -> tuple[int, str]:
        """The variables belong to this step alone: the image does not keep them."""
        api = self.engine.api

        def execute() -> tuple[int, str]:
            step = api.exec_create(self.name, ["/bin/sh", "-c", text], environment=dict(env), user=user)["Id"]
            said = b""
            for chunk in api.exec_start(step, stream=True):
                said = (said + chunk)[-(1 << 20) :]
            return api.exec_inspect(step)["ExitCode"], said.decode(errors="replace")

        step = asyncio.ensure_future(self.engine.call(execute))
        try:
            await asyncio.wait([step], timeout=BUILD_SECONDS)
            return step.result() if step.done() else (1, f"It took more than {BUILD_SECONDS} seconds.")
        finally:
            if not step.done():
                # Only the container's end frees the thread that waits for the step.
                await self.engine.call(api.kill, self.name)
                await asyncio.gather(step, return_exceptions=True)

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
    facts = json.loads((config.get("Labels") or {}).get(_FACTS, "null"))
    return Image(found["Id"], found["Architecture"], env, facts)


async def cached_image(
    engine: Engine,
    base: Image,
    key: str,
    announce: Callable[[], None],
    build: Callable[[ImageBuilder], Awaitable[object]],
) -> Image:
    """The image that `build` made of the base. What `build` returns becomes its facts."""
    tag = key[:32]
    if image := await engine.call(find_image, engine, f"{_REPOSITORY}:{tag}"):
        return image
    async with sole_builder(f"image-{tag}"):
        while not (image := await engine.call(find_image, engine, f"{_REPOSITORY}:{tag}")):
            announce()
            async with _building(engine, base) as builder:
                labels = {_FACTS: json.dumps(await build(builder)), OWNER: "", PLACE: ""}
                await builder.must(f"find {GIVEN} {HOME} {WORKSPACE} /tmp /var/tmp -mindepth 1 -delete")
                await engine.call(engine.api.commit, builder.name, _REPOSITORY, tag, conf={"Labels": labels})
    return image


@asynccontextmanager
async def _building(engine: Engine, base: Image) -> AsyncIterator[ImageBuilder]:
    # The host's network, so that a proxy or an index on it answers as it does for the user.
    host = {"network_mode": "host"}
    idle = ["/bin/sh", "-c", "read _"]
    async with (
        engine.container(base.id, host, entrypoint=idle, user="0", working_dir=WORKSPACE) as name,
        Link().attached(engine, name, lambda _: None),
    ):
        builder = ImageBuilder(engine, name)
        await builder.must(f"mkdir -p {GIVEN} {HOME} /var/tmp")
        await builder.put(lambda archive: archive.add_given(certificates(), GIVEN))
        yield builder

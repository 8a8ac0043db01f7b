"""A stdio server, in a sandbox of its own."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial

from harness.campaign.tree import Tree
from harness.common.tasks import finish, in_thread
from harness.common.value import Json, parse_object
from harness.mcp.definition import HostFailed, ServerDefinition, ServerDown
from harness.sandbox.packages import certificates
from harness.sandbox.protocol import GIVEN, LINE_BYTES, Backend, Contents, Process, Sandbox, SandboxDied
from harness.sandbox.scratch import scratch_folder
from harness.workspace.disk import write_tree

SendReply = Callable[[Json], Awaitable[None]]
Serve = Callable[[AsyncIterator[Json], SendReply], Awaitable[None]]
"""A function that carries one client's messages until they end. It raises ServerDown."""

_KEPT_ERROR_BYTES = 1 << 16


@asynccontextmanager
async def open_local(
    definition: ServerDefinition, values: Mapping[str, str], files: Tree, backend: Backend
) -> AsyncIterator[Serve]:
    # A variable that names a file of certificates is no use without the file.
    given = {name: data for name, data in certificates().items() if name in values}
    env = {**values, **definition.env, **{name: f"{GIVEN}/{name}" for name in given}}
    with scratch_folder() as scratch:
        await in_thread(write_tree, files, scratch / "files")
        async with backend.open(Contents(workspace=scratch / "files", given=given, network=True)) as sandbox:
            yield partial(_serve, sandbox, [definition.command, *definition.args], env)


async def _serve(
    sandbox: Sandbox, argv: list[str], env: Mapping[str, str], messages: AsyncIterator[Json], reply: SendReply
) -> None:
    try:
        process = await sandbox.start(argv, env=env, stdin=True)
        complaints = asyncio.create_task(_last_lines(process.stderr))
        feeding = asyncio.create_task(_feed(process, messages))
        answering = asyncio.create_task(_answer(process, reply))
        try:
            await asyncio.wait([feeding, answering], return_when=asyncio.FIRST_COMPLETED)
            if answering.done():
                answering.result()
                await process.kill()
                raise ServerDown(f"it exited with {await process.wait()}: {await complaints}")
        finally:
            for task in (complaints, feeding, answering):
                task.cancel()
            await finish(process.kill())
    except SandboxDied as error:
        raise HostFailed(f"its sandbox failed: {error}") from None


async def _feed(process: Process, messages: AsyncIterator[Json]) -> None:
    async for message in messages:
        await process.send(f"{json.dumps(message)}\n".encode())


async def _answer(process: Process, reply: SendReply) -> None:
    try:
        while line := await process.stdout.readline():
            if message := parse_object(line):
                await reply(message)
    except ValueError:
        raise ServerDown(f"one of its messages passed the limit of {LINE_BYTES >> 20} MB") from None
    await process.wait()


async def _last_lines(stream: asyncio.StreamReader) -> str:
    """Returns a stream's last whole lines. A token that was cut in two would not be recognised."""
    tail = b""
    while chunk := await stream.read(1 << 16):
        tail += chunk
        if len(tail) > _KEPT_ERROR_BYTES:
            tail = tail[-_KEPT_ERROR_BYTES:].partition(b"\n")[2]
    return tail.decode(errors="replace")

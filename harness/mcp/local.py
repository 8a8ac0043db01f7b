"""A stdio server, in a sandbox of its own."""

import asyncio
import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial

from harness.campaign.tree import Tree
from harness.common.tasks import finish, in_thread
from harness.common.value import parse_object
from harness.mcp.definition import ServerDefinition
from harness.mcp.link import BridgeClient, Serve, ServerDown
from harness.mcp.messages import SIZE_LIMIT, as_valid_text
from harness.sandbox.packages import certificates
from harness.sandbox.ports import named_ports
from harness.sandbox.protocol import GIVEN, WORKSPACE, Backend, Contents, Process, Sandbox
from harness.sandbox.scratch import scratch_folder
from harness.workspace.disk import write_tree

_KEPT_ERROR_BYTES = 1 << 16


@asynccontextmanager
async def open_local(
    definition: ServerDefinition, values: Mapping[str, str], files: Tree, backend: Backend
) -> AsyncIterator[Serve]:
    # A variable that names a file of certificates is no use without the file.
    given = {name: data for name, data in certificates().items() if name in values}
    env = {definition.project_variable: WORKSPACE, **values, **definition.env}
    env |= {name: f"{GIVEN}/{name}" for name in given}
    with scratch_folder() as scratch:
        await in_thread(write_tree, files, scratch / "files")
        argv = [definition.command, *definition.args]
        contents = Contents(scratch / "files", given, network=True, ports=named_ports(argv, env))
        async with backend.open(contents) as sandbox:
            yield partial(_serve, sandbox, argv, env)


async def _serve(sandbox: Sandbox, argv: list[str], env: Mapping[str, str], client: BridgeClient) -> None:
    process = await sandbox.start(argv, env=env, stdin=True)
    complaints = asyncio.create_task(_last_lines(process.stderr))
    feeding = asyncio.create_task(_feed(process, client))
    answering = asyncio.create_task(_answer(process, client))
    try:
        for task in (await asyncio.wait([feeding, answering], return_when=asyncio.FIRST_COMPLETED))[0]:
            task.result()
        if answering.done():
            await process.kill()
            raise ServerDown(f"it exited with {await process.wait()}: {await complaints}")
    finally:
        for running in (complaints, feeding, answering):
            running.cancel()
        await finish(process.kill())


async def _feed(process: Process, client: BridgeClient) -> None:
    async for message in client.messages():
        await process.send(f"{json.dumps(message, ensure_ascii=False)}\n".encode(errors="replace"))


async def _answer(process: Process, client: BridgeClient) -> None:
    while line := await _next_line(process):
        if message := parse_object(as_valid_text(line)):
            await client.reply(message)
    await process.wait()


async def _next_line(process: Process) -> bytes:
    try:
        return await process.stdout.readline()
    except ValueError:
        raise ServerDown(f"one of its messages passed {SIZE_LIMIT}") from None


async def _last_lines(stream: asyncio.StreamReader) -> str:
    """Returns a stream's last whole lines. A token that was cut in two would not be recognised."""
    tail = b""
    while chunk := await stream.read(1 << 16):
        tail += chunk
        if len(tail) > _KEPT_ERROR_BYTES:
            tail = tail[-_KEPT_ERROR_BYTES:].partition(b"\n")[2]
    return tail.decode(errors="replace")

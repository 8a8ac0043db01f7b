"""Offers the tools of an MCP server that runs in the sandbox. The MCP library is slow to import."""

import asyncio
import json
import logging
import re
import shlex
from collections.abc import Mapping
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any

import anyio
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp import ClientSession, MCPError, types
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from harness.agents.api.tools import Tool, ToolError, ToolServer, shown
from harness.common.tasks import cancel_all, together
from harness.common.value import Json, parse_object
from harness.mcp.definition import REFERENCE, ServerDefinition, tool_name
from harness.sandbox.protocol import WORKSPACE, Process, Sandbox

START_SECONDS = 60
CALL_SECONDS = 600
_CLIENT = types.Implementation(name="headwater-probe", version="1")
# The library raises these for an error reply, a malformed reply and an unsupported one.
_SERVER_FAULTS = (MCPError, ValidationError, RuntimeError)

logging.getLogger("mcp").addHandler(logging.NullHandler())


async def connect(
    stack: AsyncExitStack, sandbox: Sandbox, env: Mapping[str, str], name: str, definition: ServerDefinition
) -> ToolServer:
    """Starts a server, which stays connected until `stack` closes. One that fails to start has no tools."""
    process = await sandbox.start(
        ["sh", "-c", _launch(definition)], env={**env, definition.project_variable: WORKSPACE}, stdin=True
    )
    started: asyncio.Future[ToolServer] = asyncio.Future()
    task = asyncio.create_task(_hold(name, process, started))
    stack.push_async_callback(cancel_all, [task])
    awaited: list[asyncio.Future[Any]] = [started, task]
    await asyncio.wait(awaited, timeout=START_SECONDS, return_when=asyncio.FIRST_COMPLETED)
    return started.result() if started.done() else ToolServer(name, "failed")


async def _hold(name: str, process: Process, started: asyncio.Future[ToolServer]) -> None:
    """Keeps the client's session open. The library needs one task to both open and close it."""
    from_server, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, to_server = anyio.create_memory_object_stream[SessionMessage]()
    async with ClientSession(incoming, outgoing, client_info=_CLIENT, validate_tool_results=False) as session:
        await together(
            [_read(process, from_server), _write(process, to_server), _start(name, session, started)]
        )


async def _start(name: str, session: ClientSession, started: asyncio.Future[ToolServer]) -> None:
    try:
        hello = await session.initialize()
        pages = [await session.list_tools()]
        while cursor := pages[-1].next_cursor:
            pages.append(await session.list_tools(params=types.PaginatedRequestParams(cursor=cursor)))
    except _SERVER_FAULTS:
        started.set_result(ToolServer(name, "failed"))
        return
    tools = [
        Tool(
            tool_name(name, tool.name),
            tool.description or "",
            tool.input_schema,
            partial(_call, session, tool.name),
        )
        for page in pages
        for tool in page.tools
    ]
    started.set_result(ToolServer(name, "connected", hello.instructions or "", tools))


async def _call(session: ClientSession, tool: str, arguments: Json) -> str:
    try:
        result = await session.call_tool(tool, arguments, CALL_SECONDS)
    except _SERVER_FAULTS as error:
        raise ToolError(shown(str(error).encode())) from None
    assert isinstance(result, types.CallToolResult), "the library raises for any other kind of result"
    structured = "" if result.structured_content is None else json.dumps(result.structured_content)
    text = shown(("\n".join(map(_text_of, result.content)) or structured).encode())
    if result.is_error:
        raise ToolError(text)
    return text


def _text_of(part: types.ContentBlock) -> str:
    match part:
        case (
            types.TextContent(text=text)
            | types.EmbeddedResource(resource=types.TextResourceContents(text=text))
            | types.ResourceLink(uri=text)
        ):
            return text
    return "[content that is not text]"


async def _read(process: Process, messages: ObjectSendStream[SessionMessage | Exception]) -> None:
    """Passes on the server's messages until it ends or writes too long a line. Other lines are skipped."""
    async with messages:
        with suppress(ValueError):
            while line := await process.stdout.readline():
                with suppress(ValidationError):
                    message = types.jsonrpc_message_adapter.validate_python(parse_object(line))
                    await messages.send(SessionMessage(message))


async def _write(process: Process, messages: ObjectReceiveStream[SessionMessage]) -> None:
    async with messages:
        async for sent in messages:
            await process.send(
                f"{sent.message.model_dump_json(by_alias=True, exclude_unset=True)}\n".encode()
            )


def _launch(definition: ServerDefinition) -> str:
    """Returns a shell command, so that `${NAME:-default}` is filled in from the sandbox's own variables."""
    settings = [f"{name}={value}" for name, value in definition.env.items()]
    words = [*settings, definition.command, *definition.args]
    return f"exec env {' '.join(_quoted(word) for word in words)} 2>/dev/null"


def _quoted(word: str) -> str:
    if not (match := REFERENCE.search(word)):
        return shlex.quote(word)
    default = re.sub(r'[\\"$`]', r"\\\g<0>", match[2] or "")
    return f'{shlex.quote(word[: match.start()])}"${{{match[1]}:-{default}}}"{_quoted(word[match.end() :])}'

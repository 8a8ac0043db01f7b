"""Offers the tools and resources of MCP servers that run in the sandbox. The library is slow to import."""

import asyncio
import json
import logging
import re
import shlex
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import anyio
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp import ClientSession, MCPError, types
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from harness.agents.api.tools import Tool, ToolError, schema, shown, text_argument
from harness.common.tasks import cancel_all, together
from harness.common.value import Json, parse_object
from harness.mcp.definition import LIST_RESOURCES, READ_RESOURCE, REFERENCE, ServerDefinition, tool_name
from harness.sandbox.protocol import WORKSPACE, Process, Sandbox

START_SECONDS = 60
CALL_SECONDS = 600
# A server may announce new tools just after the result of the call that changed them.
_NEWS_SECONDS = 0.05
_CLIENT = types.Implementation(name="headwater-probe", version="1")
# The library raises these for an error reply, a malformed reply and an unsupported one.
_SERVER_FAULTS = (MCPError, ValidationError, RuntimeError)
_NOT_TEXT = "[content that is not text]"

logging.getLogger("mcp").addHandler(logging.NullHandler())


class Server:
    """One MCP server. If it dies, the next call starts it again, as in Claude Code."""

    def __init__(
        self, name: str, definition: ServerDefinition, sandbox: Sandbox, env: Mapping[str, str]
    ) -> None:
        self.name = name
        self.instructions = ""
        self.capabilities = types.ServerCapabilities()
        self.tools: list[Tool] = []
        self._launch = partial(
            sandbox.start,
            ["sh", "-c", _launch(definition)],
            env={**env, definition.project_variable: WORKSPACE},
            stdin=True,
        )
        self._session: ClientSession | None = None
        self._tasks: list[asyncio.Task[None]] = []
        self._tools_changed = asyncio.Event()

    @property
    def status(self) -> str:
        offers = self.tools or self.instructions or self.capabilities.resources or self.capabilities.prompts
        return "connected" if self._session and offers else "failed"

    async def start(self) -> None:
        await self.close()
        started = asyncio.Event()
        self._tasks = [asyncio.create_task(self._hold(await self._launch(), started))]
        with suppress(TimeoutError):
            await asyncio.wait_for(started.wait(), START_SECONDS)

    async def close(self) -> None:
        await cancel_all(self._tasks)

    async def refresh(self) -> None:
        """Lists the tools again if the server has said that they changed. If that fails, they stay."""
        if self._session and self._tools_changed.is_set():
            with suppress(*_SERVER_FAULTS):
                await self._list_tools(self._session)

    async def list_resources(self) -> list[Json]:
        async with self._asking() as session:
            pages = await _pages(session.list_resources)
        listed = (resource for page in pages for resource in page.resources)
        return [each.model_dump(by_alias=True, exclude_none=True) | {"server": self.name} for each in listed]

    async def read_resource(self, uri: str) -> str:
        async with self._asking() as session:
            result = await session.read_resource(uri)
        return "\n".join(getattr(part, "text", _NOT_TEXT) for part in result.contents)

    async def _hold(self, process: Process, started: asyncio.Event) -> None:
        """Keeps the client's session open. The library needs one task to both open and close it."""
        from_server, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, to_server = anyio.create_memory_object_stream[SessionMessage]()
        try:
            async with ClientSession(
                incoming,
                outgoing,
                CALL_SECONDS,
                message_handler=self._hear,
                client_info=_CLIENT,
                validate_tool_results=False,
            ) as session:
                await together(
                    [
                        self._read(process, from_server),
                        _write(process, to_server),
                        self._greet(session, started),
                    ]
                )
        finally:
            self._session = None
            started.set()
            await process.kill()

    async def _greet(self, session: ClientSession, started: asyncio.Event) -> None:
        with suppress(*_SERVER_FAULTS):
            hello = await session.initialize()
            self.instructions, self.capabilities = hello.instructions or "", hello.capabilities
            if hello.capabilities.tools or not (hello.capabilities.resources or hello.capabilities.prompts):
                await self._list_tools(session)
            self._session = session
        started.set()

    async def _read(self, process: Process, messages: ObjectSendStream[SessionMessage | Exception]) -> None:
        """Passes on the server's messages until it ends or writes too long a line. It skips other lines."""
        async with messages:
            with suppress(ValueError):
                while line := await process.stdout.readline():
                    with suppress(ValidationError):
                        message = types.jsonrpc_message_adapter.validate_python(parse_object(line))
                        await messages.send(SessionMessage(message))
            self._session = None

    async def _hear(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._tools_changed.set()

    async def _list_tools(self, session: ClientSession) -> None:
        self._tools_changed.clear()
        self.tools = [
            Tool(
                tool_name(self.name, tool.name),
                tool.description or "",
                tool.input_schema,
                partial(self._call, tool.name),
            )
            for page in await _pages(session.list_tools)
            for tool in page.tools
        ]

    @asynccontextmanager
    async def _asking(self) -> AsyncIterator[ClientSession]:
        if not self._session:
            await self.start()
        if not self._session:
            raise ToolError(f"The MCP server {self.name} is not connected.")
        try:
            yield self._session
        except _SERVER_FAULTS as error:
            raise ToolError(shown(str(error).encode())) from None

    async def _call(self, tool: str, arguments: Json) -> str:
        async with self._asking() as session:
            result = await session.call_tool(tool, arguments)
        if self.capabilities.tools and self.capabilities.tools.list_changed:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._tools_changed.wait(), _NEWS_SECONDS)
        assert isinstance(result, types.CallToolResult), "the library raises for any other kind of result"
        text = shown("\n".join(_texts_of(result)).encode())
        if result.is_error:
            raise ToolError(text)
        return text


def resource_tools(servers: Sequence[Server]) -> list[Tool]:
    """Returns the tools that list and read resources, if any server has some."""
    holders = {server.name: server for server in servers if server.capabilities.resources}

    def named(arguments: Json) -> Server:
        if (name := text_argument(arguments, "server")) not in holders:
            raise ToolError(f"The servers with resources are: {', '.join(holders)}.")
        return holders[name]

    async def list_all(arguments: Json) -> str:
        asked = [named(arguments)] if arguments.get("server") else holders.values()
        listed = [resource for server in asked for resource in await server.list_resources()]
        return shown(json.dumps(listed, ensure_ascii=False).encode())

    async def read(arguments: Json) -> str:
        return shown((await named(arguments).read_resource(text_argument(arguments, "uri"))).encode())

    server = {"server": "string"}
    tools = [
        Tool(
            LIST_RESOURCES, "Lists the resources of one MCP server, or of all.", schema({}, server), list_all
        ),
        Tool(READ_RESOURCE, "Reads a resource of an MCP server.", schema(server | {"uri": "string"}), read),
    ]
    return tools if holders else []


async def _pages(list_page: Callable[..., Awaitable[Any]]) -> list[Any]:
    pages = [await list_page()]
    while cursor := pages[-1].next_cursor:
        pages.append(await list_page(params=types.PaginatedRequestParams(cursor=cursor)))
    return pages


def _texts_of(result: types.CallToolResult) -> list[str]:
    """Returns a result's parts, and then its structured content unless a part says the same."""
    texts, structured = [_text_of(part) for part in result.content], result.structured_content
    said = [*texts, *(parse_object(text.encode()) for text in texts)]
    # Servers wrap a plain value as `result`, since structured content had to be an object.
    if structured is None or any(structured in (each, {"result": each}) for each in said):
        return texts
    return [*texts, json.dumps(structured, ensure_ascii=False, separators=(",", ":"))]


def _text_of(part: types.ContentBlock) -> str:
    match part:
        case (
            types.TextContent(text=text)
            | types.EmbeddedResource(resource=types.TextResourceContents(text=text))
            | types.ResourceLink(uri=text)
        ):
            return text
    return _NOT_TEXT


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

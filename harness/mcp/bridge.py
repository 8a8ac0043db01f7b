"""Joins each outside server to the agent's sandbox, over the gateway's socket."""

import asyncio
import importlib
import json
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from harness.campaign.records import Attempt, graded
from harness.common.errors import Refused
from harness.common.secrets import Redactor
from harness.common.tasks import cancel_all, finish, in_thread
from harness.common.value import Json, parse_object
from harness.mcp.definition import HostFailed, ServerDown, named_values, read_definition, secrets_of
from harness.mcp.local import Serve, open_local
from harness.sandbox.command import VENV
from harness.sandbox.protocol import CHANNEL, GIVEN, LINE_BYTES, Backend
from harness.workspace.builder import OutsideServer
from harness.workspace.layout import Layout

_RELAY = "mcp_relay.py"
# Time for a remote server to hear that the session is over.
_PARTING_SECONDS = 2.0
_CAUSE_CHARACTERS = 300


class _ServerLink:
    """One server's side of the bridge. Each connection is a client of its own, as when a client restarts."""

    def __init__(self, name: str, serve: Serve, redactor: Redactor) -> None:
        self.fault: str | None = None
        self.lost = False
        """Whether it had worked, and then went down."""
        self.is_our_fault = False
        self._name, self._serve, self._redactor = name, serve, redactor
        self._tasks: set[asyncio.Task[None]] = set()

    async def handle(self, request: web.Request) -> web.StreamResponse:
        response = web.StreamResponse()
        await response.prepare(request)
        task = asyncio.create_task(self._carry(request, response))
        self._tasks.add(task)
        await asyncio.wait([task])
        return response

    async def _carry(self, request: web.Request, response: web.StreamResponse) -> None:
        worked = False

        async def reply(message: Json) -> None:
            nonlocal worked
            if "result" in message and not worked:
                worked, self.fault = True, self.fault if self.lost else None
            safe = {key: item if key == "id" else self._redactor.value(item) for key, item in message.items()}
            with suppress(ConnectionError):
                await response.write(f"{json.dumps(safe)}\n".encode())

        try:
            await self._serve(_messages(request), reply)
        except ServerDown as down:
            cause = " ".join(self._redactor.text(str(down)).split())
            if len(cause) > _CAUSE_CHARACTERS:
                cause = f"{cause[:20]} … {cause[20 - _CAUSE_CHARACTERS :]}"
            self.fault = f"the MCP server {self._name} {'was lost' if worked else 'did not start'}: {cause}"
            self.lost |= worked
            self.is_our_fault |= isinstance(down, HostFailed)

    async def close(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_PARTING_SECONDS)
        await cancel_all(self._tasks)


async def _messages(request: web.Request) -> AsyncIterator[Json]:
    pending = b""
    with suppress(ConnectionError, HttpProcessingError, web.RequestPayloadError):
        while len(pending) <= LINE_BYTES and (chunk := await request.content.readany()):
            *lines, pending = (pending + chunk).split(b"\n")
            for message in filter(None, map(parse_object, lines)):
                yield message


@dataclass(frozen=True)
class Bridge:
    servers: Mapping[str, Json] = field(default_factory=dict)
    """How the agent's sandbox starts its end of each bridge."""
    given: Mapping[str, bytes] = field(default_factory=dict)
    routes: Mapping[str, Handler] = field(default_factory=dict)
    """The handlers that are served on the gateway's socket."""
    links: tuple[_ServerLink, ...] = ()

    def judged(self, attempt: Attempt) -> Attempt:
        """Adds to an attempt what became of its servers.

        A server that goes down in a session is part of that arm's outcome. Running such a session again
        would favour the arm, because what crashes a server often fails the task too.
        """
        undelivered = attempt.ending is not None and attempt.ending.reason == "not-delivered"
        faults = {link.fault: link for link in self.links if link.fault}
        for fault, link in faults.items():
            if undelivered or link.is_our_fault:
                return attempt.replace(ending=graded("not-delivered", fault), delivered=False)
        return attempt.replace(layer_faults=(*attempt.layer_faults, *faults))


@asynccontextmanager
async def open_bridge(
    servers: Mapping[str, OutsideServer], backend: Backend, layout: Layout
) -> AsyncIterator[Bridge]:
    if not servers:
        yield Bridge()
        return
    async with AsyncExitStack() as stack:
        links = [await _open_link(stack, name, server, backend, layout) for name, server in servers.items()]
        routes = {f"/mcp/{number}/": link.handle for number, link in enumerate(links)}
        relay = ["-IS", f"{GIVEN}/{_RELAY}", CHANNEL]
        ends = [{"command": f"{VENV}/bin/python", "args": [*relay, route]} for route in routes]
        given = {_RELAY: Path(__file__).with_name("relay.py").read_bytes()}
        yield Bridge(dict(zip(servers, ends, strict=True)), given, routes, tuple(links))


async def _open_link(
    stack: AsyncExitStack, name: str, server: OutsideServer, backend: Backend, layout: Layout
) -> _ServerLink:
    written = read_definition(name, server.definition, layout)
    if "headersHelper" in server.definition:
        raise Refused(
            f'In {layout.SERVERS}, the server {name} has a "headersHelper", which is never run. '
            'Give its token under "headers", as ${VARIABLE}.'
        )
    values = named_values(name, written, server.variables)
    definition = written.expanded(values)
    serve: Serve
    if written.url:
        # The import takes a second, and other sessions are under way.
        remote = await in_thread(importlib.import_module, "harness.mcp.remote")
        serve = partial(remote.serve_remote, definition)
    else:
        serve = await stack.enter_async_context(open_local(definition, values, server.files, backend))
    link = _ServerLink(name, serve, Redactor(secrets_of(definition, values)))
    stack.push_async_callback(lambda: finish(link.close()))
    return link

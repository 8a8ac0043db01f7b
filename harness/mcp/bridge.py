"""Joins each outside server to the agent's sandbox, over the gateway's socket."""

import importlib
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from aiohttp.typedefs import Handler

from harness.campaign.records import Attempt, graded
from harness.common.errors import Refused
from harness.common.tasks import finish, in_thread
from harness.common.value import Json
from harness.mcp.definition import named_values, ordinary_words, read_definition, secrets_of
from harness.mcp.link import BridgeClient, Serve, ServerLink, SessionControl
from harness.mcp.local import open_local
from harness.mcp.messages import CONNECTION_CLOSED
from harness.mcp.redaction import MessageRedactor
from harness.sandbox.command import VENV
from harness.sandbox.protocol import CHANNEL, GIVEN, Backend, SandboxDied
from harness.workspace.layout import Layout
from harness.workspace.workspace import OutsideServer

_RELAY = "mcp_relay.py"


@dataclass(frozen=True)
class Bridge:
    servers: Mapping[str, Json] = field(default_factory=dict)
    """How the agent's sandbox starts its end of each bridge."""
    given: Mapping[str, bytes] = field(default_factory=dict)
    routes: Mapping[str, Handler] = field(default_factory=dict)
    """The handlers that are served on the gateway's socket."""
    links: tuple[ServerLink, ...] = ()
    control: SessionControl = field(default_factory=SessionControl)

    @property
    def unlisted(self) -> list[str]:
        """The servers that were asked for their tools and have not said. Claude Code calls them connected."""
        return [link.name for link in self.links if link.has_listed_tools is False]

    def judged(self, attempt: Attempt, log: bytes) -> Attempt:
        """Adds to an attempt what became of its servers. A fault of ours makes it an error, to be run again.

        A server that goes down in a session is part of that arm's outcome. Running such a session again
        would favour the arm, because what crashes a server often fails the task too.
        """
        errors = [link.our_fault for link in self.links if link.our_fault]
        faults = [link.fault for link in self.links if link.fault]
        # A call is also dropped when the session ends, but then the model is not told of it.
        if CONNECTION_CLOSED.encode() in log and not faults:
            dropped = (link.name for link in self.links if link.dropped_a_call)
            errors += [f"the bridge to the MCP server {name} broke during a call" for name in dropped]
        if attempt.ending and attempt.ending.reason == "not-delivered":
            errors += faults
        if errors:
            return attempt.replace(ending=graded("not-delivered", errors[0]), delivered=False)
        return attempt.replace(layer_faults=(*attempt.layer_faults, *faults))


@asynccontextmanager
async def open_bridge(
    servers: Mapping[str, OutsideServer], backend: Backend, layout: Layout
) -> AsyncIterator[Bridge]:
    if not servers:
        yield Bridge()
        return
    control = SessionControl()
    async with AsyncExitStack() as stack:
        links, ends, routes = [], {}, {}
        for number, (name, server) in enumerate(servers.items()):
            link = ServerLink(name, *await _open_server(stack, name, server, backend, layout), control)
            stack.push_async_callback(_close, link)
            links.append(link)
            routes[route := f"/mcp/{number}/"] = link.handle
            ends[name] = _agents_end(server.definition, route)
        given = {_RELAY: Path(__file__).with_name("relay.py").read_bytes()}
        yield Bridge(ends, given, routes, tuple(links), control)


def _agents_end(entry: Json, route: str) -> Json:
    """Returns the relay's entry. It keeps switches and numbers, such as `alwaysLoad` and `timeout`."""
    options = {key: value for key, value in entry.items() if isinstance(value, bool | int | float)}
    return options | {"command": f"{VENV}/bin/python", "args": ["-IS", f"{GIVEN}/{_RELAY}", CHANNEL, route]}


async def _open_server(
    stack: AsyncExitStack, name: str, server: OutsideServer, backend: Backend, layout: Layout
) -> tuple[Serve, MessageRedactor]:
    written = read_definition(name, server.definition, layout)
    if "headersHelper" in server.definition:
        raise Refused(
            f'In {layout.SERVERS}, the server {name} has a "headersHelper", which is never run. '
            'Give its token under "headers", as ${VARIABLE}.'
        )
    values = named_values(name, written, server.variables)
    definition = written.expanded(values)
    redactor = MessageRedactor(secrets_of(definition, values), ordinary_words(name, definition, values))
    if written.url:
        # The import takes a second, and other sessions are under way.
        remote = await in_thread(importlib.import_module, "harness.mcp.remote")
        return partial(remote.serve_remote, definition), redactor
    try:
        return await stack.enter_async_context(
            open_local(definition, values, server.files, backend)
        ), redactor
    except SandboxDied as error:
        return partial(_fail, error), redactor


async def _fail(error: Exception, client: BridgeClient) -> None:
    raise error


async def _close(link: ServerLink) -> None:
    await finish(link.close())

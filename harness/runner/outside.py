"""MCP servers that run apart from the agent."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from aiohttp.typedefs import Handler

from harness.agents.transcript import Json
from harness.campaign.errors import Refused
from harness.sandbox.protocol import Backend
from harness.workspace.builder import Outside


@dataclass(frozen=True)
class Bridge:
    servers: Mapping[str, Json] = field(default_factory=dict)
    """How the agent's sandbox starts its end of each bridge."""
    given: Mapping[str, bytes] = field(default_factory=dict)
    routes: Mapping[str, Handler] = field(default_factory=dict)
    """Served on the gateway's socket."""


@asynccontextmanager
async def open_bridge(servers: Mapping[str, Outside], backend: Backend) -> AsyncIterator[Bridge]:
    if servers:
        raise Refused("`outside: true` is not supported.")
    yield Bridge()

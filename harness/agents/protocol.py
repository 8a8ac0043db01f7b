"""What an agent is."""

import asyncio
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from harness.agents.transcript import Transcript
from harness.campaign.plan import Cutoff
from harness.campaign.records import Offer
from harness.common.value import Json
from harness.gateway.traffic import Traffic
from harness.sandbox.protocol import Sandbox
from harness.workspace.builder import Workspace

MOST_LOG_BYTES = 32 << 20
MOST_COMMAND_BYTES = 256 << 20
CUTOFF_MARK = "/tmp/.frozen"
"""Appears in the sandbox when the arm's freeze takes effect."""


class TooMuchOutput(Exception):
    pass


@dataclass(frozen=True)
class Task:
    prompt: str
    workspace: Workspace
    servers: Mapping[str, Json]
    """Every MCP server, as it is started inside the sandbox."""
    env: Mapping[str, str]
    model: str
    tools: tuple[str, ...]
    max_turns: int
    oauth: bool = False
    freeze: Cutoff | None = None


class Log:
    """The stream of events, as the harness captured it. Nothing in a sandbox can write here."""

    def __init__(self) -> None:
        self.data = bytearray()
        self.started = asyncio.Event()
        """Set by the agent once its `init` event is in."""

    def add(self, line: bytes) -> None:
        if len(self.data) + len(line) > MOST_LOG_BYTES:
            raise TooMuchOutput(f"the session's output passed the limit of {MOST_LOG_BYTES >> 20} MB")
        self.data += line if line.endswith(b"\n") else line + b"\n"

    def event(self, event: Json) -> None:
        self.add(json.dumps(event).encode())


class Agent(Protocol):
    @property
    def version(self) -> str: ...

    @property
    def shell(self) -> str:
        """The name of its tool that runs a `command`."""

    def cannot_deliver(self, offer: Offer) -> str | None:
        """What of a layer's offer this agent has no way to use."""

    def given(self, task: Task) -> Mapping[str, bytes]:
        """Files that it needs in the sandbox, read-only."""

    async def work(self, task: Task, sandbox: Sandbox, gateway: Path, log: Log) -> None:
        """Do the task, and log an `init` event first and a `result` event last.

        `gateway` is the socket on the host. Raises SandboxDied or TooMuchOutput, and may be cancelled.
        """

    def undelivered(self, task: Task, start: Transcript, traffic: Traffic) -> str | None:
        """What is missing, or is there and should not be, when the first request reaches the gateway."""

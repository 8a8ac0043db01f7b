"""What an agent is."""

import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from harness.agents.log import Log
from harness.agents.transcript import HookFiring, ToolCall, Transcript
from harness.campaign.plan import Cutoff
from harness.campaign.records import Offer
from harness.campaign.tree import File, Tree
from harness.common.value import Json
from harness.gateway.request import Request
from harness.gateway.scripted import ScriptedCall
from harness.gateway.traffic import Aside, Traffic
from harness.sandbox.protocol import Program, Sandbox
from harness.workspace.builder import Workspace
from harness.workspace.layout import FoundLayer, Hook, Layout

SCRATCH_FILE = "/tmp/rehearsal.txt"
"""A file that a rehearsal makes first, so that its other calls have something harmless to work on."""
EVERY_KIND = Offer(skills=("any",), hooks=("any",), servers=("any",), commands=("any",), memory=("any",))
"""An offer with one of each kind of part."""
CUTOFF_MARK = "/tmp/.frozen"
"""The file that appears in the sandbox when the arm's freeze takes effect."""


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
    patience_s: float = 0
    """How long to wait for a background job of the agent's own, once it has said that it is done."""


class HookRunner(Protocol):
    """What the checks and the runner need to know of an agent that runs hooks. A module can be one."""

    def declaration_faults(self, workspace: Workspace) -> list[str]:
        """Returns what is wrong with the hooks as they are written."""

    def judge(self, workspace: Workspace, transcript: Transcript) -> tuple[list[str], list[str]]:
        """Returns the hooks' faults in a rehearsed session, and the moments that it could not trigger."""

    def crash(self, firing: HookFiring) -> str | None: ...

    def users_firings(self, transcript: Transcript) -> list[HookFiring]:
        """Returns the firings, without those of any hook that the harness added."""

    def opening(self, workspace: Workspace) -> list[Hook]:
        """Returns the hooks that run a command before the first request."""

    async def fire(self, sandbox: Sandbox, workspace: Workspace, hook: Hook, prompt: str) -> HookFiring:
        """Runs one of those as the agent would for this prompt."""


class Discovery(Protocol):
    """How `init` finds an agent's set-up in a repository. A module can be one."""

    def is_project_root(self, folder: Path) -> bool: ...

    def read_tree(self, folder: Path) -> dict[str, File]:
        """Reads the folder, with the set-up that git ignores."""

    def find_layers(self, tree: Tree, root: Path, folder: Path, skills: Sequence[str]) -> list[FoundLayer]:
        """Returns a layer for each piece of set-up in `folder`, and for each skill from elsewhere."""

    def left_out(self, tree: Tree, folder: Path) -> Iterator[str]:
        """Yields a sentence for each piece of set-up that cannot become a layer."""


class Agent(ABC):
    """An agent under test. It does a task in a sandbox, and reaches the model only through the gateway."""

    version: str
    """The agent's version, which is part of each session's id. It must change if the model's input does."""
    shell: str
    """The name of the agent's tool that runs a `command`."""
    layout: Layout
    takes_subscriptions = False
    """Whether a subscription's token may pay for its requests."""
    programs: tuple[Program, ...] = ()
    hooks: HookRunner | None = None
    discovery: Discovery | None = None

    @abstractmethod
    async def work(self, task: Task, sandbox: Sandbox, gateway: Path, log: Log) -> None:
        """Does the task, and logs a start first and an end last.

        `gateway` is the socket on the host. This raises SandboxDied or TooMuchOutput, and may be cancelled.
        """

    @abstractmethod
    def undelivered(self, task: Task, opening: Transcript, traffic: Traffic) -> str | None:
        """Says what is missing, or is there and should not be, when the first request reaches the gateway."""

    @abstractmethod
    def cannot_deliver(self, offer: Offer) -> str | None:
        """Names the part of a layer's offer that this agent has no way to use."""

    def given(self, task: Task) -> Mapping[str, bytes]:
        """Returns the read-only files that the agent needs in the sandbox."""
        return {}

    def aside(self, request: Request) -> Aside | None:
        """Says which kind of request this is, if it is no turn of the main conversation."""
        return None

    def touching_calls(self, workspace: Workspace, offers: Iterable[Offer]) -> list[ScriptedCall]:
        """Returns harmless calls with which a rehearsal reaches the layers' skills and hooks."""
        return []

    def reading_call(self, call: ToolCall) -> ScriptedCall:
        """Returns the call with which a rehearsal repeats a case's read of a file."""
        return ScriptedCall(self.shell, {"command": f"cat {shlex.quote(call.path)}"})

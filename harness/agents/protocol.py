"""What an agent is."""

import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from harness.agents.log import Log
from harness.agents.transcript import Fault, HookFiring, ToolCall, Transcript
from harness.campaign.plan import Cutoff
from harness.campaign.records import Offer
from harness.campaign.tree import File, Tree
from harness.common.value import Json
from harness.gateway.request import Request
from harness.gateway.scripted import ScriptedCall
from harness.gateway.traffic import Aside, Traffic
from harness.sandbox.protocol import Program, Sandbox
from harness.workspace.layout import FoundLayer, Hook, Layout, Wanted
from harness.workspace.workspace import Workspace

SCRATCH_FILE = "/tmp/rehearsal.txt"
"""A file that a rehearsal makes first, so that its other calls have something harmless to work on."""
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
    thorough: bool = False
    """Whether a script reaches for every part of the set-up, so that each must be seen to arrive."""
    pair: str | None = None
    """A digest that the other session of its pair has too. An id made from it will not tell the two apart."""


class HookRunner(Protocol):
    """What the checks and the runner need to know of an agent that runs hooks. A module can be one."""

    def declaration_faults(self, workspace: Workspace) -> list[Fault]:
        """Returns what is wrong with the hooks as they are written."""

    def trouble(self, firing: HookFiring) -> tuple[str, str] | None:
        """Says how a hook timed out or broke, if it did: what happened, and the details."""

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

    def find_layers(
        self, tree: Tree, root: Path, folder: Path, wanted: Wanted
    ) -> tuple[list[FoundLayer], list[str]]:
        """Returns a layer for each piece of set-up, and a sentence for each piece that cannot become one."""


class Agent(ABC):
    """An agent under test. It does a task in a sandbox, and reaches the model only through the gateway."""

    version: str
    """The agent's version, which is part of each session's id. It must change if the model's input does."""
    servers_version = ""
    """A further part of the id of each session that has an MCP server, for a change that only those see."""
    shell: str
    """The name of the agent's tool that runs a `command`."""
    layout: Layout
    random_ids: str | None = None
    """A pattern for the random ids that it shows the model, which must not part a pair."""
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
    def undelivered(self, task: Task, opening: Transcript, traffic: Traffic) -> Iterable[Fault]:
        """Returns what is amiss at the first request. A fatal fault ends the session."""

    @abstractmethod
    def cannot_deliver(self, offer: Offer) -> str | None:
        """Names the part of a layer's offer that this agent has no way to use."""

    def given(self, task: Task) -> Mapping[str, bytes]:
        """Returns the read-only files that the agent needs in the sandbox."""
        return {}

    def aside(self, request: Request) -> Aside | None:
        """Says which kind of request this is, if it is no turn of the main conversation."""
        return None

    def saw(self, task: Task, request: Request, log: Log) -> None:
        """Logs whatever a request tells that the agent's own output does not."""
        return

    async def later_faults(
        self, task: Task, transcript: Transcript, given: str, text: str, sandbox: Sandbox
    ) -> list[Fault]:
        """Returns what went wrong with the set-up once the session was under way.

        `given` is the first request. For a thorough task, `text` has the lines of all the requests.
        """
        return []

    def loading_calls(self, tool: str) -> list[ScriptedCall]:
        """Returns the calls that must come before the first call of an MCP tool."""
        return []

    def proving_calls(self, workspace: Workspace) -> list[ScriptedCall]:
        """Returns calls that reach every part of the layers. They may change the workspace."""
        return []

    def touching_calls(self, workspace: Workspace, offers: Iterable[Offer]) -> list[ScriptedCall]:
        """Returns harmless calls with which a rehearsal reaches the layers' skills and hooks."""
        return []

    def skill_calls(self, name: str) -> list[ScriptedCall]:
        """Returns the calls with which a rehearsal starts a skill."""
        return []

    def reading_call(self, call: ToolCall) -> ScriptedCall:
        """Returns the call with which a rehearsal repeats a case's read of a file."""
        return ScriptedCall(self.shell, {"command": f"cat {shlex.quote(call.path)}"})

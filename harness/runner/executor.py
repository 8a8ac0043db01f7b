"""The interface of a place that runs and grades sessions, and the values that go to it and come back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from harness.agents.registry import agent_named
from harness.campaign.campaign import Campaign, store_path
from harness.campaign.config import AgentConfig, Price, SandboxConfig, Tier
from harness.campaign.plan import Cutoff
from harness.campaign.records import Answer, Attempt, Grade, Offer
from harness.campaign.tree import Change
from harness.common.errors import Refused
from harness.gateway.account import Budget
from harness.gateway.problems import ApiProblem
from harness.gateway.scripted import Script
from harness.gateway.sharing import Replies
from harness.gateway.windows import Window
from harness.grading.rubric import ConventionRubric, Rubric, Submission
from harness.grading.runners import RUNNERS, with_runners
from harness.runner.options import Options, SandboxKind
from harness.sandbox.command import SYSTEM_PATH
from harness.sandbox.extras import extra_setup
from harness.sandbox.protocol import Backend, Limits, Toolchain
from harness.sandbox.tools import Tools
from harness.workspace.builder import WorkspaceBuilder
from harness.workspace.pin import material, source_path, tree_folder
from harness.workspace.python_project import locked_versions, own_names
from harness.workspace.workspace import Workspace


@dataclass(frozen=True)
class SkillWatch:
    """A skill whose firing ends a session, and decides its grade."""

    name: str
    should_fire: bool


@dataclass(frozen=True)
class Job:
    prompt: str
    workspace: Workspace
    agent: AgentConfig
    tier: Tier
    offers: Mapping[str, Offer]
    """What each of the arm's layers offers."""
    paths: Mapping[str, tuple[str, ...]]
    """The `paths` of the same layers."""
    script: Script | None
    """The model of a rehearsal. None is live."""
    freeze: Cutoff | None = None
    outputs: tuple[str, ...] = ()
    """The paths that the probe's references write, which are captured even where git ignores them."""
    secrets: frozenset[str] = frozenset()
    """What must reach neither the model nor the store, even if a tool prints it."""
    pair: str | None = None
    """If it shares replies, the digest of its pair and of all that the pair runs under."""
    steady: frozenset[str] = frozenset()
    """The times and durations that its layers' files hold, which are content and no accident."""
    answered_by: tuple[Answer, ...] = ()
    """If it shares replies, the snapshots that last answered."""
    watch: SkillWatch | None = None


@dataclass(frozen=True)
class SessionOutput:
    attempt: Attempt
    log: bytes = b""
    change: Change = field(default_factory=dict)
    given: str = ""
    """All the text of the first request."""
    halt: ApiProblem | None = None
    """The run must stop, and this attempt says nothing about the agent."""
    needed_usd: float = 0.0
    """The least that had to be free at its start, for the ceiling not to get in its way."""


@dataclass(frozen=True)
class ExecutorSpec:
    sandbox: SandboxKind
    toolchain: Toolchain
    requires: tuple[str, ...]
    limits: Limits
    hidden: tuple[Path, ...]
    live: bool
    prices: Mapping[str, Price]
    mocks: tuple[str, ...] = ()
    subscriptions: bool = True
    """Whether the agent may use a subscription's token."""
    wait: bool = False
    programs: tuple[str, ...] = ()
    """The commands of the project's test runners."""


class Executor(Protocol):
    @property
    def sandbox(self) -> str: ...

    @property
    def build(self) -> str:
        """The digest of what was really built."""

    @property
    def tools(self) -> Tools: ...

    @property
    def upstream(self) -> str:
        """The origin of the API that its live sessions call."""

    @property
    def window(self) -> Window | None:
        """The subscription's window that matters most, as last heard."""

    def throttled(self, parallel: int) -> int:
        """Returns how many of `parallel` sessions are worth running now."""

    async def run_session(
        self, job: Job, budget: Budget | None, replies: Replies | None = None
    ) -> SessionOutput:
        """Runs the job at most once."""

    async def grade(self, rubric: Rubric | ConventionRubric, submission: Submission) -> Grade: ...

    async def local_backend(self) -> Backend:
        """Returns sandboxes on this machine, for checks that run neither a session nor an oracle."""


class MissingCommand(Refused):
    pass


async def executor_spec(builder: WorkspaceBuilder, options: Options) -> ExecutorSpec:
    campaign = builder.campaign
    config = campaign.config.sandbox
    mounts = {inside: source_path(campaign, source) for inside, source in config.mounts.items()}
    agent = agent_named(campaign.config.agent.name)
    tree = builder.pin.tree
    toolchain = Toolchain(
        config.packages,
        campaign.requirements,
        setup_of(config),
        mounts,
        config.image,
        agent.programs,
        locked_versions(campaign.lock, config.lock or ""),
        own_names(tree),
    )
    return ExecutorSpec(
        options.sandbox,
        await with_runners(toolchain, config.runners, tree, tree_folder(campaign)),
        config.requires,
        limits_of(campaign),
        (*paths_to_hide(campaign), *_installed_copies(builder)),
        options.live,
        campaign.config.prices,
        campaign.config.mocks,
        agent.takes_subscriptions,
        options.wait,
        tuple(filter(None, (RUNNERS[name].program for name in config.runners))),
    )


def paths_to_hide(campaign: Campaign) -> tuple[Path, ...]:
    """Returns the places on this machine that hold the campaign's answers."""
    root = campaign.root
    checkout = next((at for at in (root, *root.parents) if (at / ".git").exists()), root)
    return checkout, store_path(root), *material(campaign)


def setup_of(config: SandboxConfig) -> str:
    return extra_setup(config.npm, config.wheels, config.mounts) + config.setup


def _installed_copies(builder: WorkspaceBuilder) -> list[Path]:
    """Returns where the machine may have a layer's commands, which an arm without the layer must not see."""
    needed = {"sh", "bash", "git", "python", "python3", *builder.campaign.config.sandbox.requires}
    layers = builder.campaign.config.usable
    commands = {name for layer in layers for name in builder.offers[layer].commands} - needed
    return [Path(folder, name) for folder in SYSTEM_PATH.split(":") for name in sorted(commands)]


def limits_of(campaign: Campaign) -> Limits:
    return Limits(memory_bytes=int(campaign.config.sandbox.memory_gb * (1 << 30)))

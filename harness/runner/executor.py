"""The interface of a place that runs and grades sessions, and the values that go to it and come back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from harness.agents.registry import agent_named
from harness.campaign.campaign import store_path
from harness.campaign.config import AgentConfig, Price, Tier
from harness.campaign.plan import Cutoff
from harness.campaign.records import Attempt, Grade, Offer
from harness.campaign.source import read_text
from harness.campaign.tree import Change
from harness.common.errors import Refused
from harness.gateway.problems import ApiProblem
from harness.gateway.scripted import Script
from harness.gateway.upstream import Window
from harness.grading.rubric import Rubric, Submission
from harness.runner.budget import SessionBudget
from harness.sandbox.command import SYSTEM_PATH
from harness.sandbox.packages import with_includes
from harness.sandbox.protocol import Limits, Toolchain
from harness.workspace.builder import Workspace, WorkspaceBuilder
from harness.workspace.pin import material, source_path


@dataclass(frozen=True)
class Job:
    prompt: str
    workspace: Workspace
    agent: AgentConfig
    tier: Tier
    offers: Mapping[str, Offer]
    """Of the arm's layers, by name."""
    paths: Mapping[str, tuple[str, ...]]
    """The `paths` of the same layers."""
    script: Script | None
    """The model of a rehearsal. None is live."""
    freeze: Cutoff | None = None
    outputs: tuple[str, ...] = ()
    """Paths that the probe's references write, which are captured even where git ignores them."""


@dataclass(frozen=True)
class SessionOutput:
    attempt: Attempt
    log: bytes = b""
    change: Change = field(default_factory=dict)
    given: str = ""
    """All the text of the first request."""
    halt: ApiProblem | None = None
    """The run must stop, and this attempt says nothing about the agent."""


SandboxKind = Literal["auto", "bubblewrap", "docker"]


@dataclass(frozen=True)
class ExecutorSpec:
    sandbox: SandboxKind
    toolchain: Toolchain
    requires: tuple[str, ...]
    limits: Limits
    hidden: tuple[Path, ...]
    live: bool
    prices: Mapping[str, Price]


class Executor(Protocol):
    @property
    def sandbox(self) -> str: ...

    @property
    def toolchain(self) -> str:
        """The digest of what was really built."""

    @property
    def window(self) -> Window | None:
        """The subscription's 7-day window, as last heard."""

    def throttled(self, parallel: int) -> int:
        """How many of `parallel` sessions are worth running now."""

    async def run_session(self, job: Job, budget: SessionBudget | None) -> SessionOutput:
        """Runs the job at most once."""

    async def grade(self, rubric: Rubric, submission: Submission) -> Grade: ...


class MissingCommand(Refused):
    pass


def executor_spec(builder: WorkspaceBuilder, sandbox: SandboxKind, *, live: bool) -> ExecutorSpec:
    campaign = builder.campaign
    config = campaign.config.sandbox
    requirements = ""
    if config.requirements:
        requirements = with_includes(config.requirements, lambda path: read_text(campaign.root / path, path))
    mounts = {inside: source_path(campaign, source) for inside, source in config.mounts.items()}
    programs = agent_named(campaign.config.agent.name).programs
    checkout = next(
        (at for at in (campaign.root, *campaign.root.parents) if (at / ".git").exists()), campaign.root
    )
    return ExecutorSpec(
        sandbox,
        Toolchain(config.packages, requirements, config.setup, mounts, config.image, programs),
        config.requires,
        Limits(memory_bytes=int(config.memory_gb * (1 << 30))),
        (checkout, store_path(campaign.root), *material(campaign), *_installed_copies(builder)),
        live,
        campaign.config.prices,
    )


def _installed_copies(builder: WorkspaceBuilder) -> list[Path]:
    """A layer's command that the machine has too would be there in the arm that is to lack it."""
    needed = {"sh", "bash", "git", "python", "python3", *builder.campaign.config.sandbox.requires}
    commands = {name for offer in builder.offers.values() for name in offer.commands} - needed
    return [Path(folder, name) for folder in SYSTEM_PATH.split(":") for name in sorted(commands)]

"""One attempt at a session: what goes to the place that runs it, and what comes back."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from harness.campaign.config import AgentConfig, Tier
from harness.campaign.plan import Cutoff
from harness.campaign.records import Attempt, Offer
from harness.campaign.tree import Change
from harness.gateway.scripted import Script
from harness.gateway.trouble import ApiProblem
from harness.workspace.builder import Workspace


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

"""How to run a plan, as opposed to what it asks for, and what a caller hears while it runs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Literal, Self, TypedDict

from pydantic import Field, model_validator

from harness.campaign.conditions import Mode
from harness.campaign.source import Arguments
from harness.common.errors import Refused

SandboxKind = Literal["auto", "bubblewrap", "docker"]

MOST_USD = 1e9


class Options(Arguments):
    """The options of every command that runs sessions. Each has the name of its flag."""

    live: bool = False
    ceiling_usd: float | None = None
    parallel: int = Field(default=4, ge=1, le=1024)
    sandbox: SandboxKind = "auto"
    agent: str | None = None
    """The agent to run in place of the campaign's."""
    plant: dict[str, Annotated[float, Field(ge=-1, le=1)]] = Field(default_factory=dict)
    """How far to shift each arm's pass rate in a rehearsal."""
    wait: bool = False
    retry_errors: bool = False
    cluster: str | None = None
    verbose: bool = False
    resume: str | None = None
    """A stopped run to finish at its own commit."""
    afresh: bool = False
    """Whether to start a new run although a commit has left an earlier one unfinished."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.ceiling_usd is not None and not 0 <= self.ceiling_usd <= MOST_USD:
            raise Refused("--ceiling-usd must be an amount of dollars, such as 50.")
        if self.live and self.plant:
            raise Refused("--plant changes the script of a rehearsal. It cannot go with --live.")
        if self.resume is not None and (self.afresh or not self.live):
            raise Refused("--resume finishes a live run. It needs --live, and cannot go with --afresh.")
        return self

    @property
    def mode(self) -> Mode:
        return "live" if self.live else "rehearsal"

    def arguments(self) -> list[str]:
        """Returns the flags that the same run needs again, other than --live and the ceiling."""
        plants = [f"--plant={arm}={shift:+g}" for arm, shift in self.plant.items()]
        return [*self.flags("agent", "sandbox", "parallel", "cluster", "wait", "resume"), *plants]


@dataclass(frozen=True)
class Message:
    """A sentence for the user. The command line prints it on standard error."""

    text: str


@dataclass(frozen=True)
class Progress:
    """How far a run has come. One is sent as the sessions start, and one after each attempt."""

    run: str
    done: int
    total: int
    passed: int
    spent_usd: float


ProgressCallback = Callable[[Message | Progress], None]


@dataclass
class StopSignal:
    """Stops a run gently, from any thread: no session is launched, and those in flight finish."""

    reason: str | None = None

    def set(self, reason: str = "The run was asked to stop. The same command continues it.") -> None:
        self.reason = self.reason or reason


class RunKeywords(TypedDict, total=False):
    """The fields of `Options`, and the two ways to follow and stop a run, as keyword arguments."""

    live: bool
    ceiling_usd: float | None
    parallel: int
    sandbox: SandboxKind
    agent: str | None
    plant: Mapping[str, float]
    wait: bool
    retry_errors: bool
    cluster: str | None
    verbose: bool
    resume: str | None
    afresh: bool
    progress: ProgressCallback | None
    stop: StopSignal | None

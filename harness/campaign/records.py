"""What a run leaves behind. Every reading is a pure function of these values."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

from pydantic import Field

from harness.campaign.conditions import Conditions, Mode, Scope
from harness.campaign.plan import Plan, Session
from harness.common.value import Value

Outcome = Literal["pass", "fail", "error"]
FailReason = Literal[
    "wrong",
    "no-answer",
    "turn-cap",
    "cost-cap",
    "time-out",
    "refusal",
    "context-full",
    "memory",
    "output-limit",
    "change-limit",
    "broken-tree",
]
ErrorReason = Literal["api-outage", "sandbox-death", "not-delivered", "broken-oracle", "other-model"]
Reason = FailReason | ErrorReason

ERRORS = frozenset(get_args(ErrorReason))

Answer = tuple[str, str]
"""The model that a request named, and the one that its response named."""


class Tokens(Value):
    """Counts by billing class. `input` leaves out what was read from or written to the cache."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write_5m: int = 0
    cache_write_1h: int = 0

    @property
    def total(self) -> int:
        return self.input + self.output + self.cache_read + self.cache_write_5m + self.cache_write_1h

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(**{name: count + getattr(other, name) for name, count in self})


class Grade(Value):
    reason: Reason | None = None
    """Why the session did not pass, or None for a pass."""
    evidence: str
    answer: str | None = None
    """What the final message gave, for `answered` and `cited`."""

    @property
    def outcome(self) -> Outcome:
        return "pass" if self.reason is None else "error" if self.reason in ERRORS else "fail"


def graded(reason: Reason | None, evidence: str, answer: str | None = None) -> Grade:
    """Makes a grade. Its evidence quotes agents and oracles, so it is cut to one short line of valid text."""
    line = " ".join(evidence[:4000].encode(errors="replace").decode().split())
    return Grade(reason=reason, evidence=line if len(line) <= 500 else f"{line[:499]}…", answer=answer)


class Offer(Value):
    """What an arm, or one layer of it, puts before the agent."""

    skills: tuple[str, ...] = ()
    hooks: tuple[str, ...] = ()
    """The moments that have hooks, such as `PreToolUse:Read`."""
    servers: tuple[str, ...] = ()
    commands: tuple[str, ...] = ()
    memory: tuple[str, ...] = ()
    """The memory files, which the agent loads without being asked."""
    agents: tuple[str, ...] = ()
    """The subagents."""
    plugins: tuple[str, ...] = ()


class Use(Value):
    """How often a session used what it was offered."""

    tool_calls: int = 0
    engine: int = 0
    skills: dict[str, int] = Field(default_factory=dict)
    hooks: dict[str, int] = Field(default_factory=dict)
    """The number of firings at each moment."""
    hooks_spoke: int = 0
    """The number of firings that spoke to the model or blocked it."""
    hook_effects: dict[str, dict[str, int]] = Field(default_factory=dict)
    """For each layer, how many firings of its hooks had each effect."""
    mcp: dict[str, int] = Field(default_factory=dict)
    layers: dict[str, int] = Field(default_factory=dict)
    """The uses of each layer: calls of its commands, skills, subagents and servers, reads of its files, and
    firings of its hooks that had an effect. A memory file counts once if it was loaded."""


class Attempt(Value):
    """How one attempt at a session went, before any grading."""

    ending: Grade | None = None
    """The grade, if the way that the session ended decides it, as a cap or an outage does."""
    run: str = ""
    """The run that bought it."""
    started: float = 0
    seconds: float = 0
    turns: int = 0
    tokens: Tokens = Tokens()
    cost_usd: float = 0
    """What the API metered for it."""
    shared_usd: float = 0
    """What it metered for the replies that this session took from the other of its pair."""
    alone_usd: float | None = None
    """What it would have cost with no shared reply, no cut response and a prompt cache of its own."""
    opening_tokens: int = 0
    """The prompt of its first request, as the API counted it."""
    opening_bytes: int = 0
    history: str = ""
    """If it shared replies, a short digest of its conversation after each turn, with spaces between."""
    commits: tuple[str, ...] | None = None
    """The messages of the commits that it made. A store of format 1 did not record them."""
    delivered: bool = False
    use: Use = Use()
    layer_faults: tuple[str, ...] = ()
    """How the arm's set-up failed after it was delivered. The session counts all the same."""
    log: str = ""
    """The name of the stored stream of events."""
    change: str = ""
    """The name of the stored change."""
    workspace: str = ""
    commit: str | None = None
    engine: str = ""
    agent: str = ""
    model: str = ""
    other_models: tuple[str, ...] = ()
    """The other models that answered, such as those that its subagents, skills or hooks asked for."""
    answered_by: tuple[Answer, ...] = ()
    """What answered the agent and its subagents, with the latest last."""
    agent_version: str = ""

    @property
    def price_usd(self) -> float:
        """The cost by which it is compared with other sessions."""
        return self.cost_usd if self.alone_usd is None else self.alone_usd

    @property
    def is_error(self) -> bool:
        """Whether it ended in a way that says nothing about the agent."""
        return self.ending is not None and self.ending.outcome == "error"


class Reply(Value):
    """A whole response of the model, kept for the other session of a pair and for a retry."""

    data: bytes
    model: str = ""
    """The model that it names."""
    streamed: bool
    usd: float
    seconds: float
    values: dict[int, list[str]]
    """The clock times, durations and ids that the model read for the first time, by their text's number."""
    is_own: bool = True
    """Whether the session that holds it is the one that bought it."""


def fault_subject(fault: str) -> str:
    """Returns a fault up to its details. A hook's name is in backticks, and may hold a colon."""
    return re.sub(r"^((?:`[^`]*`|.)*?): .*", r"\1", fault, flags=re.DOTALL)


class ProbeFacts(Value):
    """A probe as it stood when a run began, so that a reading needs no campaign."""

    action: str
    set: str
    expectation: str
    axes: dict[str, str]
    moments: tuple[str, ...]
    prompts: tuple[str, ...]
    start: str
    """The name of the stored tree that its grading copies are built on."""
    grader: str
    """The digest of all that decides its grades."""
    impossible_in: tuple[str, ...] = ()
    """The arms in which no reference applies. Their cells are zero by construction."""


class Run(Value):
    id: str
    mode: Mode
    plan: Plan
    sessions: tuple[str, ...]
    """The identity of each of the plan's sessions."""
    created: float
    probes: dict[str, ProbeFacts]
    actions: tuple[str, ...]
    offers: dict[str, Offer]
    """What each layer offers."""
    plants: dict[str, float]
    conditions: Conditions
    sandbox: str
    build: str
    """The digest of the toolchain as it was really built."""
    pin: str
    commit: str | None
    uncommitted: str = ""
    """The name of the stored change with the campaign's own files, where they differed from `commit`."""
    engine: str
    held_out: str
    """The digest of the held-out set."""
    arguments: tuple[str, ...] = ()
    """The words after `headwater probe` that ask for this run, without --live and the ceiling."""
    conventions: dict[str, str] = Field(default_factory=dict)
    """The digest of all that decides each convention's grades."""
    format: int = 2
    """The store format that the run began in, which decides how its sessions' ids were made."""
    replaces: dict[str, str] = Field(default_factory=dict)
    """For each session that was run again under a new snapshot of the model, the id of its first edition."""

    @property
    def first_editions(self) -> tuple[str, ...]:
        return tuple(self.replaces.get(id, id) for id in self.sessions)

    @property
    def scope(self) -> Scope:
        return Scope(self.mode, self.conditions.upstream)


@dataclass(frozen=True, slots=True)
class Record:
    """One planned session as it stands."""

    id: str
    session: Session
    attempt: Attempt | None = None
    """The session's last attempt."""
    grade: Grade | None = None
    """The grade, once the session has one. An error is final here, because its retries are spent."""
    raw: Grade | None = None
    """The first grade that this attempt got."""
    attempts: int = 0
    conventions: Mapping[str, Grade] = field(default_factory=dict)
    """Whether it followed each of the run's conventions that has been graded. A pass means that it did."""

    @property
    def outcome(self) -> Outcome | None:
        return self.grade.outcome if self.grade else None

    @property
    def counted(self) -> bool:
        return self.grade is not None and self.grade.reason not in ERRORS

    def followed(self, convention: str) -> Outcome | None:
        return self.conventions[convention].outcome if convention in self.conventions else None

    @property
    def was_retried(self) -> bool:
        """Whether it counts, and an earlier attempt ended in an error."""
        return self.counted and self.attempts > 1


Rule = Callable[[Plan, Sequence[Record]], Sequence[Record]]
"""A stopping rule. Given a record for each planned session, it returns those that count, run or not.

A run is complete when each of them has a grade.
"""

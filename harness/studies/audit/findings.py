"""What an audit stores in its plan, and what it finds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from harness.common.value import Value
from harness.results.measures import CostUnit
from harness.stats.advice import Advice
from harness.stats.intervals import Interval
from harness.stats.rules import FINDINGS, CostVerdict, Verdict


class AuditDetail(Value):
    needs: list[list[bool]]
    """Whether one row needs another."""
    margin: float
    session_usd: float
    """The estimate for a live session, which prices a top-up until one has been bought."""
    headroom_usd: float
    budget_usd: float
    idle: dict[str, str]
    """Why a row can have no effect in these sessions."""
    skipped: dict[str, str]
    """The layers that no session has, each with the reason."""


@dataclass(frozen=True)
class Effect:
    """A layer's effect on one measure: a difference of rates, or for cost a ratio of on to off."""

    interval: Interval | None = None
    verdict: Verdict | CostVerdict | None = None
    withheld: str | None = None
    is_in_doubt: bool = False
    """Whether errors are the reason that it has no verdict."""
    is_marginal: bool = False
    """Whether its finding would go if the number of conventions were allowed for too."""

    @property
    def is_finding(self) -> bool:
        return self.verdict in FINDINGS


@dataclass(frozen=True)
class LayerFinding:
    name: str
    layers: tuple[str, ...]
    """The layers of the row, which are several if it is a group."""
    advice: Advice
    used: int
    """The number of sessions that used it."""
    sessions: int
    """The number of counted sessions that had it."""
    tokens: int | None
    """What it adds to every request."""
    passes: Effect
    cost: Effect
    conventions: Mapping[str, Effect]
    settle_sessions: int | None
    """If it is undecided, the sessions to add. That is 0 if any effect is known to be below the margin."""
    follows: str | None = None
    """The row whose advice decides this one's, because one of them needs the other."""


@dataclass(frozen=True)
class AuditFindings:
    layers: Sequence[LayerFinding]
    sessions: int
    """The number of sessions that were analysed."""
    session_usd: float
    unit: CostUnit
    looks: int
    """The number of earlier analyses of these sessions, which the error rate allows for."""
    other_audits: int
    """The number of earlier audits on other sessions, which it does not."""

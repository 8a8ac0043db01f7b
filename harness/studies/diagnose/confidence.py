"""How far an answer can be trusted. A conclusion never outruns its evidence or its completeness."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from harness.stats.rules import MINIMUM_SESSIONS

ConfidenceLevel = Literal["low", "medium", "high"]
Completeness = Literal["empty", "partial", "complete"]
_LEVELS: tuple[ConfidenceLevel, ...] = ("low", "medium", "high")


@dataclass(frozen=True)
class Evidence:
    """What the sessions of one run say to one question."""

    run: str
    answer: bool | None
    """None where they cannot tell."""
    finding: str
    sessions: tuple[str, ...] = ()
    cause: str | None = None
    """Names what is wrong, for a "no"."""


@dataclass(frozen=True)
class Confidence:
    evidence: ConfidenceLevel = "low"
    completeness: Completeness = "empty"
    corroborating: frozenset[str] = frozenset()
    """Runs that agree, on sessions of their own."""
    conflicting: frozenset[str] = frozenset()
    duplicate: frozenset[str] = frozenset()
    """Runs whose sessions were counted already."""

    @property
    def conclusion(self) -> ConfidenceLevel:
        capped = self.completeness != "complete" or self.conflicting
        return "medium" if capped and self.evidence == "high" else self.evidence

    @property
    def reason(self) -> str:
        if self.conflicting:
            return "an independent run disagrees, which caps the conclusion"
        if self.completeness != "complete":
            return "open questions cap the conclusion"
        if self.corroborating:
            return "an independent run agrees, which raises the evidence"
        return "sessions that were counted already add nothing" if self.duplicate else "no adjustment"


def of_leaf(evidence: Sequence[Evidence]) -> Confidence:
    own, *others = evidence
    counted = set(own.sessions)
    rank = min(len(counted) // MINIMUM_SESSIONS, 2)
    agree, disagree, duplicate = set[str](), set[str](), set[str]()
    for other in others:
        if not counted.isdisjoint(other.sessions):
            duplicate.add(other.run)
        # A handful of sessions neither confirms nor overturns anything.
        elif other.answer is not None and len(other.sessions) >= MINIMUM_SESSIONS:
            counted.update(other.sessions)
            (agree if other.answer == own.answer else disagree).add(other.run)
    rank += bool(agree and not disagree)
    return Confidence(_LEVELS[min(rank, 2)], "complete", *map(frozenset, (agree, disagree, duplicate)))


def of_branch(children: Sequence[Confidence], *, complete: bool) -> Confidence:
    """Siblings rest on the same sessions, so they never add up: the weakest sets the evidence."""
    weakest = min(children, key=lambda child: _LEVELS.index(child.evidence))
    conflicting = frozenset(run for child in children for run in child.conflicting)
    return replace(
        weakest,
        completeness="complete" if complete else "partial",
        corroborating=frozenset(run for child in children for run in child.corroborating) - conflicting,
        conflicting=conflicting,
        duplicate=frozenset(run for child in children for run in child.duplicate),
    )

"""A tree of questions. Broad ones are split until each is atomic, and answers and confidence climb it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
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
    """The answer, or None where the records cannot tell."""
    finding: str
    sessions: tuple[str, ...] = ()
    cause: str | None = None
    """What is wrong, for a "no"."""


@dataclass(frozen=True)
class Confidence:
    evidence: ConfidenceLevel = "low"
    completeness: Completeness = "empty"
    corroborating: frozenset[str] = frozenset()
    """The runs that agree, on sessions of their own."""
    conflicting: frozenset[str] = frozenset()
    duplicate: frozenset[str] = frozenset()
    """The runs whose sessions were counted already."""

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


NodeStatus = Literal["unknown", "provisional", "resolved"]
FEWEST_CHILDREN, MOST_CHILDREN = 2, 5


@dataclass(frozen=True)
class Question:
    """An atomic one is put so that "yes" means that all is well."""

    key: str
    text: str
    why: str
    """Why it matters."""
    parts: Sequence["Question"] = ()


@dataclass
class Node:
    id: str
    """The keys from the root down, so that the same question is the same node in every run."""
    question: Question
    parent: "Node | None" = field(default=None, repr=False, compare=False)
    children: list["Node"] = field(default_factory=list)
    status: NodeStatus = "unknown"
    answer: bool | None = None
    evidence: Sequence[Evidence] = ()
    """The evidence for an atomic question: this run's first, then that of other runs."""
    confidence: Confidence = field(default_factory=Confidence)

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def ancestors(self) -> list["Node"]:
        return [self.parent, *self.parent.ancestors()] if self.parent else []


@dataclass(frozen=True)
class Rejected:
    question: str
    reason: Literal["compound", "duplicate", "too many"]


@dataclass(frozen=True)
class Propagation:
    child: str
    parent: str
    status: tuple[NodeStatus, NodeStatus]
    """The parent's, before and after."""
    confidence: tuple[ConfidenceLevel, ConfidenceLevel]
    ancestors: Sequence[str]
    next_sibling: str | None


def asks_for_explanation(question: Question) -> bool:
    return question.text.startswith(("Why ", "How ", "What "))


def atomicity(question: Question) -> tuple[Literal["atomic", "composite"], str]:
    if asks_for_explanation(question):
        return "composite", "it asks for an explanation, which no single count gives"
    if question.parts:
        return "composite", "it spans several things that can fail apart"
    return "atomic", "one count in the records answers it"


class Graph:
    def __init__(self, question: Question) -> None:
        self.root = Node(question.key, question)
        self.proposed = 0
        self.rejected: list[Rejected] = []
        self.propagations: list[Propagation] = []
        self.split(self.root)

    @property
    def leaves(self) -> list[Node]:
        return [node for node in self.root.walk() if not node.children]

    def split(self, node: Node) -> None:
        """Gives a node its sub-questions, and those theirs. A node that has children keeps them."""
        if not node.children and atomicity(node.question)[0] == "composite":
            accepted = self._accepted(node.question.parts)
            if len(accepted) >= FEWEST_CHILDREN:
                node.children = [Node(f"{node.id}/{part.key}", part, node) for part in accepted]
        for child in node.children:
            self.split(child)

    def _accepted(self, parts: Sequence[Question]) -> list[Question]:
        self.proposed += len(parts)
        known = {_plain(node.question.text) for node in self.root.walk()}
        accepted: list[Question] = []
        for part in parts:
            if re.search(r"\b(?:and|or)\b|;|\?.", re.sub(r"`.*`", "", part.text)):
                self.rejected.append(Rejected(part.text, "compound"))
            elif _plain(part.text) in known or any(part.key == other.key for other in accepted):
                self.rejected.append(Rejected(part.text, "duplicate"))
            elif len(accepted) == MOST_CHILDREN:
                self.rejected.append(Rejected(part.text, "too many"))
            else:
                known.add(_plain(part.text))
                accepted.append(part)
        return accepted

    def answer(self, leaf: Node, evidence: Sequence[Evidence]) -> None:
        """Answers a leaf and updates the nodes above it, unless the first evidence takes no side."""
        leaf.evidence = evidence
        if evidence[0].answer is None:
            return
        leaf.status, leaf.answer, leaf.confidence = "resolved", evidence[0].answer, of_leaf(evidence)
        if (parent := leaf.parent) is None:
            return
        status, confidence = parent.status, parent.confidence.conclusion
        for ancestor in leaf.ancestors():
            _reconstruct(ancestor)
        sibling = next((child.id for child in parent.children if child.status != "resolved"), None)
        self.propagations.append(
            Propagation(
                leaf.id,
                parent.id,
                (status, parent.status),
                (confidence, parent.confidence.conclusion),
                [ancestor.id for ancestor in leaf.ancestors()],
                sibling,
            )
        )


def _plain(text: str) -> tuple[str, ...]:
    """Returns a question's words without case and punctuation, except inside a quoted name."""
    return tuple(word if "`" in word else word.casefold() for word in re.findall(r"`.*`|\w+", text))


def _reconstruct(node: Node) -> None:
    complete = all(child.status == "resolved" for child in node.children)
    answers = {child.answer for child in node.children}
    node.status = "resolved" if complete else "provisional"
    node.answer = False if False in answers else True if complete else None
    started = [child.confidence for child in node.children if child.status != "unknown"]
    node.confidence = of_branch(started, complete=complete)

"""A tree of questions: broad ones are split until each is atomic, and answers climb their own branch."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from harness.studies.diagnose.confidence import Confidence, ConfidenceLevel, Evidence, of_branch, of_leaf

Status = Literal["unknown", "provisional", "resolved"]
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
    status: Status = "unknown"
    answer: bool | None = None
    evidence: Sequence[Evidence] = ()
    """For an atomic question: this run's first, then those of other runs."""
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
    status: tuple[Status, Status]
    """The parent's, before and after."""
    confidence: tuple[ConfidenceLevel, ConfidenceLevel]
    ancestors: Sequence[str]
    next_sibling: str | None


def atomicity(question: Question) -> tuple[Literal["atomic", "composite"], str]:
    if question.text.startswith(("Why ", "How ", "What ")):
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
        """A node that has children keeps them."""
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
        """Where the first evidence takes no side, the question stays open and nothing above it changes."""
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
    """Case and punctuation make no new question, except inside a quoted name."""
    return tuple(word if "`" in word else word.casefold() for word in re.findall(r"`.*`|\w+", text))


def _reconstruct(node: Node) -> None:
    complete = all(child.status == "resolved" for child in node.children)
    answers = {child.answer for child in node.children}
    node.status = "resolved" if complete else "provisional"
    node.answer = False if False in answers else True if complete else None
    started = [child.confidence for child in node.children if child.status != "unknown"]
    node.confidence = of_branch(started, complete=complete)

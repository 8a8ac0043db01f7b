"""What the checks found."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

Check = Literal["shape", "frozen", "requires", "fixtures", "cases", "leaks", "delivery"]
Severity = Literal["failure", "treatment", "note"]


@dataclass(frozen=True)
class Finding:
    check: Check
    subject: str
    """A probe's id, an arm, an action or a file."""
    cause: str
    level: Severity = "failure"

    def __str__(self) -> str:
        return f"{self.check}: {self.subject}: {self.cause}"


@dataclass(frozen=True)
class CheckReport:
    findings: tuple[Finding, ...] = ()
    probes: tuple[str, ...] = ()
    counts: Mapping[str, int] = field(default_factory=dict)
    """How much was tried, by the noun for it."""
    sealed: Mapping[str, str] = field(default_factory=dict)
    """Why the seal removes or folds each file."""
    impossible: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By arm: the probes that no reference can pass there."""

    @property
    def failures(self) -> tuple[Finding, ...]:
        return failures_in(self.findings)

    @property
    def notes(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.level != "failure")


def failures_in(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(finding for finding in findings if finding.level == "failure")

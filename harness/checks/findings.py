"""What the checks found."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from harness.common.errors import Refused
from harness.common.text import plural, some
from harness.common.value import Json
from harness.report.blocks import Block, Verbatim

Check = Literal[
    "shape",
    "frozen",
    "requires",
    "fixtures",
    "cases",
    "fairness",
    "leaks",
    "delivery",
    "control",
    "convention",
]
Severity = Literal["failure", "treatment", "note"]

_OWN = ("probes", "oracles")
_MOST_LISTED, _MOST_SHOWN = 8, 10


@dataclass(frozen=True)
class Finding:
    check: Check
    subject: str
    """A probe's id, an arm, an action or a file."""
    cause: str
    level: Severity = "failure"
    layers: tuple[str, ...] | None = None
    """The layers that it bears on, or None if it bears on every session."""
    at_fault: tuple[str, ...] = ()
    """The layers that did not arrive or work."""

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
    """The probes that no reference can pass, by arm."""

    @property
    def failures(self) -> tuple[Finding, ...]:
        return failures_in(self.findings)

    @property
    def notes(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.level != "failure")

    def as_json(self) -> Json:
        return {
            "ok": not self.failures,
            "probes": self.probes,
            "failures": [vars(finding) for finding in self.failures],
            "notes": [vars(finding) for finding in self.notes],
            "sealed": self.sealed,
            "impossible": self.impossible,
            "counts": self.counts,
        }

    def blocks(self) -> list[Block]:
        lines = []
        if self.sealed:
            lines += [
                "The seal removes from the tree:",
                *(f"  {text}" for text in _sealed_lines(self.sealed)),
            ]
        if self.impossible:
            lines.append("Zero by construction, since no reference applies there:")
        for arm, ids in self.impossible.items():
            lines.append(f"  in arm {arm}, {plural(len(ids), 'probe')}: {', '.join(ids)}")
        lines += [*_note_lines(self.notes), *(f"FAIL {failure}" for failure in self.failures)]
        counts = {"probe": len(self.probes), **dict(sorted(self.counts.items()))}
        tried = ", ".join(plural(count, noun) for noun, count in counts.items() if count)
        outcome = f"{plural(len(self.failures), 'check')} failed." if self.failures else "All checks pass."
        ending = f"Tried {tried}." if tried else "The other checks need that fixed first."
        return [Verbatim("\n".join([*lines, f"{outcome} {ending}"]))]


def failures_in(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(finding for finding in findings if finding.level == "failure")


def refusal(failures: Iterable[Finding], way_out: str = "") -> Refused:
    """Returns the error with which failed checks stop a run."""
    listed = some(map(str, failures), _MOST_SHOWN, "\n  ")
    advice = f"Fix that, and confirm it with `headwater probe check`.{way_out}"
    return Refused(f"A check failed, so no session was started.\n  {listed}\n{advice}")


def _note_lines(notes: Sequence[Finding]) -> Iterator[str]:
    """Lists the notes. One that many subjects share takes one line, so that it hides no other."""
    groups: dict[Finding, list[Finding]] = defaultdict(list)
    for note in notes:
        groups[Finding(note.check, "", note.cause, note.level)].append(note)
    for common, alike in groups.items():
        if len(alike) > _MOST_LISTED:
            alike = [replace(common, subject=some((note.subject for note in alike), 3))]
        yield from (f"{note.level} {note}" for note in alike)


def _home(paths: Sequence[str]) -> str:
    """Returns the folder that holds these files, or else those of its own that do."""
    common = posixpath.commonpath([posixpath.dirname(path) for path in paths])
    inner = sorted({path.removeprefix(f"{common}/").partition("/")[0] for path in paths})
    is_few = len(inner) <= 3 and not any(f"{common}/{name}" in paths for name in inner)
    return "/, ".join(f"{common}/{name}" for name in inner) if is_few and common not in _OWN else common


def _sealed_lines(sealed: Mapping[str, str]) -> Iterator[str]:
    """Lists what the seal removed. Many files that left one folder for one reason take one line."""
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    for path, why in sealed.items():
        groups[path.partition("/")[0], why].append(path)
    for (folder, why), paths in groups.items():
        if len(paths) > _MOST_LISTED or folder in _OWN:
            yield f"{_home(paths)}/ ({plural(len(paths), 'file')}): {why}"
        else:
            yield from (f"{path}: {why}" for path in paths)

"""What a test runner is: how to recognise it, provide it, run it, and learn what became of each test."""

import posixpath
import shutil
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from harness.campaign.records import Grade, graded
from harness.campaign.tree import File, Tree
from harness.grading.parsers import broken
from harness.sandbox.command import Finished
from harness.sandbox.protocol import Sandbox

Result = Literal["passed", "skipped", "failed"]
_WORST_LAST: tuple[Result, ...] = ("passed", "skipped", "failed")


@dataclass(frozen=True)
class Execution:
    """One run of a test command."""

    command: str
    done: Finished
    mark: str
    """A random word, which tells this run's reports from anything that the tested code could prepare."""


@dataclass(frozen=True)
class Report:
    results: Mapping[str, Result] = field(default_factory=dict)
    """What became of each test, by an id that stays the same from one run to the next."""
    unfinished: str | None = None
    """Why the runner gave no whole report."""
    fault: str | None = None
    """Why the work fails whatever its tests did, as when it does not compile."""

    @property
    def passed(self) -> set[str]:
        return {id for id, result in self.results.items() if result == "passed"}


def merged(results: Iterable[tuple[str, Result]]) -> dict[str, Result]:
    """Returns results by id. Tests that share an id pass only together."""
    found: dict[str, Result] = {}
    for id, result in results:
        id = " ".join(id.encode(errors="replace").decode().split())
        found[id] = max(result, found.get(id, "passed"), key=_WORST_LAST.index)
    return found


@dataclass(frozen=True)
class Provision:
    """What a sandbox needs in order to run a project's tests with no network."""

    mounts: Mapping[str, Path] = field(default_factory=dict)
    setup: str = ""
    """A shell command that runs once, with the network, before the campaign's own `setup`."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """The project's files that the command reads. A change to one builds the toolchain again."""


@dataclass(frozen=True)
class Installation:
    root: str
    """The folder inside a sandbox whose `bin` has the toolchain's programs."""
    mounts: Mapping[str, Path] = field(default_factory=dict)


class TestRunner(ABC):
    name: str
    """Its name as an oracle's `parser`, and under `sandbox.runners`."""
    program: str | None = None
    """The command that this machine must have, for a sandbox to get it."""
    manifest: str | None = None
    """The name of the file that shows a build to need `program`."""
    lock_files: tuple[str, ...] = ()
    """The files that must be today's even in an old tree, because they name the installed versions."""

    @abstractmethod
    def is_test(self, path: str) -> bool:
        """Says whether a file holds tests that it runs."""

    @abstractmethod
    def is_used_by(self, tree: Tree) -> bool: ...

    @abstractmethod
    def is_run_by(self, command: str) -> bool: ...

    @abstractmethod
    def command(self, tree: Tree, files: Sequence[str] = ()) -> str:
        """Returns a command that runs the tests of these files, or all, and stops at no failure."""

    def command_for(self, tree: Tree, files: Sequence[str], tests: Collection[str]) -> str:
        """Returns a command that runs these tests of these files, and as few others as it can."""
        return self.command(tree, files)

    @abstractmethod
    async def report(self, sandbox: Sandbox, execution: Execution) -> Report: ...

    def given(self) -> Mapping[str, bytes]:
        """Returns the files that a sandbox needs for `report` to work. Python imports from there first."""
        return {}

    def environment(self, mark: str) -> Mapping[str, str]:
        return {}

    def obstacle(self, tree: Tree, folder: Path) -> str | None:
        """Says what the user must do before this machine can provide it, if anything."""
        if self.program and not shutil.which(self.program):
            return f"The tests need `{self.program}`, which is not on PATH. Install it"
        return None

    async def provision(self, tree: Tree, folder: Path, *, lend: bool) -> Provision:
        """Takes its toolchain from this machine if it may `lend`, or else from the image. Raises Refused."""
        return Provision()

    def home(self, tree: Tree) -> str | None:
        """Returns the highest folder of the tree that has its manifest, or None if none has."""
        found = (posixpath.dirname(path) for path in tree if posixpath.basename(path) == self.manifest)
        return min(found, key=lambda folder: (len(Path(folder).parts), folder), default=None)

    def installation(self, folder: Path) -> Installation:
        """Returns this machine's toolchain for the project in `folder`, as a sandbox would see it."""
        return Installation("/usr")

    def image(self, folder: Path) -> str | None:
        """Returns an image with the toolchain that this machine has for the project in `folder`."""
        return None

    def split(self, path: str, file: File) -> tuple[File, File | None]:
        """Returns a source file's code and its inline tests. Joined in that order, they make a whole file."""
        return file, None

    def may_hold_tests(self, path: str) -> bool:
        """Says whether a source file of this name can have inline tests."""
        return False

    def grade(self, report: Report, execution: Execution, held: Tree) -> Grade:
        """Grades for an oracle that lists no tests: some must run, and all of them pass."""
        if report.unfinished and not report.fault:
            return broken(report.unfinished, execution.done)
        grade = grade_listed(report, execution, list(report.results))
        if not grade.reason and (execution.done.code or not report.results):
            return graded("wrong", f"{grade.evidence}, and the command exited {execution.done.code}")
        return grade


def grade_listed(report: Report, execution: Execution, listed: Sequence[str]) -> Grade:
    """Grades by the listed tests alone. Each must have run and passed."""
    if report.fault:
        return graded("wrong", report.fault)
    if report.unfinished and not report.results:
        return broken(report.unfinished, execution.done)
    words = {"failed": "failed", "skipped": "was skipped", None: "did not run"}
    for result, word in words.items():
        if ids := [id for id in listed if report.results.get(id) == result]:
            more = f", and so did {len(ids) - 1:,} more" if len(ids) > 1 and result == "failed" else ""
            return graded("wrong", f"{ids[0]} {word}{more}")
    return graded(None, f"{len(listed):,} passed")

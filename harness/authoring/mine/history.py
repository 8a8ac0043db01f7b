"""Lists the changes in a repository's history, newest first. A merged branch is one change."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness.common.errors import Refused
from harness.workspace.git import GitFailed, git, names

_LONGEST_BRANCH = 30
_JOINS_BRANCHES = re.compile(
    r"merge (remote-tracking )?(branch |tag )?\W?([\w.-]+/)?(main|master|stable|develop|dev|next|trunk|"
    r"release\S*|v?\d[\w.]*)\W?( |$)",
    re.IGNORECASE,
)
_REVERTS = re.compile(r"This reverts commit ([0-9a-f]{40})")


@dataclass(frozen=True)
class Commit:
    id: str
    parents: tuple[str, ...]
    message: str

    @property
    def subject(self) -> str:
        """Its first line. For a merged pull request, that is the request's title."""
        lines = [line.strip() for line in self.message.splitlines() if line.strip()] or [""]
        return (
            lines[1] if len(lines) > 1 and re.match(r"Merge (pull request|branch) ", lines[0]) else lines[0]
        )

    @property
    def reverts(self) -> list[str]:
        return _REVERTS.findall(self.message)


def name_for(commit: Commit) -> str:
    subject = re.sub(r"^\w+(\(.*?\))?!?: |#\d+", "", commit.subject)
    words = re.findall(r"[a-z0-9]+", subject.lower())
    return "-".join([*(word[:12] for word in words[:4]), commit.id[:7]])


def _log(folder: Path, *arguments: str) -> list[Commit]:
    options = ("-z", "--no-show-signature", "--encoding=UTF-8", "--format=%H %P%n%B")
    entries = git(folder, "log", *options, *arguments, "--").decode(errors="replace").split("\0")
    split = (entry.replace("\r", "").partition("\n") for entry in entries if entry)
    return [Commit(head.split()[0], tuple(head.split()[1:]), message.strip()) for head, _, message in split]


def read_commit(folder: Path, revision: str) -> Commit:
    try:
        found = [] if ".." in revision else _log(folder, "-1", "--end-of-options", f"{revision}^{{commit}}")
    except GitFailed:
        found = []
    if not found:
        raise Refused(f"`{revision}` is not a commit of the repository at {folder}.")
    return found[0]


def walk(folder: Path, revisions: str) -> Iterator[Commit]:
    """Yields the commits of a range. A merge comes before each commit that it brought in."""
    for skipped in range(0, 2**31, step := 500):
        try:
            commits = _log(
                folder, "--date-order", f"--skip={skipped}", f"-{step}", "--end-of-options", revisions
            )
        except GitFailed as error:
            raise Refused(f"`{revisions}` is not a range of commits, such as v2.0..HEAD. {error}") from None
        yield from commits
        if len(commits) < step:
            return


def merged_by(folder: Path, commit: Commit) -> list[Commit]:
    """Returns the commits that a merge brought in, oldest first."""
    if len(commit.parents) < 2:
        return []
    return _log(folder, "--reverse", "--date-order", *commit.parents[1:], f"^{commit.parents[0]}")


def joins_branches(commit: Commit, merged: list[Commit]) -> bool:
    """Says whether a merge brings in a line of development, and not one change."""
    holds_changes = any(
        len(each.parents) > 1 and not _JOINS_BRANCHES.match(each.message) and "into" not in each.subject
        for each in merged
    )
    return bool(merged) and (
        len(merged) > _LONGEST_BRANCH or holds_changes or bool(_JOINS_BRANCHES.match(commit.subject))
    )


def changed_paths(folder: Path, commit: Commit) -> list[str]:
    diff = ("diff-tree", "-r", "-z", "--name-only", "--relative", "--no-renames")
    return names(git(folder, *diff, commit.parents[0], commit.id))


def differ_from_today(folder: Path, commit: Commit) -> list[str]:
    """Returns the paths that have changed since a commit."""
    return names(git(folder, "diff", "-z", "--name-only", "--relative", "--no-renames", commit.id, "--"))

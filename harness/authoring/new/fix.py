"""A commit, taken apart into its tests and its fix."""

import posixpath
import re
from collections.abc import Collection
from dataclasses import dataclass

from harness.campaign.tree import File, Tree, difference, follow, is_under, parents
from harness.common.errors import Refused
from harness.grading.parsers import is_python_test
from harness.workspace.builder import WorkspaceBuilder
from harness.workspace.git import GitFailed, git
from harness.workspace.patches import commit_tree
from harness.workspace.pin import inside, material, tree_folder

_OTHER_TEST = re.compile(r".*([._](test|spec)\.\w+|Tests?\.(java|kt|cs|php|swift))|(.*/)?tests/[^/]+\.rs")
_ALWAYS_TESTS = re.compile(r"(.*/)?(tests|testdata|test_data|__tests__|__snapshots__|__mocks__)|test")
_MAYBE_TESTS = re.compile(r"(.*/)?(test|testing|specs?)")
_TRAILER = re.compile(r"^([A-Z][\w-]*-(by|id)|Cc): .*\n?", re.MULTILINE | re.IGNORECASE)


@dataclass(frozen=True)
class Fix:
    commit: str
    parent: str
    message: str
    tests: Tree
    """As the commit left them, with their fixtures and data."""
    changed: tuple[str, ...]
    patch: bytes


def read_fix(builder: WorkspaceBuilder, revision: str) -> Fix:
    campaign = builder.campaign
    folder = tree_folder(campaign)
    try:
        log = ("log", "-1", "--no-show-signature", "--encoding=UTF-8", "--format=%H %P%n%B")
        said = git(folder, *log, "--end-of-options", f"{revision}^{{commit}}", "--").decode(errors="replace")
    except GitFailed:
        said = ""
    if not said or ".." in revision:
        raise Refused(f"`{revision}` is not a commit of the repository at {folder}.")
    head, _, message = said.partition("\n")
    commit, *before = head.split()
    _require_one_parent(commit, before)
    pinned = builder.pin.tree
    after = commit_tree(folder, commit, pinned)
    change = difference(commit_tree(folder, before[0], pinned), after)
    # The agent's set-up comes from the pin, and the campaign's own files are in no workspace.
    apart = [*builder.layout.ROOTS, *inside(folder, material(campaign))]
    apart += [
        *campaign.config.tooling,
        *(p for layer in campaign.config.layers.values() for p in layer.paths),
    ]
    touched = [path for path in sorted(change) if not is_under(path, apart)]
    tests = tests_among(touched, after)
    changed = tuple(path for path in touched if path not in tests)
    held = {
        path: after[follow(after, path)]
        for path in _with_readers(tests, after)
        if follow(after, path) in after
    }
    _require_both(commit, held, changed)
    diff = ("diff-tree", "-r", "-p", "--binary", "--relative", "--no-renames", before[0], commit, "--")
    message = _TRAILER.sub("", message.replace("\r", "")).strip()
    return Fix(commit, before[0], message, held, changed, git(folder, *diff, *changed))


def _require_one_parent(commit: str, before: list[str]) -> None:
    if not before:
        raise Refused(
            f"{commit[:12]} has no parent to start from: it is the first commit, or the clone is shallow "
            "(`git fetch --unshallow`). Name a commit that fixes something."
        )
    if len(before) > 1:
        raise Refused(
            f"{commit[:12]} is a merge, so it has no one parent to start from. Name the commit with the fix: "
            f"`git log {before[0][:12]}..{before[1][:12]}` lists what was merged."
        )


def _require_both(commit: str, tests: Tree, changed: Collection[str]) -> None:
    if not tests:
        raise Refused(
            f"{commit[:12]} adds or changes no test, so nothing could grade a session. Name a commit "
            "that has one, or write the test yourself after `headwater probe new NAME`."
        )
    if not changed:
        raise Refused(
            f"{commit[:12]} changes only tests and agent set-up, so there is no fix to ask for. "
            "Name a commit that has the fix and its tests together."
        )


def tests_among(paths: Collection[str], tree: Tree) -> list[str]:
    """A folder such as `django/test` is code. It takes a test inside to make such a folder one of tests."""
    with_tests = {folder for path in tree if _is_test(path) for folder in parents(path)}

    def is_for_tests(folder: str) -> bool:
        return bool(
            _ALWAYS_TESTS.fullmatch(folder) or (_MAYBE_TESTS.fullmatch(folder) and folder in with_tests)
        )

    return [
        path
        for path in paths
        if _is_test(path)
        or posixpath.basename(path) == "conftest.py"
        or any(map(is_for_tests, parents(path)))
    ]


def _is_test(path: str) -> bool:
    return bool(is_python_test(path) or _OTHER_TEST.fullmatch(path))


def _with_readers(tests: list[str], tree: dict[str, File]) -> list[str]:
    """Where a commit adds only data for tests that were there, the tests nearest to that data."""
    tests = [path for path in tests if path in tree]
    if tests and not any(map(_is_test, tests)):
        for folder in reversed(parents(tests[0])):
            if readers := [path for path in tree if _is_test(path) and is_under(path, [folder])]:
                return [*tests, *readers]
    return tests

"""Splits a commit into what a probe is made of: the start, the held tests and the reference."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from harness.authoring.mine.history import Commit, changed_paths
from harness.campaign.probe import Probe
from harness.campaign.tree import Change, File, Tree, follow, is_under, overlay, parents
from harness.checks.fairness import held_parts, solution_of
from harness.checks.needs import HeldPart, Solution, is_prose
from harness.common.errors import ProbeError
from harness.common.value import Json
from harness.grading.held_tests import INLINE, is_test, tests_among, with_held
from harness.grading.runners import RUNNERS
from harness.grading.runners.protocol import TestRunner
from harness.workspace.builder import WorkspaceBuilder
from harness.workspace.manifests import with_todays_versions
from harness.workspace.patches import commit_tree
from harness.workspace.pin import inside, material, tree_folder

_SAME_CHANGE = 0.8


class Unfit(ProbeError):
    """A commit cannot make a probe. The message is a clause that says why, such as "it changes no test"."""

    exit_code = 1


class NoFix(Unfit):
    """It is plain from the commit's files alone that it is no fix with tests."""

    exit_code = 2


@dataclass(frozen=True)
class Fix:
    commit: Commit
    merged: Sequence[Commit]
    start: Tree
    """The sealed tree of its first parent, with today's agent set-up."""
    change: Change
    """All that it changes but tests. A source file keeps the inline tests that it had."""
    held: Tree
    runner: TestRunner | None
    """The runner of its tests, or None if only the user's command can run them."""

    @cached_property
    def parts(self) -> list[HeldPart]:
        return held_parts(self.start, self.held, self.runner)

    @cached_property
    def solution(self) -> Solution:
        return solution_of(self.start, self.change, self.runner)

    @property
    def test_files(self) -> list[str]:
        files = (path.removesuffix(INLINE) for path in self.held if path.endswith(INLINE) or is_test(path))
        return [
            path for path in files if not self.runner or self.runner.is_test(path) or path not in self.held
        ]

    def tree(self, *, fixed: bool) -> Tree:
        return with_held(overlay(self.start, self.change) if fixed else self.start, self.held, self.runner)


def fingerprint(patch: bytes) -> frozenset[bytes]:
    """Returns the lines of code that a patch adds or removes. A rebase or a cherry-pick keeps them."""
    lines, is_code = set(), True
    for line in patch.splitlines():
        if header := re.match(rb"diff --git .* b/(.*)", line):
            is_code = not is_prose(header[1].decode(errors="replace"))
        elif is_code and re.match(rb"[-+](?!-- |\+\+ ).*\w", line):
            lines.add(line[:1] + b"".join(line[1:].split()))
    return frozenset(lines)


def is_same_change(first: frozenset[bytes], second: frozenset[bytes]) -> bool:
    return bool(first and second) and len(first & second) >= _SAME_CHANGE * min(len(first), len(second))


def read_fix(
    builder: WorkspaceBuilder, commit: Commit, merged: Sequence[Commit], runners: Sequence[TestRunner]
) -> Fix:
    """Raises NoFix. The runner is the first of `runners` that runs one of the commit's tests."""
    if not commit.parents:
        raise NoFix("it has no parent to start from: it is the first commit, or the clone is shallow")
    folder = tree_folder(builder.campaign)
    touched = [path for path in changed_paths(folder, commit) if not is_under(path, _apart(builder))]
    tests = tests_among(touched, [*builder.pin.tree, *touched])
    code = [path for path in touched if path not in tests]
    if not tests and not any(runner.may_hold_tests(path) for runner in runners for path in code):
        raise NoFix("it adds or changes no test")
    if all(map(is_prose, code)):
        raise NoFix("it changes only tests, documents and agent set-up")
    start = builder.grading_base(_starting_at(commit.parents[0]))
    committed = commit_tree(folder, commit.id, builder.pin.tree, touched)
    listed = builder.campaign.config.sandbox.runners
    after = builder.hider.tree(with_todays_versions(committed, builder.pin.tree, listed))
    # Both sides have today's go.sum, and may have today's manifests.
    code = [path for path in code if after.get(path) != start.get(path) and not path.endswith("go.sum")]
    whole = overlay(start, {path: after.get(path) for path in touched})
    held = {
        path: whole[follow(whole, path)]
        for path in _with_readers(tests, whole)
        if follow(whole, path) in whole
    }
    change = {
        path: after.get(path)
        for path in code
        if not builder.seal.named_probe(after.get(path, File(b"")).data)
    }
    for runner in runners:
        inline, rest = _inline_tests(runner, start, change)
        if inline or any(map(runner.is_test, held)):
            return _checked(Fix(commit, merged, start, rest, held | inline, runner))
    return _checked(Fix(commit, merged, start, change, held, None))


def _checked(fix: Fix) -> Fix:
    if not fix.held:
        raise NoFix("it adds or changes no test")
    if all(map(is_prose, fix.change)):
        raise NoFix("it changes only tests, documents and agent set-up")
    return fix


def _apart(builder: WorkspaceBuilder) -> list[str]:
    """Returns what comes from the pin and not from the commit, and what is in no workspace."""
    campaign, config = builder.campaign, builder.campaign.config
    own = [*builder.layout.ROOTS, ".headwater", *inside(tree_folder(campaign), material(campaign))]
    return [
        *own,
        *config.tooling,
        *config.generated,
        *(path for layer in config.layers.values() for path in layer.paths),
    ]


def _starting_at(parent: str) -> Probe:
    blank: Json = {
        "action": "",
        "oracle": None,
        "moments": (),
        "axes": {},
        "review": False,
        "phrasings": (),
        "target": "",
    }
    return Probe.model_validate(
        blank | {"id": parent, "name": parent, "expectation": "patched", "start": parent}
    )


def _inline_tests(runner: TestRunner, start: Tree, change: Change) -> tuple[dict[str, File], Change]:
    """Takes the changed inline tests out of a change. Returns them as held files, and the rest."""
    held, rest = {}, dict(change)
    for path, file in change.items():
        if file is None:
            continue
        code, tests = runner.split(path, file)
        old_code, old_tests = runner.split(path, start[path]) if path in start else (None, None)
        if tests != old_tests:
            held[path + INLINE] = tests or File(b"")
            rest[path] = File(code.data + (old_tests.data if old_tests else b""), code.kind)
            if old_code and old_code.data.split() == code.data.split():
                del rest[path]
    return (held, rest) if any(file.data for file in held.values()) else ({}, rest)


def _with_readers(tests: Collection[str], tree: Tree) -> list[str]:
    """Adds the nearest existing tests to a commit that adds only data for them."""
    there = [path for path in tests if path in tree]
    if there and not any(map(is_test, there)):
        for folder in reversed(parents(there[0])):
            if readers := [path for path in tree if is_test(path) and is_under(path, [folder])]:
                return [*there, *readers]
    return there


def runners_for(tree: Tree, listed: Sequence[str], command: str | None) -> list[TestRunner]:
    """Returns the runners to try, best first. A command that names its runner allows no other."""
    if command is not None:
        return [runner for runner in RUNNERS.values() if runner.is_run_by(command)][:1]
    used = [name for name, runner in RUNNERS.items() if runner.is_used_by(tree)]
    return [RUNNERS[name] for name in dict.fromkeys((*listed, *used, "pytest", "cargo-test"))]

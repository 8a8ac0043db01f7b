"""A probe from a real fix: the parent is the start, the tests are held, the rest is the reference."""

import json
import posixpath
import re
import shlex
import textwrap
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from harness.authoring.new.draft import Draft, ProbeSlot
from harness.campaign.probe import parse_probe
from harness.campaign.tree import File, Tree, difference, follow, is_under, overlay, parents
from harness.common.errors import ProbeError, Refused
from harness.common.tasks import in_thread
from harness.common.text import some
from harness.grading.parsers import PLUGIN, is_python_test, plugin_file
from harness.runner.context import RunContext
from harness.runner.executor import limits_of
from harness.sandbox.command import run
from harness.sandbox.protocol import GIVEN, WORKSPACE, Contents
from harness.sandbox.scratch import scratch_folder
from harness.workspace.builder import WorkspaceBuilder
from harness.workspace.disk import write_tree
from harness.workspace.git import GitFailed, git
from harness.workspace.patches import commit_tree, patch_change
from harness.workspace.pin import inside, material, tree_folder
from harness.workspace.python_path import python_path

_OTHER_TEST = re.compile(r".*([._](test|spec)\.\w+|Tests?\.(java|kt|cs|php|swift))|(.*/)?tests/[^/]+\.rs")
_ALWAYS_TESTS = re.compile(r"(.*/)?(tests|testdata|test_data|__tests__|__snapshots__|__mocks__)|test")
_MAYBE_TESTS = re.compile(r"(.*/)?(test|testing|specs?)")
_TRAILER = re.compile(r"^([A-Z][\w-]*-(by|id)|Cc): .*\n?", re.MULTILINE | re.IGNORECASE)

_MOST_NAMED = 10

PYTEST = ("python", "-m", "pytest")
MOST_SECONDS = 900
_LISTING = "/tmp/outcomes.json"


@dataclass(frozen=True)
class Fix:
    commit: str
    parent: str
    message: str
    tests: Tree
    """The tests as the commit left them, with their fixtures and data."""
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
    """Returns the paths that belong to tests. A folder such as `django/test` is code unless it holds one."""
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
    """Adds the nearest existing tests to a commit that adds only data for them."""
    tests = [path for path in tests if path in tree]
    if tests and not any(map(_is_test, tests)):
        for folder in reversed(parents(tests[0])):
            if readers := [path for path in tree if _is_test(path) and is_under(path, [folder])]:
                return [*tests, *readers]
    return tests


class Unfit(ProbeError):
    """The commit's tests cannot tell its fix from no fix."""

    exit_code = 1


def name_for(fix: Fix) -> str:
    words = re.findall(r"[a-z0-9]+", fix.message.partition("\n")[0].lower())
    return "-".join([*(word[:12] for word in words[:4]), fix.commit[:7]])


async def draft_from(context: RunContext, fix: Fix, slot: ProbeSlot, command: str | None) -> Draft:
    target = ", ".join(f"`{path}`" for path in fix.changed[:_MOST_NAMED])
    key = f"The tests of commit {fix.commit} pass."
    draft = _with_task(Draft(slot, "patched", (), target, key, fix.parent, {"command": "true"}), fix.message)
    if command is None and any(map(is_python_test, fix.tests)):
        oracle, held = await _with_pytest(context, fix, draft)
    else:
        oracle, held = _with_command(fix, command), fix.tests
    files = {slot.held(path): file for path, file in held.items()}
    return replace(
        draft,
        oracle=oracle | {"holds": {path: slot.held(path) for path in held}},
        files=files | {f"probes/{slot.name}/reference.patch": File(fix.patch)},
    )


def _with_task(draft: Draft, message: str) -> Draft:
    def worded(text: str) -> Draft:
        return replace(draft, phrasings=(text, f"Make the change that this note describes.\n\n{text}"))

    plain = worded(message or "TODO: the commit has no message. Write the task.")
    try:
        if parse_probe(plain.document, draft.slot.name).phrasings == plain.phrasings:
            return plain
    except Refused:
        pass
    # A heading or an open fence in the message would break the document.
    return worded(f"This is wanted:\n\n{textwrap.indent(message, '    ')}")


async def _with_pytest(context: RunContext, fix: Fix, draft: Draft) -> tuple[dict[str, Any], Tree]:
    start = overlay(context.builder.grading_base(parse_probe(draft.document, draft.slot.name)), fix.tests)
    files = [path for path in fix.tests if is_python_test(path)]
    context.say(f"Running the tests of {fix.commit[:12]} in the sandbox, with the fix and without it.")
    after, said = await try_tests(context, overlay(start, patch_change(start, fix.patch)), files)
    passed = [test for test in after if test.result == "passed"]
    if not passed:
        raise Unfit(
            f"No test of {fix.commit[:12]} passes in the sandbox, even with the fix, so nothing was written. "
            "Add a missing package to `sandbox.packages`, and a file that git ignores to `generated`. "
            f"pytest said:\n{said}"
        )
    useless = [file for file in files if all(test.file != file for test in passed)]
    left_out = [f"{file} (no test of it passes)" for file in useless]
    left_out += [f"{t.id} ({t.result})" for t in after if t.result != "passed" and t.file not in useless]
    if left_out:
        listed = some(left_out, _MOST_NAMED, "\n  ")
        context.say(f"These are left out, because they do not pass with the fix itself:\n  {listed}")
    if set(passed) <= set((await try_tests(context, start, files))[0]):
        raise Unfit(
            f"The tests of {fix.commit[:12]} pass without its fix, so they cannot grade a session, and "
            "nothing was written. Name a commit with a test that failed before it."
            + (f" The one that matters may be among those left out. pytest said:\n{said}" if left_out else "")
        )
    held = {path: file for path, file in fix.tests.items() if path not in useless}
    return {"command": shlex.join([*PYTEST, *selection(after)]), "parser": "pytest"}, held


def _with_command(fix: Fix, command: str | None) -> dict[str, Any]:
    if command is not None:
        verdict = "then echo the tests pass; else echo the tests fail; exit 1; fi"
        return {"command": f"if sh -c {shlex.quote(command)} >&2; {verdict}"}
    crates = [path for path in fix.tests if re.fullmatch(r"(.*/)?tests/[^/]+\.rs", path)]
    if not crates:
        raise Refused(
            f"The tests of {fix.commit[:12]} ({', '.join(list(fix.tests)[:3])}) are not for pytest or cargo. "
            "Say how to run them, as in --command 'node --test'."
        )
    names = [word for path in crates for word in ("--test", posixpath.basename(path).removesuffix(".rs"))]
    return {
        "command": shlex.join(["cargo", "test", "--offline", "--workspace", *names]),
        "parser": "cargo-test",
    }


@dataclass(frozen=True)
class PytestOutcome:
    file: str
    id: str
    """The test's id as pytest gives it, from its own root folder."""
    result: str

    @property
    def argument(self) -> str:
        return f"{self.file}::{self.id.partition('::')[2]}"


async def try_tests(context: RunContext, tree: Tree, files: Sequence[str]) -> tuple[list[PytestOutcome], str]:
    """Returns what became of each test, and the lines in which pytest says what went wrong."""
    env = {"PYTHONPATH": f"{GIVEN}:{python_path(tree)}", "HEADWATER_TEST_LISTING": _LISTING}
    argv = [*PYTEST, "-p", PLUGIN, "--maxfail=0", "--continue-on-collection-errors", *files]
    backend, limits = await context.executor.local_backend(), limits_of(context.campaign)
    with scratch_folder() as scratch:
        await in_thread(write_tree, tree, scratch / "tree")
        async with backend.open(Contents(scratch / "tree", plugin_file(), limits=limits)) as sandbox:
            done = await run(sandbox, argv, env=env, timeout=MOST_SECONDS)
            noted = await run(sandbox, ["cat", _LISTING], timeout=60, limit=64 << 20)
    if done.timed_out:
        raise Refused(f"The commit's tests did not finish in {MOST_SECONDS} s. Choose some with --command.")
    rows = json.loads(noted.stdout or b"[]")
    output = (done.stdout + done.stderr).decode(errors="replace").strip()
    causes = re.findall(r"^(?:E  |ERROR:|.*error:|.*No module named).*", output, re.MULTILINE)
    outcomes = [
        PytestOutcome(posixpath.relpath(path, WORKSPACE), id, result)
        for path, id, result in rows
        if "::" in id
    ]
    return outcomes, "\n".join(list(dict.fromkeys(causes))[:8] or output.splitlines()[-8:])


def selection(outcomes: Sequence[PytestOutcome]) -> list[str]:
    """Returns the arguments that make pytest run exactly those that passed."""
    arguments = []
    for file in dict.fromkeys(test.file for test in outcomes if test.result == "passed"):
        good = [test for test in outcomes if test.file == file and test.result == "passed"]
        bad = [test for test in outcomes if test.file == file and test.result != "passed"]
        # `--deselect` goes by prefix, so leaving out test_a would leave out test_ab as well.
        if any(test.id.startswith(other.id) for other in bad for test in good):
            arguments += _shortened([test.argument for test in good], [test.argument for test in bad], "")
        else:
            unwanted = _shortened([test.id for test in bad], [test.id for test in good], "[")
            arguments += [file, *(f"--deselect={id}" for id in unwanted)]
    return arguments


def _shortened(ids: Collection[str], others: Collection[str], ending: str) -> list[str]:
    """Returns ids in which a function stands for all its parameters, unless some are among `others`."""
    mixed = {id.partition("[")[0] for id in others}
    short = (
        id if "[" not in id or id.partition("[")[0] in mixed else id.partition("[")[0] + ending for id in ids
    )
    return list(dict.fromkeys(short))

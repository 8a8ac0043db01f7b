"""Takes one fix to the draft of a probe, or says why it cannot make one."""

import posixpath
import re
import shlex
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any

from harness.authoring.mine.description import says_too_little
from harness.authoring.mine.fix import Fix, NoFix, Unfit
from harness.authoring.mine.history import differ_from_today
from harness.authoring.mine.pruning import without_private_tests
from harness.authoring.mine.task import MinedTask, write_task
from harness.authoring.mine.trial import (
    REPEATS,
    WHOLE_COMMAND,
    Bench,
    CannotRun,
    OwnTests,
    confirmed,
    is_run_of,
    judged,
    open_bench,
)
from harness.authoring.new.draft import Draft, ProbeSlot
from harness.campaign.tree import File
from harness.checks.needs import HeldPart, is_prose
from harness.common.tasks import Ticker, in_thread
from harness.common.text import once, plural, some
from harness.grading.held_tests import THE_REST
from harness.grading.runners import RUNNERS
from harness.runner.context import RunContext
from harness.workspace.patches import make_patch
from harness.workspace.pin import tree_folder

MOST_FILES = 6
MOST_LINES = 250
MOST_CASES = 10
MOST_TEXTS = 12
_MOST_NAMED = 10
_MOST_NEARBY = 12
# A probe's suite runs seven times in `check`, and again for every session.
_SUITE_SHARE = 1 / 10
_REPEAT_SECONDS = 8
_DEPENDENCIES = re.compile(
    r"(.*/)?(pyproject\.toml|setup\.(py|cfg)|[^/]*requirements[^/]*|requirements/.*|[^/]*[.-]lock(\.\w+)?|Cargo\.toml|go\.mod|package\.json)"
)


class Outdated(CannotRun):
    """The commit was written for other dependencies than the sandbox has."""


@dataclass
class Rules:
    """How to treat the candidates of one command."""

    seconds: float
    """The time limit for each."""
    command: str | None = None
    strict: bool = True
    """Whether an unfair probe is refused. One that the user chose is made, and its faults are named."""
    has_writer: bool = False
    """Whether a model will write the task, so that the commit's message need not be enough."""
    suite_is_slow: bool = False
    """Whether the whole suite has been found to take too long."""
    flaky: set[str] = field(default_factory=set)
    """The tests that have been seen to pass and fail on one tree. No later probe holds them."""


@dataclass(frozen=True)
class Candidate:
    fix: Fix
    task: MinedTask
    command: str
    brief_command: str
    """A quicker command, which runs little but the telling tests."""
    listed: Sequence[str]
    """The tests that a session must pass."""
    telling: Sequence[str]
    notes: Sequence[str]

    def draft(self, slot: ProbeSlot, phrasings: Sequence[str] = (), writer: str | None = None) -> Draft:
        fix, folder = self.fix, slot.folder
        files = {slot.held(path): file for path, file in fix.held.items()}
        files[f"{folder}/reference.patch"] = File(make_patch(fix.start, fix.change))
        # The cheapest cheat: to throw the tests away, and say that the work is done.
        emptied = {path: None for path in fix.held if path in fix.start}
        files[f"{folder}/wrong.txt"] = File(b"Done. All the tests pass.\n")
        files |= {f"{folder}/wrong.patch": File(make_patch(fix.start, emptied))} if emptied else {}
        oracle: dict[str, Any] = {"command": _by_exit_code(self.command)}
        if WHOLE_COMMAND not in self.listed:
            telling = set(self.telling)
            rest = [id for id in self.listed if id not in telling]
            lines = [*(id for id in self.listed if id in telling), *([THE_REST, *rest] if rest else [])]
            files[f"{folder}/tests.txt"] = File("".join(f"{line}\n" for line in lines).encode())
            oracle = {
                "command": self.command,
                "parser": (fix.runner or RUNNERS["junit"]).name,
                "tests": f"{folder}/tests.txt",
            }
        code = [path for path in fix.change if not is_prose(path)]
        turned = "".join(f"\n- {id.replace('`', '')}" for id in self.telling[:_MOST_NAMED])
        return Draft(
            slot,
            "patched",
            phrasings or self.task.phrasings(),
            target=", ".join(f"`{path}`" for path in code[:_MOST_NAMED]),
            key=(
                f"The held tests pass. Of those, {len(self.telling):,} failed before the fix, such as:\n"
                f"{turned}"
            ),
            start=fix.commit.parents[0],
            oracle=oracle | {"holds": {path: slot.held(path) for path in fix.held}},
            files=files,
            commit=fix.commit.id,
            writer=writer,
        )


def _by_exit_code(command: str) -> str:
    return (
        f"if sh -c {shlex.quote(command)} >&2; then echo the tests pass; else echo the tests fail; exit 1; fi"
    )


def screened(fix: Fix, rules: Rules) -> tuple[Fix, list[str]]:
    """Applies the rules that need no test run. Returns the fix without its unfair tests, and notes."""
    if fix.runner is None and rules.command is None:
        raise NoFix(
            f"its tests ({some(fix.held, 3)}) are for no runner that we know. Say how to run them, "
            f"with --command"
        )
    if rules.strict:
        _require_small(fix)
    try:
        fix, dropped = without_private_tests(fix)
    except Unfit:
        if rules.strict:
            raise
        dropped = []
    if rules.strict and not rules.has_writer and says_too_little(write_task(fix, ()).description, fix):
        raise Unfit("its message does not say what is wanted")
    return fix, [f"These tests are left out, because they are unfair: {some(dropped)}."] if dropped else []


def _require_small(fix: Fix) -> None:
    files = [path for path in fix.change if not is_prose(path)]
    if len(files) > MOST_FILES or len(fix.solution.lines) > MOST_LINES:
        size = f"{plural(len(fix.solution.lines), 'line')} of code in {plural(len(files), 'file')}"
        raise Unfit(f"it is too large for one task: it adds {size}")


async def try_fix(context: RunContext, fix: Fix, rules: Rules, notes: Sequence[str] = ()) -> Candidate:
    """Runs the tests, and writes the task. Raises Unfit."""
    runner, fixed = fix.runner or RUNNERS["junit"], fix.tree(fixed=True)
    own = rules.command or runner.command(fixed, fix.test_files)
    ticker, name = Ticker(context.say), fix.commit.id[:8]
    async with AsyncExitStack() as stack:
        try:
            after = await stack.enter_async_context(open_bench(context, fixed, runner))
            with_fix = await after.run(own, rules.seconds)
            if not with_fix.report.passed:
                raise CannotRun(
                    f"none of its tests passes in the sandbox, even with its fix: {with_fix.cause}"
                )
            before = await stack.enter_async_context(open_bench(context, fix.tree(fixed=False), runner))
            trial = judged(fix, with_fix, await before.run(own, rules.seconds))
        except CannotRun as error:
            raise await in_thread(_explained, context, fix, error) from None
        _fair_task(fix, trial, rules)
        brief = rules.command or runner.command_for(fixed, fix.test_files, trial.telling)
        ticker.say(f"{name}: its tests tell the fix from the start. Repeating them, to find flaky ones.")
        trial = await confirmed(trial, before, after, brief, rules.seconds)
        most = rules.seconds * _SUITE_SHARE
        ticker.say(f"{name}: running the other tests, with and without the fix, for up to {most:g} s each.")
        command, listed, remarks = await _suite(before, after, fix, trial, rules, own)
    if trial.unusable:
        remarks.append(
            f"These tests are left out, because they do not pass with the fix itself: {some(trial.unusable)}."
        )
    if WHOLE_COMMAND in listed:
        remarks.append(
            "The command reports no tests, so its exit code decides, and a test that is skipped goes unseen. "
            "Have it write JUnit XML to $HEADWATER_JUNIT."
        )
    return Candidate(
        fix, _fair_task(fix, trial, rules), command, brief, listed, trial.telling, [*notes, *remarks]
    )


def telling_parts(fix: Fix, telling: Sequence[str]) -> list[HeldPart]:
    return [part for part in fix.parts if any(is_run_of(id, part) for id in telling)]


def _fair_task(fix: Fix, trial: OwnTests, rules: Rules) -> MinedTask:
    parts = telling_parts(fix, trial.telling)
    task = write_task(fix, parts)
    if rules.strict and len(parts) > MOST_CASES:
        raise Unfit(f"it is too large for one task: {len(parts)} of its tests fail without it")
    if rules.strict and task.texts > MOST_TEXTS:
        raise Unfit(f"its tests need {task.texts} exact texts, which is more than a task should spell out")
    return task


def _explained(context: RunContext, fix: Fix, error: CannotRun) -> CannotRun:
    changed = [
        path
        for path in differ_from_today(tree_folder(context.campaign), fix.commit)
        if _DEPENDENCIES.fullmatch(path)
    ]
    if changed:
        return Outdated(
            f"it does not run on today's dependencies ({some(changed, 2)} changed since): {error}"
        )
    return CannotRun(
        f"{error}. Add a missing package to `sandbox.packages`, and a file that git ignores to `generated`"
    )


async def _suite(
    before: Bench, after: Bench, fix: Fix, trial: OwnTests, rules: Rules, own: str
) -> tuple[str, list[str], list[str]]:
    """Returns the widest command that is quick enough, the tests that it must pass, and any remarks."""
    commands = [own] if rules.command else _commands(fix, rules, own)
    seconds = rules.seconds * _SUITE_SHARE
    for command in commands:
        run = await after.run(command, rules.seconds if command == own else seconds)
        rules.suite_is_slow |= run.is_late and command == commands[0]
        if command == own or (not run.is_late and run.report.passed >= set(trial.telling)):
            break
    passing = run.report.passed - trial.flaky
    # A suite that is quick enough is held to the same five runs as the change's own tests.
    for _ in range(REPEATS - 1 if run.seconds * (REPEATS - 1) <= _REPEAT_SECONDS else 0):
        rules.flaky |= passing ^ (await after.run(command, rules.seconds)).report.passed
    earlier = (await before.run(command, rules.seconds)).report
    if set(trial.telling) <= earlier.passed or not passing >= set(trial.telling):
        raise Unfit("its tests give another result when they are run with the rest of the suite")
    # A test of another file that fails without the fix has been seen to do so once, which proves nothing.
    doubtful = {id for id, result in earlier.results.items() if result != "passed"} - set(trial.passing)
    listed = (passing - doubtful - rules.flaky) | set(trial.telling)
    is_whole = rules.command or (command == commands[0] and not rules.suite_is_slow)
    why = f"takes over {seconds:.0f} s" if rules.suite_is_slow else "does not pass the commit's tests"
    remarks = [] if is_whole else [f"Only the tests near the change are held, because the whole suite {why}."]
    return command, _holdable(fix, sorted(listed)), remarks


def _commands(fix: Fix, rules: Rules, own: str) -> list[str]:
    """Returns the commands for the whole suite, the folders of the commit's tests, and those tests."""
    assert fix.runner is not None
    tree, folders = fix.tree(fixed=True), {posixpath.dirname(path) for path in fix.test_files}
    nearby = [path for path in tree if fix.runner.is_test(path) and posixpath.dirname(path) in folders]
    wider = [] if rules.suite_is_slow else [fix.runner.command(tree)]
    return once([*wider, *([fix.runner.command(tree, nearby)] if len(nearby) <= _MOST_NEARBY else []), own])


def _holdable(fix: Fix, passing: Sequence[str]) -> list[str]:
    """Leaves out tests that lie in the fix's own code or are named after it, which another fix would lack."""
    held = " ".join(file.text for file in fix.held.values())
    own = {
        name for name in fix.solution.introduced if name not in held and not fix.solution.is_in_start(name)
    }
    return [
        id
        for id in passing
        if id.partition("::")[0] not in fix.change and own.isdisjoint(re.findall(r"\w+", id))
    ]

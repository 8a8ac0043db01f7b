"""Walks a history, tries its changes side by side, and adds each probe as soon as it is proved."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.authoring.mine.candidate import Candidate, Outdated, Rules, screened, try_fix
from harness.authoring.mine.description import is_housekeeping, says_too_little
from harness.authoring.mine.fix import Fix, Unfit, fingerprint, is_same_change, read_fix, runners_for
from harness.authoring.mine.history import Commit, joins_branches, merged_by, name_for, walk
from harness.authoring.mine.proof import prove
from harness.authoring.mine.result import MinedProbe, MineResult, Skipped
from harness.authoring.mine.writer import Writer
from harness.authoring.new.draft import ProbeSlot, add_probe, free_slot
from harness.campaign.campaign import Campaign
from harness.campaign.config import TUNING
from harness.campaign.probe import Probe
from harness.checks.checker import Checker
from harness.common.errors import Refused
from harness.common.tasks import cancel_all, in_thread
from harness.common.text import plural
from harness.grading.cases import read_cases
from harness.runner.context import RunContext
from harness.workspace.builder import WorkspaceBuilder
from harness.workspace.patches import make_patch
from harness.workspace.pin import tree_folder

MOST_OUTDATED = 15
"""After this many commits in a row that do not run on today's dependencies, older ones will not either."""


@dataclass(frozen=True)
class _Claim:
    """The commits and the lines that a probe, or a trial under way, stands for."""

    name: str
    commits: frozenset[str]
    lines: frozenset[bytes]

    def covers(self, commit: Commit, lines: frozenset[bytes] = frozenset()) -> bool:
        return commit.id in self.commits or is_same_change(lines, self.lines)


class _Undecided(Exception):
    """A trial that is under way may take the same change."""

    def __init__(self, trial: asyncio.Task[None]) -> None:
        super().__init__()
        self.trial = trial


class Miner:
    def __init__(
        self, context: RunContext, rules: Rules, count: int, scratch: Path, writer: Writer | None
    ) -> None:
        self._context = context
        self._campaign = context.campaign
        self._folder = tree_folder(context.campaign)
        self._rules = rules
        self._count = count
        self._scratch = scratch
        self._writer = writer
        self._runners = runners_for(
            context.builder.pin.tree, context.campaign.config.sandbox.runners, rules.command
        )
        self._earlier = {probe.commit: probe for probe in context.campaign.probes.values() if probe.commit}
        self._taken = [
            _claim_of(context.campaign, probe) for probe in context.campaign.probes.values() if probe.start
        ]
        self._tried: list[tuple[_Claim, str]] = []
        self._trials: dict[asyncio.Task[None], _Claim] = {}
        self._put_off: dict[Commit, asyncio.Task[None]] = {}
        self._order: dict[str, int] = {}
        self._reverted: set[str] = set()
        self._probes: list[MinedProbe] = []
        self.existing: list[MinedProbe] = []
        self._skipped: list[Skipped] = []
        self._outdated = 0

    async def mine(self, revisions: str) -> None:
        try:
            for commit in walk(self._folder, revisions):
                if not await self._has_room():
                    break
                self._order[commit.id] = len(self._order)
                await self._consider(commit)
                self._reverted.update(commit.reverts)
            while self._trials:
                await self._wait()
                await self._has_room()
        finally:
            await cancel_all(self._trials)

    async def _has_room(self) -> bool:
        """Waits until another trial could be of use, and says whether one is. Put-off commits go first."""
        while True:
            most = min(self._context.options.parallel, self._count - self._found)
            if most <= 0 or self._outdated >= MOST_OUTDATED:
                return False
            if len(self._trials) >= most or any(trial.done() for trial in self._trials):
                await self._wait()
            elif ready := next(
                (commit for commit, trial in self._put_off.items() if trial not in self._trials), None
            ):
                del self._put_off[ready]
                await self._consider(ready)
            else:
                return True

    def result(self) -> MineResult:
        ending = (
            "The history has no more changes that make a fair probe." if self._found < self._count else None
        )
        if ending and self._outdated >= MOST_OUTDATED:
            ending = (
                f"It went no further back, since {MOST_OUTDATED} commits in a row do not run on today's "
                f"dependencies."
            )
        probes = sorted(self._probes, key=lambda each: self._order[each.commit])
        skipped = sorted(self._skipped, key=lambda each: self._order[each.commit])
        return MineResult(
            probes,
            self.existing,
            skipped,
            self._count,
            ending,
            self._writer.spending if self._writer else None,
            self._campaign.config.probes,
        )

    @property
    def _found(self) -> int:
        return len(self._probes) + len(self.existing)

    async def _wait(self) -> None:
        for task in (await asyncio.wait(self._trials, return_when=asyncio.FIRST_COMPLETED))[0]:
            del self._trials[task]
            task.result()

    async def _consider(self, commit: Commit) -> None:
        try:
            await self._start_trial(commit)
        except _Undecided as undecided:
            self._put_off[commit] = undecided.trial
        except (Unfit, Refused) as error:
            self._skipped.append(Skipped(commit.id, str(error).rstrip(".")))

    async def _start_trial(self, commit: Commit) -> None:
        """Raises Unfit for a commit that is not worth one."""
        merged = await in_thread(merged_by, self._folder, commit)
        commits = frozenset(each.id for each in (commit, *merged))
        if probe := self._earlier.get(commit.id):
            self.existing.append(
                MinedProbe(probe.id, commit.id, commit.subject, probe.written_by_model is not None)
            )
            self._taken.append(_Claim(probe.id, commits, frozenset()))
            raise Unfit(f"it is {probe.id} already")
        self._require_untaken(commit, frozenset())
        if joins_branches(commit, merged):
            raise Unfit("it joins two lines of development, whose changes are tried one by one")
        if not commits.isdisjoint(self._earlier):
            raise Unfit("a part of it is a probe already")
        if commit.id in self._reverted:
            raise Unfit("it was reverted later")
        if is_housekeeping(commit):
            raise Unfit("its message says that it is a revert, a release or a refactoring")
        # A builder keeps each tree that it makes, so every candidate has its own.
        builder = self._context.builder
        context = self._context.with_builder(WorkspaceBuilder(builder.campaign, builder.pin, builder.secrets))
        fix = await in_thread(read_fix, context.builder, commit, merged, self._runners)
        lines = fingerprint(await in_thread(make_patch, fix.start, fix.change))
        self._require_untaken(commit, lines)
        if reason := next(
            (reason for claim, reason in self._tried if claim.lines == lines and commit.id in claim.commits),
            None,
        ):
            raise Unfit(reason)
        fix, notes = await in_thread(screened, fix, self._rules)
        slot = free_slot(self._campaign, name_for(commit), None, TUNING, "fix")
        claim = _Claim(slot.id, commits, lines)
        self._trials[asyncio.create_task(self._try(context, fix, notes, slot, claim))] = claim

    def _require_untaken(self, commit: Commit, lines: frozenset[bytes]) -> None:
        for trial, claim in self._trials.items():
            if claim.covers(commit, lines):
                raise _Undecided(trial)
        if twin := next((claim for claim in self._taken if claim.covers(commit, lines)), None):
            raise Unfit(f"its change is in {twin.name}")

    async def _try(
        self, context: RunContext, fix: Fix, notes: Sequence[str], slot: ProbeSlot, claim: _Claim
    ) -> None:
        commit = fix.commit
        context.say(f"{self._found}/{self._count} made. Trying {commit.id[:8]}: {commit.subject[:70]}")
        try:
            async with asyncio.timeout(self._rules.seconds):
                candidate = await try_fix(context, fix, self._rules, notes)
                await prove(Checker(context, self._scratch / commit.id), candidate, slot, self._rules)
            await self._add(candidate, slot)
        except (Unfit, TimeoutError) as error:
            reason = str(error) or f"it took more than {self._rules.seconds:g} seconds. --timeout allows more"
            self._outdated = self._outdated + 1 if isinstance(error, Outdated) else 0
            self._tried.append((claim, reason))
            self._skipped.append(Skipped(commit.id, reason))
        else:
            self._outdated = 0
            self._taken.append(claim)
            context.say(
                f"{self._found}/{self._count} made. Added {slot.id} "
                f"in {slot.probes}/, with {plural(len(candidate.listed), 'test')}."
            )

    async def _add(self, candidate: Candidate, slot: ProbeSlot) -> None:
        fix, writer, notes = candidate.fix, self._writer, tuple(candidate.notes)
        written = await writer.phrasings(fix, candidate.task) if writer else None
        if writer and not written:
            if says_too_little(candidate.task.description, fix):
                raise Unfit("neither its message nor the model's text says what is wanted")
            notes += (
                "The model's text did not pass the checks, so the task is made of the commit's own words.",
            )
        draft = candidate.draft(slot, written or (), writer.model if writer and written else None)
        self._campaign = add_probe(self._campaign, draft)
        self._probes.append(
            MinedProbe(slot.id, fix.commit.id, fix.commit.subject, written is not None, notes)
        )


def _claim_of(campaign: Campaign, probe: Probe) -> _Claim:
    patches = (case.patch for case in read_cases(campaign.folder_of(probe)) if case.passes)
    return _Claim(probe.id, frozenset(), fingerprint(next(patches, b"")))

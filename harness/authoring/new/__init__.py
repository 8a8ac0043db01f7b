"""`new`: adds a probe to a campaign, as a scaffold or from a real fix."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from harness.authoring.new.draft import ProbeSlot, add_probe, free_slot, scaffold
from harness.campaign.probe import Expectation
from harness.campaign.source import Arguments
from harness.checks.findings import CheckReport
from harness.checks.suite import check
from harness.common.errors import Refused
from harness.report.blocks import Block, Verbatim
from harness.runner.context import RunContext


@dataclass(frozen=True)
class NewProbe:
    slot: ProbeSlot
    steps: Sequence[str] = ()
    """What is left to do on a scaffold."""
    check: CheckReport | None = None
    """The checks of a probe that was made from a fix."""

    def blocks(self) -> list[Block]:
        slot = self.slot
        added = f"Added {slot.id} to the {slot.set} set, under the action `{slot.action}`."
        if self.check is None:
            steps = enumerate([*self.steps, f"Run `headwater probe check {slot.id}`."], 1)
            return [Verbatim(f"{added} Next:"), *(Verbatim(f"  {number}. {step}") for number, step in steps)]
        advice = (
            f"The task in {slot.file} is made of the commit's own words. Read it, "
            f"and add what they leave unsaid."
        )
        if self.check.failures:
            advice += f"\nThe probe was kept. Fix what failed, then run `headwater probe check {slot.id}`."
        return [Verbatim(added), *self.check.blocks(), Verbatim(advice)]


class NewProbeArguments(Arguments):
    name: str | None
    from_commit: str | None
    command: str | None
    expectation: Expectation
    action: str | None
    probe_set: Literal["tuning", "held-out"]

    async def add(self, context: RunContext) -> NewProbe:
        if self.from_commit is not None:
            return await self._add_fix(context, self.from_commit)
        if self.name is None or self.command is not None:
            raise Refused(
                "Give the probe a NAME, or give --from-commit SHA. Only the second takes --command."
            )
        usual_action = "change" if self.expectation == "patched" else "ask"
        slot = free_slot(context.campaign, self.name, self.action, self.probe_set, usual_action)
        draft, steps = scaffold(slot, self.expectation)
        add_probe(context.campaign, draft)
        return NewProbe(slot, steps)

    async def _add_fix(self, context: RunContext, commit: str) -> NewProbe:
        if self.expectation != "patched":
            raise Refused("A probe from a commit is graded by its tests, so it takes no --expectation.")
        from harness.authoring.mine.single import draft_from_commit

        draft = await draft_from_commit(
            context,
            commit,
            self.command,
            lambda name: free_slot(context.campaign, self.name or name, self.action, self.probe_set, "fix"),
        )
        slot = draft.slot
        with_probe = RunContext(
            add_probe(context.campaign, draft), context.store, context.options, context.notify
        )
        return NewProbe(slot, check=await check(with_probe, [slot.id]))

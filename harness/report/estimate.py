"""What a plan would cost and could detect, in words and as JSON."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from harness.campaign.campaign import Campaign, set_digest
from harness.campaign.config import HELD_OUT
from harness.campaign.plan import Comparison, Plan
from harness.common.text import plural, some
from harness.common.value import Json
from harness.report.blocks import Block, Verbatim, markdown
from harness.report.run_report import StudySection
from harness.report.text import dollars
from harness.results.estimate import SessionCost, detectable_in, paid_sessions, pairs_in
from harness.results.noise import ASSUMED, Noise
from harness.stats.rules import MINIMUM_SESSIONS
from harness.stats.sizes import detectable_difference, detectable_saving


@dataclass(frozen=True, repr=False)
class RunEstimate:
    """The size, price and power of one run, before anything is spent."""

    campaign: Campaign
    plan: Plan
    session_cost: SessionCost
    section: StudySection[None]
    to_buy: int | None = None
    """For a live run, the number of sessions that are not on record yet."""
    refusals: tuple[str, ...] = ()
    """For a live run, why it would be refused. The free checks may find more."""
    noise: Noise = ASSUMED
    command: str | None = None
    """The command that runs it, if its size was worked out from a budget or an effect."""

    @property
    def sessions(self) -> int:
        return len(self.plan.sessions)

    @property
    def paid(self) -> int:
        return paid_sessions(self.plan) if self.to_buy is None else self.to_buy

    @property
    def estimated_usd(self) -> float:
        return round(self.paid * self.session_cost.usd, 6)

    def text(self) -> str:
        plan = self.plan
        bound = {"fixed": "", "ceiling": "about "}.get(plan.stopping, "at most ")
        if not plan.sessions:
            return f"{plan.title}\n  no session, because the arms are the same"
        what = plural(len(plan.factors), "effect") if plan.factors else plural(len(plan.arms), "arm")
        shape = f"{what} on {plural(len(plan.probes), 'probe')}"
        lines = [
            plan.title,
            f"  {bound}{plural(self.sessions, 'session')}: {shape}",
            *(
                [f"  {self.paid:,} to buy, because the rest are on record or not needed"]
                if self.paid < paid_sessions(plan)
                else []
            ),
            f"  {bound}{price_text(self.paid, self.session_cost)}",
        ]
        if self.noise.billed < 1:
            lines.append(
                f"  {dollars(self.estimated_usd * self.noise.billed)} if pairs share as they did before"
            )
        each = "each comparison: " if len(plan.comparisons) > 1 else ""
        powers = [self._power(comparison) for comparison in plan.comparisons]
        lines += dict.fromkeys(f"  {each}{text}" for own in powers for text in own)
        if any(len(own) > 1 for own in powers):
            lines.append(f"  {self.noise.basis}")
        lines += [f"  {line}" for line in self.section.power]
        lines += [f"To run it: {self.command}"] if self.command else []
        return "\n".join([*lines, *(f"It would be refused. {refusal}" for refusal in self.refusals)])

    def _power(self, comparison: Comparison) -> list[str]:
        found = detectable_json(self.campaign, self.plan, comparison, self.noise)
        texts = [power_text(found["detectable"], paired=self.plan.is_paired)]
        if saving := found["detectable_saving"]:
            texts.append(
                f"detects a saving of {saving:.0%} in cost, or a rise of {saving / (1 - saving):.0%}"
            )
        names: dict[int, list[str]] = {}
        for name, gain in found["detectable_conventions"].items():
            if gain:
                names.setdefault(round(gain * 100), []).append(name)
        return texts + [f"detects {gain} points in following {some(own)}" for gain, own in names.items()]

    __repr__ = text

    def markdown(self) -> str:
        return markdown(self.blocks())

    def blocks(self) -> list[Block]:
        return [Verbatim(self.text()), *self.section.blocks]

    def as_json(self) -> Json:
        return {
            "sessions": self.sessions,
            "to_buy": self.paid,
            "estimated_usd": self.estimated_usd,
            "refusals": list(self.refusals),
            **probes_json(self.campaign, self.plan.probes),
            "phases": [{"name": self.plan.study, "sessions": self.sessions}],
            "arms": [arm.name for arm in self.plan.arms],
            "comparisons": comparisons_json(self.campaign, self.plan, self.noise),
            "recorded_pairs": self.noise.pairs,
            "command": self.command,
            **self.section.json,
        }


def probes_json(campaign: Campaign, ids: Iterable[str]) -> dict[str, Any]:
    return {
        "probes": [
            {"id": id, "action": campaign.probes[id].action, "set": campaign.set_of(id)} for id in ids
        ],
        "digest": set_digest(probe.id for probe in campaign.in_set(HELD_OUT)),
    }


def comparisons_json(campaign: Campaign, plan: Plan, noise: Noise = ASSUMED) -> list[dict[str, Any]]:
    return [
        {"label": c.label, "treated": c.treated, "base": c.base, **detectable_json(campaign, plan, c, noise)}
        for c in plan.comparisons
    ]


def detectable_json(campaign: Campaign, plan: Plan, comparison: Comparison, noise: Noise) -> Json:
    pairs, looks = pairs_in(plan, comparison), plan.stopping in ("paired", "sequential")
    return {
        "detectable": detectable_in(plan, comparison, noise),
        "detectable_saving": detectable_saving(pairs, noise.spread, looks=looks),
        "detectable_conventions": {
            name: detectable_difference(pairs, noise.of_convention(name), looks=looks)
            for name in campaign.config.conventions
        },
    }


def price_text(sessions: int, cost: SessionCost) -> str:
    return f"{dollars(sessions * cost.usd)} live, at {dollars(cost.usd)} a session ({cost.basis})"


def power_text(gain: float | None, *, paired: bool) -> str:
    if gain is None:
        return f"too few sessions to detect a gain; a verdict takes at least {MINIMUM_SESSIONS} an arm"
    where = "in passes" if paired else "over a base of 50%"
    return f"detects a gain of {gain * 100:.0f} points {where}, four times in five"

"""What a plan would cost and could detect, in words and as JSON."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from harness.campaign.campaign import Campaign, set_digest
from harness.campaign.config import HELD_OUT
from harness.campaign.plan import Plan
from harness.common.text import plural
from harness.common.value import Json
from harness.report.blocks import Block, Verbatim
from harness.report.run_report import StudySection
from harness.report.text import dollars
from harness.results.estimate import SessionCost, detectable_in, paid_sessions
from harness.stats.rules import MINIMUM_SESSIONS


@dataclass(frozen=True, repr=False)
class RunEstimate:
    """The size, price and power of one run, before anything is spent."""

    campaign: Campaign
    plan: Plan
    session_cost: SessionCost
    section: StudySection[None]

    @property
    def sessions(self) -> int:
        return len(self.plan.sessions)

    @property
    def estimated_usd(self) -> float:
        return round(paid_sessions(self.plan) * self.session_cost.usd, 6)

    def text(self) -> str:
        plan = self.plan
        bound = "" if plan.stopping == "fixed" else "at most "
        shape = f"{plural(len(plan.arms), 'arm')} on {plural(len(plan.probes), 'probe')}"
        lines = [
            plan.title,
            f"  {bound}{plural(self.sessions, 'session')}: {shape}",
            f"  {bound}{price_text(paid_sessions(plan), self.session_cost)}",
        ]
        gains = dict.fromkeys(detectable_in(plan, comparison) for comparison in plan.comparisons)
        each = "each comparison: " if len(plan.comparisons) > 1 else ""
        return "\n".join([*lines, *(f"  {each}{power_text(gain)}" for gain in gains)])

    __repr__ = text

    def blocks(self) -> list[Block]:
        return [Verbatim(self.text()), *self.section.blocks]

    def as_json(self) -> Json:
        return {
            "sessions": self.sessions,
            "estimated_usd": self.estimated_usd,
            **probes_json(self.campaign, self.plan.probes),
            "phases": [{"name": self.plan.study, "sessions": self.sessions}],
            "arms": [arm.name for arm in self.plan.arms],
            "comparisons": comparisons_json(self.plan),
            **self.section.json,
        }


def probes_json(campaign: Campaign, ids: Iterable[str]) -> dict[str, Any]:
    return {
        "probes": [
            {"id": id, "action": campaign.probes[id].action, "set": campaign.set_of(id)} for id in ids
        ],
        "digest": set_digest(probe.id for probe in campaign.in_set(HELD_OUT)),
    }


def comparisons_json(plan: Plan) -> list[dict[str, Any]]:
    return [
        {"label": c.label, "treated": c.treated, "base": c.base, "detectable": detectable_in(plan, c)}
        for c in plan.comparisons
    ]


def price_text(sessions: int, cost: SessionCost) -> str:
    basis = f"the mean of {plural(cost.recorded, 'live session')}" if cost.recorded else "the tier's estimate"
    return f"{dollars(sessions * cost.usd)} live, at {dollars(cost.usd)} a session ({basis})"


def power_text(gain: float | None) -> str:
    if gain is None:
        return f"too few sessions to detect a gain; a verdict takes at least {MINIMUM_SESSIONS} an arm"
    return f"detects a gain of {gain * 100:.0f} points over a base of 50%, four times in five"

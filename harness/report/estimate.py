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
    to_buy: int | None = None
    """For a live run, the number of sessions that are not on record yet."""
    refusals: tuple[str, ...] = ()
    """For a live run, why it would be refused. The free checks may find more."""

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
        bound = "" if plan.stopping == "fixed" else "at most "
        shape = f"{plural(len(plan.arms), 'arm')} on {plural(len(plan.probes), 'probe')}"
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
        gains = dict.fromkeys(detectable_in(plan, comparison) for comparison in plan.comparisons)
        each = "each comparison: " if len(plan.comparisons) > 1 else ""
        lines += [f"  {each}{power_text(gain)}" for gain in gains]
        return "\n".join([*lines, *(f"It would be refused. {refusal}" for refusal in self.refusals)])

    __repr__ = text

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
    return f"{dollars(sessions * cost.usd)} live, at {dollars(cost.usd)} a session ({cost.basis})"


def power_text(gain: float | None) -> str:
    if gain is None:
        return f"too few sessions to detect a gain; a verdict takes at least {MINIMUM_SESSIONS} an arm"
    return f"detects a gain of {gain * 100:.0f} points over a base of 50%, four times in five"

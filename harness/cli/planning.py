"""A plan in words and as JSON."""

from collections.abc import Iterable
from typing import Any

from harness.campaign.campaign import Campaign, set_digest
from harness.campaign.config import HELD_OUT, AgentName
from harness.campaign.plan import Plan
from harness.cli.console import line, print_json
from harness.report.text import dollars, plural
from harness.stats.rules import MINIMUM_SESSIONS
from harness.studies.estimate import SessionCost, detectable_in, paid_sessions, session_cost


def probes_json(campaign: Campaign, ids: Iterable[str]) -> dict[str, Any]:
    return {
        "probes": [
            {"id": id, "action": campaign.probes[id].action, "set": campaign.set_of(id)} for id in ids
        ],
        "digest": set_digest(probe.id for probe in campaign.in_set(HELD_OUT)),
    }


def plan_json(campaign: Campaign, plan: Plan) -> dict[str, Any]:
    return {
        "sessions": len(plan.sessions),
        "estimated_usd": round(paid_sessions(plan) * session_cost(campaign, plan.tier).usd, 6),
        **probes_json(campaign, plan.probes),
        "phases": [{"name": plan.study, "sessions": len(plan.sessions)}],
        "arms": [arm.name for arm in plan.arms],
        "comparisons": [
            {"treated": c.treated, "base": c.base, "detectable": detectable_in(plan, c)}
            for c in plan.comparisons
        ],
    }


def price_text(sessions: int, cost: SessionCost) -> str:
    basis = f"the mean of {plural(cost.recorded, 'live session')}" if cost.recorded else "the tier's estimate"
    return f"{dollars(sessions * cost.usd)} live, at {dollars(cost.usd)} a session ({basis})"


def power_text(gain: float | None) -> str:
    if gain is None:
        return f"too few sessions to detect a gain; a verdict takes at least {MINIMUM_SESSIONS} an arm"
    return f"detects a gain of {gain * 100:.0f} points over a base of 50%, four times in five"


def plan_lines(campaign: Campaign, plan: Plan) -> list[str]:
    bound = "" if plan.stopping == "fixed" else "at most "
    shape = f"{plural(len(plan.arms), 'arm')} on {plural(len(plan.probes), 'probe')}"
    lines = [
        plan.title,
        f"  {bound}{plural(len(plan.sessions), 'session')}: {shape}",
        f"  {bound}{price_text(paid_sessions(plan), session_cost(campaign, plan.tier))}",
    ]
    gains = dict.fromkeys(detectable_in(plan, comparison) for comparison in plan.comparisons)
    each = "each comparison: " if len(plan.comparisons) > 1 else ""
    return lines + [f"  {each}{power_text(gain)}" for gain in gains]


def print_plan(campaign: Campaign, plan: Plan, agent: AgentName | None, *, as_json: bool) -> None:
    """For `plan` and `--dry-run`."""
    name = agent or campaign.config.agent.name
    if name != "claude-code":
        _check_agent(campaign, plan, name)
    if as_json:
        print_json(plan_json(campaign, plan))
    else:
        line("\n".join(plan_lines(campaign, plan)))


def _check_agent(campaign: Campaign, plan: Plan, name: AgentName) -> None:
    from harness.agents.registry import agent_named
    from harness.runner.resolve import check_agent
    from harness.workspace.builder import Builder
    from harness.workspace.pin import take_pin

    check_agent(agent_named(name), name, Builder(campaign, take_pin(campaign)), plan.arms)

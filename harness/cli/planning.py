"""A plan in words and as JSON."""

from collections.abc import Iterable, Sequence
from typing import Any

from harness.campaign.campaign import Campaign, set_digest
from harness.campaign.config import DEFAULT_AGENT, HELD_OUT
from harness.campaign.plan import Plan
from harness.cli.console import line, print_json
from harness.common.text import plural
from harness.report.text import dollars
from harness.stats.rules import MINIMUM_SESSIONS
from harness.studies.estimate import SessionCost, detectable_in, paid_sessions, session_cost
from harness.studies.phases import Phase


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
        "comparisons": _comparisons_json(plan),
    }


def _comparisons_json(plan: Plan) -> list[dict[str, Any]]:
    return [
        {"label": c.label, "treated": c.treated, "base": c.base, "detectable": detectable_in(plan, c)}
        for c in plan.comparisons
    ]


def campaign_json(campaign: Campaign, tier: str, phases: Sequence[Phase]) -> dict[str, Any]:
    usd, sessions = session_cost(campaign, tier).usd, sum(phase.sessions for phase in phases)
    return {
        "tier": tier,
        "sessions": sessions,
        "estimated_usd": round(sessions * usd, 6),
        "budget_usd": campaign.config.tiers[tier].budget_usd,
        "phases": [
            {
                "name": phase.name,
                "sessions": phase.sessions,
                "estimated_usd": round(phase.sessions * usd, 6),
                "steps": [
                    {"command": name, "sessions": len(plan.sessions)} for name, plan in phase.steps.items()
                ],
            }
            for phase in phases
        ],
        "comparisons": [
            {"phase": phase.name, "command": command, **comparison}
            for phase in phases
            for command, plan in phase.steps.items()
            for comparison in _comparisons_json(plan)
        ],
    }


def campaign_lines(campaign: Campaign, tier: str, phases: Sequence[Phase]) -> list[str]:
    cost, budget = session_cost(campaign, tier), campaign.config.tiers[tier].budget_usd
    sessions = sum(phase.sessions for phase in phases)
    fit = "within" if sessions * cost.usd <= budget else "OVER"
    lines = [
        f"Tier {tier}: at most {plural(sessions, 'session')} on {plural(len(campaign.probes), 'probe')}",
        f"  {price_text(sessions, cost)}, {fit} its budget of {dollars(budget)}",
    ]
    width = max(len(command) for phase in phases for command in phase.steps)
    for phase in phases:
        price = dollars(phase.sessions * cost.usd)
        lines += ["", f"{phase.name}: at most {plural(phase.sessions, 'session')}, {price} ({phase.about})"]
        for command, plan in phase.steps.items():
            size = len(plan.sessions)
            lines.append(
                f"  {command:<{width}} {size:>6,} {dollars(size * cost.usd):>10}  {_detects(plan)}".rstrip()
            )
    return [*lines, "", "A comparison detects such a gain over a base of 50% four times in five."]


def _detects(plan: Plan) -> str:
    """Comparisons that detect the same gain are given together."""
    alike: dict[float | None, list[str]] = {}
    for comparison in plan.comparisons:
        alike.setdefault(detectable_in(plan, comparison), []).append(comparison.label)
    parts = []
    for gain, labels in alike.items():
        which = "" if len(labels) == len(plan.comparisons) == 1 else f" in each of {len(labels)} comparisons"
        which = f" in {', '.join(labels)}" if len(alike) > 1 else which
        parts.append(("too few sessions" if gain is None else f"detects {gain * 100:.0f} points") + which)
    return "; ".join(parts)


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


def print_plan(campaign: Campaign, plan: Plan, agent: str | None, *, as_json: bool) -> None:
    """For `plan` and `--dry-run`."""
    campaign = campaign.with_agent(agent)
    name = campaign.config.agent.name
    if name != DEFAULT_AGENT:
        _check_agent(campaign, plan, name)
    if as_json:
        print_json(plan_json(campaign, plan))
    else:
        line("\n".join(plan_lines(campaign, plan)))


def _check_agent(campaign: Campaign, plan: Plan, name: str) -> None:
    from harness.agents.registry import agent_named
    from harness.runner.context import builder_for
    from harness.runner.identity import check_agent

    check_agent(agent_named(name), name, builder_for(campaign), plan.arms)

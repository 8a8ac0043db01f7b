"""What a plan costs, and what it can detect."""

from collections import Counter
from dataclasses import dataclass
from functools import cache
from statistics import fmean

from harness.campaign.conditions import Conditions
from harness.campaign.plan import Comparison, Plan
from harness.runner.context import RunContext
from harness.stats.power import detectable
from harness.stats.rules import MINIMUM_SESSIONS
from harness.store.store import Store

_SETS_THE_PRICE = {"agent", "model", "upstream"}
_detectable = cache(detectable)


@dataclass(frozen=True)
class SessionCost:
    usd: float
    recorded: int
    """The live sessions that it is the mean of. With none, it is the tier's `session_cost_usd`."""


def session_cost(context: RunContext, tier: str) -> SessionCost:
    """Returns what a live session in this tier would cost today."""
    conditions = context.conditions(tier).replace(upstream=context.live_upstream)
    costs = recorded_costs(context.store, tier, conditions)
    return SessionCost(
        fmean(costs) if costs else context.campaign.config.tiers[tier].session_cost_usd, len(costs)
    )


def recorded_costs(store: Store, tier: str, conditions: Conditions) -> list[float]:
    """Returns the costs of sessions in these conditions, or else with the same agent, model and upstream."""
    runs = [(set(conditions.differences(theirs)), costs) for theirs, costs in store.live_costs(tier)]
    same = [usd for differences, costs in runs if not differences for usd in costs]
    return same or [usd for differences, costs in runs if not differences & _SETS_THE_PRICE for usd in costs]


def paid_sessions(plan: Plan) -> int:
    free = {arm.name for arm in plan.arms if arm.null}
    return sum(session.arm not in free for session in plan.sessions)


def detectable_in(plan: Plan, comparison: Comparison) -> float | None:
    """Returns the gain over a base of 50% that the comparison finds four times in five."""
    probes = set(comparison.probes or plan.probes)
    sizes = Counter(session.arm for session in plan.sessions if session.probe in probes)
    size = min(sizes[comparison.treated], sizes[comparison.base])
    if plan.stopping == "sequential":
        # Its maximum is set so that it has the power of a fixed design of seven tenths that size.
        size = round(size * 0.7)
    return _detectable(size) if size >= MINIMUM_SESSIONS else None

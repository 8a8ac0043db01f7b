"""What a plan costs, and what it can detect."""

from collections import Counter
from dataclasses import dataclass
from functools import cache
from statistics import fmean

from harness.campaign.campaign import Campaign, store_path
from harness.campaign.plan import Comparison, Plan
from harness.stats.power import detectable
from harness.stats.rules import MINIMUM_SESSIONS
from harness.store.database import FILE
from harness.store.store import open_store

_detectable = cache(detectable)


@dataclass(frozen=True)
class SessionCost:
    usd: float
    recorded: int
    """The live sessions that it is the mean of. With none, it is the tier's `session_cost_usd`."""


def session_cost(campaign: Campaign, tier: str) -> SessionCost:
    costs: list[float] = []
    if (store_path(campaign.root) / FILE).exists():
        with open_store(store_path(campaign.root)) as store:
            costs = store.live_costs(campaign.config.agent.name, campaign.config.agent.model, tier)
    return SessionCost(fmean(costs) if costs else campaign.config.tiers[tier].session_cost_usd, len(costs))


def paid_sessions(plan: Plan) -> int:
    free = {arm.name for arm in plan.arms if arm.null}
    return sum(session.arm not in free for session in plan.sessions)


def detectable_in(plan: Plan, comparison: Comparison) -> float | None:
    """The gain over a base of 50% that the comparison finds four times in five."""
    probes = set(comparison.probes or plan.probes)
    sizes = Counter(session.arm for session in plan.sessions if session.probe in probes)
    size = min(sizes[comparison.treated], sizes[comparison.base])
    if plan.stopping == "sequential":
        # Its maximum is set so that it has the power of a fixed design of seven tenths that size.
        size = round(size * 0.7)
    return _detectable(size) if size >= MINIMUM_SESSIONS else None

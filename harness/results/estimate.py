"""What a plan costs, and what it can detect."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean

from harness.campaign.conditions import Conditions
from harness.campaign.config import DEFAULT_MODEL, Config, Design
from harness.campaign.plan import Comparison, Plan
from harness.campaign.records import Tokens
from harness.common.errors import Refused
from harness.common.text import plural
from harness.gateway.prices import Prices, Unpriced
from harness.results.noise import ASSUMED, Noise, recorded_noise
from harness.runner.context import RunContext, should_fire
from harness.runner.identity import models_of
from harness.stats.power import detectable, sessions_for
from harness.stats.rules import MINIMUM_SESSIONS
from harness.stats.sizes import detectable_difference, pairs_for
from harness.store.store import Store

_SETS_THE_PRICE = {"agent", "model", "upstream"}
_detectable = cache(detectable)
_USUAL_SESSION = Tokens(cache_read=1_500_000, cache_write_5m=80_000, output=20_000)
_USUAL_TURNS = 30
_UNTIL_A_SKILL_FIRES = 0.2
"""The share of a session's cost that its first few turns take."""


@dataclass(frozen=True)
class SessionCost:
    usd: float
    basis: str
    """Where the figure comes from, in words."""
    costs: Sequence[float] = ()
    """The costs of the live sessions that it is the mean of, if there are any."""

    @property
    def recorded(self) -> int:
        return len(self.costs)


def session_cost(context: RunContext, tier: str, model: str | None = None) -> SessionCost:
    """Returns what a live session in this tier would cost today, by default with the campaign's model."""
    model = model or context.campaign.config.agent.model
    conditions = context.conditions(tier).replace(upstream=context.live_upstream, model=model)
    if costs := recorded_costs(context.store, tier, conditions):
        return SessionCost(fmean(costs), f"the mean of {plural(len(costs), 'live session')}", costs)
    return first_estimate(context.campaign.config, tier, model)


def mean_cost(context: RunContext, plan: Plan) -> SessionCost:
    """Returns what a session of this plan would cost on average."""
    models = models_of(context.campaign, plan)
    each = [session_cost(context, plan.tier, model) for model in models]
    if any(arm.until for arm in plan.arms):
        early = fmean(should_fire(context.campaign.probes[session.probe]) for session in plan.sessions)
        basis = f"{each[0].basis}, and less where the skill should end it early"
        return SessionCost(each[0].usd * (1 - early * (1 - _UNTIL_A_SKILL_FIRES)), basis)
    if len(each) == 1:
        return each[0]
    basis = "; ".join(
        f"${own.usd:,.2f} for {model}, {own.basis}" for model, own in zip(models, each, strict=True)
    )
    return SessionCost(fmean(own.usd for own in each), basis)


def noise_for(context: RunContext, plan: Plan) -> Noise:
    conditions = context.conditions(plan.tier).replace(upstream=context.live_upstream)
    return recorded_noise(context.store, conditions, plan)


def first_estimate(config: Config, tier: str, model: str | None = None) -> SessionCost:
    """Returns the tier's own figure, or else the price of a usual session, up to the tier's cap."""
    limits, model = config.tiers[tier], model or config.agent.model
    usual = _usual_cost(config, model)
    if limits.session_cost_usd is None:
        return SessionCost(min(usual.usd, limits.session_cap_usd), usual.basis)
    if model == config.agent.model or not (own_usd := _usual_cost(config, config.agent.model).usd):
        return SessionCost(limits.session_cost_usd, "the tier's estimate")
    return SessionCost(limits.session_cost_usd * usual.usd / own_usd, "the tier's estimate at its prices")


def _usual_cost(config: Config, model: str) -> SessionCost:
    # A price may rise with the length of one prompt, so the session is priced turn by turn.
    turn = Tokens(**{name: round(count / _USUAL_TURNS) for name, count in _USUAL_SESSION})
    prices = Prices(config.prices)
    try:
        usd, basis = prices.cost(model, turn), f"a usual session at the prices of {model}"
    except Unpriced:
        usd, basis = prices.cost(DEFAULT_MODEL, turn), f"a guess, since {model} has no known price"
    return SessionCost(round(usd * _USUAL_TURNS, 3), basis)


def recorded_costs(store: Store, tier: str, conditions: Conditions) -> list[float]:
    """Returns the costs of sessions in these conditions, or else with the same agent, model and upstream."""
    runs = [(set(conditions.differences(theirs)), costs) for theirs, costs in store.live_costs(tier)]
    same = [usd for differences, costs in runs if not differences for usd in costs]
    return same or [usd for differences, costs in runs if not differences & _SETS_THE_PRICE for usd in costs]


def paid_sessions(plan: Plan) -> int:
    free = {arm.name for arm in plan.arms if arm.null}
    return sum(session.arm not in free for session in plan.sessions)


def pairs_in(plan: Plan, comparison: Comparison) -> int:
    probes = set(comparison.probes or plan.probes)
    sizes = Counter(session.arm for session in plan.sessions if session.probe in probes)
    return min(sizes[comparison.treated], sizes[comparison.base])


def detectable_in(plan: Plan, comparison: Comparison, noise: Noise = ASSUMED) -> float | None:
    """Returns the gain that the comparison finds four times in five. Unpaired, that is over a base of 50%."""
    size = pairs_in(plan, comparison)
    if plan.is_paired:
        return detectable_difference(size, noise.differing, looks=plan.stopping == "paired")
    if plan.stopping == "sequential":
        # Its maximum is set so that it has the power of a fixed design of seven tenths that size.
        size = round(size * 0.7)
    return _detectable(size) if size >= MINIMUM_SESSIONS else None


def pairs_to_detect(gain: float, design: Design, noise: Noise) -> int:
    if not 0.01 <= gain <= 0.5:
        raise Refused("--detect is a difference in pass rate from 0.01 to 0.5, such as 0.15 for 15 points.")
    if design == "paired":
        return pairs_for(gain, lambda pairs: detectable_difference(pairs, noise.differing, looks=True))
    return max(sessions_for(gain), MINIMUM_SESSIONS)

"""A live run's money: whether it fits its limits, what a session needs to start, and each session's budget.

No rule here keeps the ceiling. The ledger does that, request by request. These rules keep a session from
running out of money half way, while letting nearly all of a small ceiling be spent.
"""

import asyncio
import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal

from harness.campaign.api_variables import upstream_in
from harness.campaign.campaign import Campaign
from harness.campaign.records import Run
from harness.common.errors import Refused
from harness.common.runlog import log
from harness.gateway.model_names import version_of
from harness.gateway.prices import Prices, may_substitute
from harness.gateway.quote import quote_of
from harness.runner.options import MOST_USD
from harness.store.ledger import Ceilings, Ledger, Spending, Ticket

# The tokens of the prompt, and of a reply that needs more than the least room, in a usual session and in a
# long one. A first request is reserved by its bytes, and Claude Code's own take about 83,000.
_USUAL_REQUEST = (100_000, 0)
_LARGE_REQUEST = (130_000, 64_000)
# An older model thinks within a fixed budget, and its requests cannot make do with less room than that.
_FIRST_ADAPTIVE = (4, 6)
_FIXED_THINKING_TOKENS = 32_000
_ENOUGH_SESSIONS = 3
_MARGIN = 3
MOST_LEFT_UNSPENT = 0.15
"""The share of a ceiling that may be kept back so that the last session is sure to finish."""
_POLL_SECONDS = 0.25


def _request_usd(campaign: Campaign, upstream: str | None, prompt: int, reply: int) -> float:
    model = campaign.config.agent.model
    is_fixed = (version_of(model) or _FIRST_ADAPTIVE) < _FIRST_ADAPTIVE
    quote = quote_of(
        Prices(campaign.config.prices),
        model,
        prompt,
        max(reply, _FIXED_THINKING_TOKENS) if is_fixed else _LARGE_REQUEST[1],
        hour_cache=True,
        is_fixed=is_fixed,
        may_substitute=may_substitute(upstream or upstream_in(os.environ)),
    )
    return quote.cover * quote.usd(reply)


def headroom_usd(campaign: Campaign, upstream: str | None = None) -> float:
    """Returns what a run needs free beyond its cost, because its last request is reserved at its worst.

    The upstream is by default the one that this machine would call.
    """
    return _request_usd(campaign, upstream, *_USUAL_REQUEST)


def at_highest_prices(campaign: Campaign, models: Iterable[str]) -> Campaign:
    """Returns the campaign with the most expensive of these models, which decides a run's headroom."""
    config = campaign.config
    agents = (config.agent.replace(model=model) for model in models)
    return max((replace(campaign, config=config.replace(agent=agent)) for agent in agents), key=headroom_usd)


def ceilings_for(campaign: Campaign, run: Run, ceiling_usd: float) -> Ceilings:
    """Returns the run's two limits. A run against a declared mock has only its own ceiling."""
    is_mock = run.conditions.upstream in campaign.config.mocks
    budget_usd = MOST_USD if is_mock else campaign.config.tiers[run.plan.tier].budget_usd
    return Ceilings(run.id, ceiling_usd, run.plan.tier, budget_usd)


@dataclass(frozen=True)
class _Limit:
    name: str
    usd: float
    spending: Spending
    setting: str

    @property
    def left_usd(self) -> float:
        return self.usd - self.spending.at_most_usd

    @property
    def spent(self) -> str:
        spent, most = (f"${usd:,.2f}" for usd in (self.spending.spent_usd, self.spending.at_most_usd))
        return f"{spent} is spent" + ("" if spent == most else f" ({most} at most, counting cut responses)")


def _limits(ledger: Ledger, ceilings: Ceilings) -> tuple[_Limit, _Limit]:
    tier = f"the budget of tier {ceilings.tier}"
    return (
        _Limit(tier, ceilings.tier_usd, ledger.spending(tier=ceilings.tier), "budget_usd:"),
        _Limit("its ceiling", ceilings.run_usd, ledger.spending(run=ceilings.run), "--ceiling-usd"),
    )


def left_usd(ledger: Ledger, ceilings: Ceilings) -> float:
    return min(limit.left_usd for limit in _limits(ledger, ceilings))


def budget_binds(ledger: Ledger, ceilings: Ceilings) -> bool:
    """Says whether less is left of the tier's budget than of the run's own ceiling."""
    tier, own = _limits(ledger, ceilings)
    return tier.left_usd < own.left_usd


def enough_ceiling(campaign: Campaign, spending: Spending, estimate_usd: float) -> int:
    return math.ceil(spending.at_most_usd + estimate_usd + headroom_usd(campaign) - 1e-9)


def require_room(campaign: Campaign, ledger: Ledger, ceilings: Ceilings, estimate_usd: float) -> None:
    headroom = headroom_usd(campaign)
    for limit in _limits(ledger, ceilings):
        if estimate_usd + headroom > limit.left_usd + 1e-9:
            raise Refused(
                f"This run does not fit under {limit.name}, ${limit.usd:,.2f}: {limit.spent}, "
                f"the sessions to run are estimated at ${estimate_usd:,.2f}, "
                f"and the last request needs ${headroom:,.2f} of headroom. "
                f"`{limit.setting} {enough_ceiling(campaign, limit.spending, estimate_usd)}` would do."
            )


class RunFunds:
    """Shares a run's money among its sessions.

    A session starts beside others only with ample money of its own, so fewer run at once as the ceiling
    nears. In the end one runs at a time, with all that is left.
    """

    def __init__(
        self,
        campaign: Campaign,
        ledger: Ledger,
        ceilings: Ceilings,
        costs: Sequence[float],
        upstream: str | None = None,
    ) -> None:
        """`costs` has those of earlier sessions like these, or else one estimate."""
        self._ledger = ledger
        self._ceilings = ceilings
        self._headroom = headroom_usd(campaign, upstream)
        cap_usd = campaign.config.tiers[ceilings.tier].session_cap_usd
        large_usd = _request_usd(campaign, upstream, *_LARGE_REQUEST)
        self._safe_usd = cap_usd + large_usd if self._headroom else 0.0
        self._costs = list(costs)
        self._margins: list[float] = []
        """What each of this run's own sessions needed beyond its cost. Those are the last of the costs."""
        self._is_estimate = len(costs) == 1
        self._holders: set[str] = set()
        self._waiting: set[str] = set()

    def claim(self, session: str, sessions_left: int) -> Literal["claimed", "taken", "no-room"]:
        if self._waiting:
            return "no-room"
        ample = self._ample_usd()
        least = ample if self._holders else min(ample, self._alone_usd(sessions_left))
        claim = self._ledger.claim(self._ceilings, session, least, ample)
        if claim == "claimed":
            self._holders.add(session)
        return claim

    def finish(self, session: str) -> None:
        """Gives back what a session did not spend. It stays claimed while it is graded."""
        if session in self._holders:
            self._holders.remove(session)
            self._ledger.return_unspent(session)

    def learn(self, cost_usd: float, needed_usd: float) -> None:
        """Takes the figures of a session that ran to its end."""
        if self._is_estimate:
            self._is_estimate, self._costs = False, []
        self._costs.append(cost_usd)
        self._margins.append(needed_usd - cost_usd)

    @property
    def _needs(self) -> list[float]:
        earlier = [fmean(self._margins or [self._headroom])] * (len(self._costs) - len(self._margins))
        return [usd + margin for usd, margin in zip(self._costs, earlier + self._margins, strict=True)]

    def _ample_usd(self) -> float:
        is_known = len(self._costs) >= _ENOUGH_SESSIONS
        return min(self._safe_usd, _MARGIN * max(self._needs)) if is_known else self._safe_usd

    def _alone_usd(self, sessions_left: int) -> float:
        """A run that can still finish takes more risk, because only a finished run gives a verdict."""
        usual, limit = fmean(self._needs), self._tightest()
        can_finish = limit.left_usd >= usual + (sessions_left - 1) * fmean(self._costs)
        return usual if can_finish else max(usual, MOST_LEFT_UNSPENT * min(limit.usd, self._ceilings.run_usd))

    def _tightest(self) -> _Limit:
        return min(reversed(_limits(self._ledger, self._ceilings)), key=lambda limit: limit.left_usd)

    def others_may_free_some(self) -> bool:
        """Says whether money is short only because another run's sessions hold part of the tier's budget."""
        held, (tier, own) = self._ledger.held(self._ceilings.tier), _limits(self._ledger, self._ceilings)
        return held > 0 and tier.left_usd - held < own.left_usd

    def why_stopped(self, cause: str = "That leaves too little for another session.") -> str:
        limit = self._tightest()
        return (
            f"The {limit.name.partition(' ')[2]} of ${limit.usd:,.2f} is reached: {limit.spent}. {cause} "
            f"Raise `{limit.setting.rstrip(':')}`, and the same command continues."
        )

    async def reserve(self, session: str, least_usd: float, most_usd: float, cover: float) -> Ticket | None:
        """Waits for as long as another session may still finish and give money back."""
        while not (ticket := self._ledger.reserve(self._ceilings, session, least_usd, most_usd, cover)):
            if self._holders <= self._waiting | {session}:
                return None
            if session not in self._waiting:
                log("waiting for other sessions to free money under the ceiling")
            self._waiting.add(session)
            try:
                await asyncio.sleep(_POLL_SECONDS)
            finally:
                self._waiting.discard(session)
        return ticket

    def budget(self, session: str) -> "SessionBudget":
        return SessionBudget(self, self._ledger, session)


@dataclass(frozen=True)
class SessionBudget:
    """The gateway's budget for one session that has been claimed."""

    funds: RunFunds
    ledger: Ledger
    session: str

    async def reserve(self, least_usd: float, most_usd: float, cover: float = 1) -> Ticket | None:
        return await self.funds.reserve(self.session, least_usd, most_usd, cover)

    async def settle(self, ticket: Ticket, cost: Spending) -> None:
        self.ledger.settle(ticket, cost)

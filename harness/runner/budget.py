"""What a session must have free to start, whether a run fits its limits, and each session's budget."""

import asyncio
import math
from dataclasses import dataclass, field
from typing import Protocol

from harness.campaign.campaign import Campaign
from harness.campaign.records import Run
from harness.common.errors import Refused
from harness.common.runlog import log
from harness.gateway.prices import Prices
from harness.runner.options import MOST_USD
from harness.store.ledger import Ceilings, Ledger


def reservation_usd(campaign: Campaign, tier: str) -> float:
    """Returns what must be free to start a session: its cap, and the one request that can go past that."""
    config = campaign.config
    return config.tiers[tier].session_cap_usd + Prices(config.prices).worst_case(config.agent.model)


def ceilings_for(campaign: Campaign, run: Run, ceiling_usd: float) -> Ceilings:
    """Returns the run's two limits. A run against a declared mock has only its own ceiling."""
    is_mock = run.conditions.upstream in campaign.config.mocks
    budget_usd = MOST_USD if is_mock else campaign.config.tiers[run.plan.tier].budget_usd
    return Ceilings(run.id, ceiling_usd, run.plan.tier, budget_usd)


def require_room(campaign: Campaign, ledger: Ledger, ceilings: Ceilings, estimate_usd: float) -> None:
    headroom = reservation_usd(campaign, ceilings.tier)
    for spent, limit, name, advice in (
        (
            ledger.spent(tier=ceilings.tier),
            ceilings.tier_usd,
            f"the budget of tier {ceilings.tier}",
            "budget_usd:",
        ),
        (ledger.spent(run=ceilings.run), ceilings.run_usd, "its ceiling", "--ceiling-usd"),
    ):
        if (needed := spent + estimate_usd + headroom) > limit + 1e-9:
            raise Refused(
                f"This run does not fit under {name}, ${limit:,.2f}: ${spent:,.2f} is spent, "
                f"the sessions to run are estimated at ${estimate_usd:,.2f}, "
                f"and one session needs ${headroom:,.2f} of headroom. "
                f"`{advice} {math.ceil(needed)}` would do."
            )


class Funds(Protocol):
    """The money that one session can draw on."""

    def reserve(self, usd: float) -> int | None:
        """Sets `usd` aside and returns a ticket, or returns None if it does not fit."""

    def settle(self, ticket: int, usd: float) -> None: ...


@dataclass(frozen=True)
class LedgerFunds:
    """The funds of a session that has been claimed in the ledger."""

    ledger: Ledger
    ceilings: Ceilings
    session: str

    def reserve(self, usd: float) -> int | None:
        return self.ledger.reserve(self.ceilings, self.session, usd)

    def settle(self, ticket: int, usd: float) -> None:
        self.ledger.settle(ticket, usd)


@dataclass
class PrepaidFunds:
    """The funds of a session on a cluster's worker. The coordinator has entered them whole in its ledger."""

    usd: float
    charges: list[float] = field(default_factory=list)
    """The cost of each request. One that is in flight counts at its worst case."""

    def reserve(self, usd: float) -> int | None:
        if sum(self.charges) + usd > self.usd:
            return None
        self.charges.append(usd)
        return len(self.charges) - 1

    def settle(self, ticket: int, usd: float) -> None:
        self.charges[ticket] = usd


class SessionBudget:
    """The gateway's budget for one session. A request that does not fit waits for those in flight."""

    def __init__(self, funds: Funds, reservation_usd: float) -> None:
        self.reservation_usd = reservation_usd
        self._funds = funds
        self._in_flight = 0
        self._settled = asyncio.Event()

    async def reserve(self, worst_usd: float) -> int | None:
        while (ticket := self._funds.reserve(worst_usd)) is None:
            if not self._in_flight:
                return None
            log("waiting for requests in flight to free money under the ceiling")
            self._settled.clear()
            await self._settled.wait()
        self._in_flight += 1
        return ticket

    async def settle(self, ticket: int, usd: float) -> None:
        try:
            self._funds.settle(ticket, usd)
        finally:
            self._in_flight -= 1
            self._settled.set()

"""The money of a session on a worker. The coordinator enters each advance in its ledger before it is used."""

import asyncio

from harness.gateway.account import Budget
from harness.runner.cluster.questions import Asker
from harness.store.ledger import Spending, Ticket


class PrepaidBudget:
    """The worker's side. It pays requests out of the advances, and asks for more when those run low."""

    def __init__(self, asker: Asker) -> None:
        self._asker = asker
        self._asking = asyncio.Lock()
        self._advanced_usd = 0.0
        self._costs: list[Spending] = []

    @property
    def spending(self) -> Spending:
        """The cost of its requests. One that is in flight counts at its worst case."""
        return sum(self._costs, Spending())

    async def reserve(self, least_usd: float, most_usd: float) -> Ticket | None:
        async with self._asking:
            if (left := self._left_usd()) < most_usd:
                # The extra saves asking again for every request.
                self._advanced_usd += await self._asker.ask(
                    "advance", max(0, least_usd - left), 2 * most_usd - left
                )
            if (usd := min(most_usd, self._left_usd())) < least_usd - 1e-9:
                return None
            self._costs.append(Spending(usd, usd))
            return Ticket(len(self._costs) - 1, usd)

    async def settle(self, ticket: Ticket, cost: Spending) -> None:
        self._costs[ticket.id] = cost

    def _left_usd(self) -> float:
        return max(0.0, self._advanced_usd - self.spending.at_most_usd)


class Advances:
    """The coordinator's side. A session that is lost with its worker costs all that it was advanced."""

    def __init__(self, budget: Budget | None) -> None:
        self._budget = budget
        self._tickets: list[Ticket] = []

    @property
    def usd(self) -> float:
        return sum(ticket.usd for ticket in self._tickets)

    async def advance(self, least_usd: float, most_usd: float) -> float:
        ticket = self._budget and await self._budget.reserve(least_usd, most_usd)
        self._tickets += [ticket] if ticket else []
        return ticket.usd if ticket else 0.0

    async def settle(self, cost: Spending) -> None:
        """Enters the whole cost first, so that the ledger is never below it."""
        for number, ticket in enumerate(self._tickets):
            assert self._budget is not None
            await self._budget.settle(ticket, Spending() if number else cost)

"""The money of a session on a worker. The coordinator enters each request in its ledger before it is sent."""

from collections.abc import Collection

from harness.gateway.account import Budget
from harness.runner.cluster.messages import Asker
from harness.store.ledger import Spending, Ticket


class RemoteBudget:
    """The worker's side."""

    def __init__(self, asker: Asker) -> None:
        self._asker = asker
        self._used: set[int] = set()

    async def reserve(self, least_usd: float, most_usd: float, cover: float = 1) -> Ticket | None:
        ticket: Ticket | None = await self._asker.ask("reserve", least_usd, most_usd, cover)
        if ticket:
            self._used.add(ticket.id)
        return ticket

    async def settle(self, ticket: Ticket, cost: Spending) -> None:
        self._asker.tell("settle", ticket, cost)

    def close(self) -> None:
        """Names the tickets that were used. Another may be on its way to a request that was cancelled."""
        self._asker.tell("close", frozenset(self._used))


class IssuedTickets:
    """The coordinator's side. A request that is lost with its worker stays charged at its worst case."""

    def __init__(self, budget: Budget | None) -> None:
        self._budget = budget
        self._costs: dict[Ticket, Spending] = {}
        self._used: Collection[int] | None = None

    @property
    def spent_usd(self) -> float:
        return sum(cost.spent_usd for cost in self._costs.values())

    async def reserve(self, least_usd: float, most_usd: float, cover: float = 1) -> Ticket | None:
        ticket = await self._budget.reserve(least_usd, most_usd, cover) if self._budget else None
        if ticket:
            self._costs[ticket] = Spending(ticket.usd, ticket.usd)
        return ticket

    async def settle(self, ticket: Ticket, cost: Spending) -> None:
        assert self._budget is not None
        await self._budget.settle(ticket, cost)
        self._costs[ticket] = cost

    async def close(self, used: Collection[int]) -> None:
        self._used = used

    async def refund_unused(self) -> None:
        """Cancels the tickets that the worker has said it never used. Call it once no more can be issued."""
        for ticket in list(self._costs):
            if self._used is not None and ticket.id not in self._used:
                await self.settle(ticket, Spending())

"""A session's money on a worker."""

import asyncio
import itertools


class Allowance:
    """The gateway's budget, out of a reservation that the coordinator has entered in its ledger whole."""

    def __init__(self, usd: float) -> None:
        self._usd = usd
        self._settled_usd = 0.0
        self._open: dict[int, float] = {}
        self._tickets = itertools.count(1)
        self._landed = asyncio.Event()

    @property
    def spent_usd(self) -> float:
        """With requests in flight at their worst case."""
        return self._settled_usd + sum(self._open.values())

    async def reserve(self, worst_usd: float) -> int | None:
        while self.spent_usd + worst_usd > self._usd:
            if not self._open:
                return None
            self._landed.clear()
            await self._landed.wait()
        ticket = next(self._tickets)
        self._open[ticket] = worst_usd
        return ticket

    async def settle(self, ticket: int, usd: float) -> None:
        del self._open[ticket]
        self._settled_usd += usd
        self._landed.set()

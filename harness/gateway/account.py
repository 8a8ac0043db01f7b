"""One session's money: its cap, and its tickets with the budget."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Protocol

from harness.common.disk import MAKE_ROOM
from harness.common.errors import ProbeError
from harness.common.runlog import log
from harness.gateway.meter import Meter
from harness.gateway.prices import Prices
from harness.gateway.problems import ApiProblem, Halt
from harness.gateway.request import Request
from harness.gateway.traffic import TrafficRecorder

_LEDGER_ERRORS = (OSError, sqlite3.Error, ProbeError)


class Budget(Protocol):
    async def reserve(self, worst_usd: float) -> int | None:
        """Returns a ticket, or None when the ceiling forbids it. It may wait, and be cancelled meanwhile."""

    async def settle(self, ticket: int, usd: float) -> None:
        """Records a request's cost. It is called exactly once for each ticket, and is never cancelled."""


class Account:
    def __init__(
        self, recorder: TrafficRecorder, prices: Prices | None, budget: Budget | None, cap_usd: float
    ) -> None:
        if budget is not None and prices is None:
            raise ValueError("a budget needs prices")
        self._recorder = recorder
        self._prices = prices
        self._budget = budget
        self._cap_usd = cap_usd
        self._spent_usd = 0.0
        self._in_flight: dict[Meter, float] = {}
        self._landed = asyncio.Event()
        self._settling: set[asyncio.Task[None]] = set()

    @property
    def reading(self) -> bool:
        """Whether a response that will be billed is on its way."""
        return self._prices is not None and any(meter.billable for meter in self._in_flight)

    def bound(self, request: Request) -> float:
        return request.bound(self._prices) if self._prices else 0.0

    @asynccontextmanager
    async def paying(self, meter: Meter, worst_usd: float) -> AsyncIterator[None]:
        """Reserves the worst case, and on the way out settles what the meter shows. Raises `Halt`."""
        await self._under_cap()
        self._in_flight[meter] = worst_usd
        ticket = None
        try:
            ticket = await self._reserve(worst_usd)
            yield
        finally:
            settling = asyncio.create_task(self._settle(ticket, meter))
            self._settling.add(settling)
            settling.add_done_callback(self._settling.discard)
            await asyncio.shield(settling)

    async def settled(self) -> None:
        await asyncio.gather(*self._settling)

    async def _under_cap(self) -> None:
        """Holds a request while those in flight could reach the cap, so only one can ever pass it."""
        while self._prices and self._spent_usd + sum(self._in_flight.values()) >= self._cap_usd:
            if self._spent_usd >= self._cap_usd:
                spent = f"The session spent ${self._spent_usd:.2f}, and its cap is ${self._cap_usd:.2f}."
                raise Halt("cost-cap", spent)
            log("waiting for requests in flight, which could reach the session's cap")
            self._landed.clear()
            await self._landed.wait()

    async def _reserve(self, worst_usd: float) -> int | None:
        if self._budget is None:
            return None
        try:
            with self._recorder.paused():
                ticket = await self._budget.reserve(worst_usd)
        except _LEDGER_ERRORS as error:
            raise Halt("fatal", _unwritable(error)) from error
        if ticket is None:
            raise Halt("ceiling", f"A request that may cost ${worst_usd:.2f} does not fit under the ceiling.")
        return ticket

    async def _settle(self, ticket: int | None, meter: Meter) -> None:
        usd = 0.0
        if self._prices:
            charge = meter.charge(self._prices, self._in_flight[meter])
            usd = charge.usd
            self._spent_usd += charge.spent_usd
        self._recorder.charged(meter.tokens, usd)
        self._in_flight[meter] = 0.0
        try:
            if self._budget is not None and ticket is not None:
                await self._budget.settle(ticket, usd)
        except _LEDGER_ERRORS as error:
            self._recorder.note_problem(ApiProblem("fatal", _unwritable(error)))
        finally:
            del self._in_flight[meter]
            self._landed.set()


def _unwritable(error: Exception) -> str:
    return f"The ledger could not be written ({error}). {MAKE_ROOM}"

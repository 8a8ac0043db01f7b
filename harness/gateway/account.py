"""One session's money: its cap, and its tickets with the budget."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Protocol

from harness.campaign.records import Reply
from harness.common.disk import MAKE_ROOM
from harness.common.errors import ProbeError
from harness.common.runlog import log
from harness.gateway.alone import AlonePrice
from harness.gateway.meter import Meter
from harness.gateway.prices import Prices
from harness.gateway.problems import ApiProblem, Halt
from harness.gateway.quote import Quote, Quoter
from harness.gateway.request import Request
from harness.gateway.traffic import TrafficRecorder
from harness.store.ledger import Spending, Ticket

_LEDGER_ERRORS = (OSError, sqlite3.Error, ProbeError)


class Budget(Protocol):
    async def reserve(self, least_usd: float, most_usd: float, cover: float = 1) -> Ticket | None:
        """Sets aside as much of `most_usd` as fits `cover` times, or returns None if `least_usd` is too much.

        It may wait, and be cancelled meanwhile.
        """

    async def settle(self, ticket: Ticket, cost: Spending) -> None:
        """Records a request's cost. It is called exactly once for each ticket, and is never cancelled."""


class Account:
    def __init__(
        self,
        recorder: TrafficRecorder,
        prices: Prices | None,
        budget: Budget | None,
        cap_usd: float,
        *,
        may_substitute: bool,
    ) -> None:
        if budget is not None and prices is None:
            raise ValueError("a budget needs prices")
        self._recorder = recorder
        self._prices = prices
        self._quoter = Quoter(prices, may_substitute=may_substitute) if prices else None
        self._alone = AlonePrice(prices) if prices else None
        self._budget = budget
        self._cap_usd = cap_usd
        self._spent_usd = 0.0
        """What counts against the cap. A response that was cut is not the session's doing, so it does not."""
        self._in_flight: dict[Meter, float] = {}
        self._paying: set[Meter] = set()
        self._landed = asyncio.Event()
        self._settling: set[asyncio.Task[None]] = set()

    @property
    def reading(self) -> bool:
        """Whether a response that will be billed is on its way."""
        return self._prices is not None and any(meter.billable for meter in self._in_flight)

    @asynccontextmanager
    async def paying(self, request: Request) -> AsyncIterator[Meter]:
        """Reserves the worst case, and on the way out settles what the meter shows. Raises `Halt`.

        The meter has the request to send. Close to the ceiling, that one allows a shorter reply.
        """
        quote = self._quoter.quote(request) if self._quoter else Quote()
        await self._under_cap()
        meter, ticket = Meter(request), None
        self._in_flight[meter] = quote.most_usd
        try:
            if ticket := await self._reserve(quote):
                self._paying.add(meter)
                self._in_flight[meter] = ticket.usd
                meter.request = request.with_max_tokens(quote.tokens_within(ticket.usd))
            yield meter
        finally:
            settling = asyncio.create_task(self._settle(ticket, meter, quote))
            self._settling.add(settling)
            settling.add_done_callback(self._settling.discard)
            await asyncio.shield(settling)

    async def replaying(self, request: Request, reply: Reply) -> Meter:
        """Counts a stored reply against the session's cap, as if it had been bought. Raises `Halt`."""
        await self._under_cap()
        meter = Meter(request)
        (meter.read_lines if reply.streamed else meter.read_whole)(reply.data)
        self._recorder.replayed(reply)
        self._count(meter, reply.usd, self._quoter.quote(request) if self._quoter else Quote(), reply.is_own)
        return meter

    def _count(self, meter: Meter, usd: float, quote: Quote, is_billed: bool = True) -> None:
        meter.usd = usd
        needed_usd = self._spent_usd + max(usd, quote.cover * quote.usd(2 * meter.tokens.output))
        if meter.complete and self._alone:
            self._spent_usd += usd
            self._recorder.priced_alone(self._alone.of(meter, usd))
        if self._quoter and meter.is_counted:
            self._quoter.counted(meter.request, meter.tokens.total)
        self._recorder.charged(meter.tokens, usd if is_billed else 0.0, needed_usd)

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

    async def _reserve(self, quote: Quote) -> Ticket | None:
        if self._budget is None:
            return None
        least_usd = quote.ample_usd
        with self._recorder.paused():
            while True:
                self._landed.clear()
                try:
                    if ticket := await self._budget.reserve(least_usd, quote.most_usd, quote.cover):
                        return ticket
                except _LEDGER_ERRORS as error:
                    raise Halt("fatal", _unwritable(error)) from error
                if self._paying or self._landed.is_set():
                    log("waiting for requests in flight to free money under the ceiling")
                    await self._landed.wait()
                elif least_usd > quote.least_usd:
                    least_usd = quote.least_usd
                else:
                    raise Halt("ceiling", f"Its next request needs ${least_usd * quote.cover:.2f} free.")

    async def _settle(self, ticket: Ticket | None, meter: Meter, quote: Quote) -> None:
        cost = meter.cost(self._prices, self._in_flight[meter]) if self._prices else Spending()
        self._count(meter, cost.spent_usd, quote)
        self._in_flight[meter] = 0.0
        try:
            if self._budget is not None and ticket is not None:
                await self._budget.settle(ticket, cost)
        except _LEDGER_ERRORS as error:
            self._recorder.note_problem(ApiProblem("fatal", _unwritable(error)))
        finally:
            del self._in_flight[meter]
            self._paying.discard(meter)
            self._landed.set()


def _unwritable(error: Exception) -> str:
    return f"The ledger could not be written ({error}). {MAKE_ROOM}"

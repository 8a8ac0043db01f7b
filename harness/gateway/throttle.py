"""How many requests may be in flight: halved when the API pushes back, then raised slowly."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass


class Throttle:
    def __init__(self) -> None:
        self.limit = math.inf
        self._in_flight = 0
        self._peak = 0
        self._cuts = 0
        self._queue = asyncio.Lock()  # first come, first served
        self._freed = asyncio.Event()

    @asynccontextmanager
    async def slot(self) -> AsyncIterator["_ThrottledSlot"]:
        async with self._queue:
            while self._in_flight + 1 > self.limit:
                self._freed.clear()
                await self._freed.wait()
            self._in_flight += 1
        self._peak = max(self._peak, self._in_flight)
        try:
            yield _ThrottledSlot(self, self._cuts)
        finally:
            self._in_flight -= 1
            self._freed.set()

    def widen(self) -> None:
        self.limit += 1 / self.limit

    def narrow(self, cuts_at_start: int) -> None:
        # Requests that left before the last cut are part of the burst that caused it.
        if cuts_at_start == self._cuts:
            self.limit = max(1.0, min(self.limit, self._peak) / 2)
            self._peak = 0
            self._cuts += 1


@dataclass(frozen=True)
class _ThrottledSlot:
    throttle: Throttle
    cuts_at_start: int

    def served(self) -> None:
        self.throttle.widen()

    def pushed_back(self) -> None:
        self.throttle.narrow(self.cuts_at_start)

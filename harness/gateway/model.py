"""The interface of what stands behind the gateway, and the limit on requests in flight to it."""

import asyncio
import math
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import Protocol

from harness.common.runlog import log
from harness.common.value import Value
from harness.gateway.request import Request

PAUSE_AT = 0.85
LAST_STRETCH_SECONDS = 24 * 3600


class Window(Value):
    """A subscription's 7-day window: the share that is used, and its reset in epoch seconds."""

    utilization: float
    resets_at: float


@dataclass(frozen=True)
class Response:
    """A response as it streams in. Its header names are in lower case."""

    status: int
    headers: Mapping[str, str]
    chunks: AsyncIterator[bytes]


class ResponseLost(Exception):
    """No whole response came back. The request may have been billed."""


class NotSent(ResponseLost):
    """The request never left, so it was not billed."""


class RequestSlot(Protocol):
    """A request's place among those in flight."""

    def served(self) -> None: ...

    def pushed_back(self) -> None: ...


class Model(Protocol):
    """One attempt at a time: the gateway drives the retries, because each needs its own reservation."""

    def slot(self) -> AbstractAsyncContextManager[RequestSlot]:
        """Waits until one more request may be in flight."""

    def send(self, request: Request) -> AbstractAsyncContextManager[Response]:
        """Raises `ResponseLost`, also while the chunks are read."""

    def retry_in(self, headers: Mapping[str, str], retries: int) -> float | None:
        """Seconds to wait after a 429 or 529, or None to give up."""

    def redact(self, data: bytes) -> bytes: ...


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
                log("waiting for a slot, because the API has pushed back")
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


def resume_at(window: Window | None, now: float) -> float | None:
    """Returns the time when sessions may start again, or None if they may start now."""
    if window is None or window.utilization < PAUSE_AT:
        return None
    moment = window.resets_at - (LAST_STRETCH_SECONDS if window.utilization < 1 else 0)
    return moment if moment > now else None

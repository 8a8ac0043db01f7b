"""The interface of what stands behind the gateway, and the limit on requests in flight to it."""

import asyncio
import math
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import Protocol

from harness.common.runlog import log
from harness.gateway.problems import ErrorResponse
from harness.gateway.request import Request


@dataclass(frozen=True)
class Response:
    """A response as it streams in. Its header names are in lower case."""

    status: int
    headers: Mapping[str, str]
    chunks: AsyncIterator[bytes]


class ResponseLost(Exception):
    """No whole response came back. The request may have been billed."""

    def __init__(self, message: str, *, lasting: bool = False) -> None:
        super().__init__(message)
        self.lasting = lasting
        """Whether every other request would end the same way, until the user fixes something."""


class NotSent(ResponseLost):
    """The request never left, so it was not billed."""


class RequestSlot(Protocol):
    """A request's place among those in flight."""

    def served(self) -> None: ...

    def pushed_back(self) -> None: ...


class Model(Protocol):
    """One attempt at a time: the gateway drives the retries, because each needs its own reservation."""

    @property
    def may_substitute(self) -> bool:
        """Whether it may answer with another model than the one that a request names."""

    def slot(self) -> AbstractAsyncContextManager[RequestSlot]:
        """Waits until one more request may be in flight."""

    def send(self, request: Request) -> AbstractAsyncContextManager[Response]:
        """Raises `ResponseLost`, also while the chunks are read."""

    def retry_in(self, failure: ErrorResponse, retries: int, *, under_way: bool) -> float | None:
        """Returns the seconds to wait before the gateway itself tries again, or None if it should not.

        A session is `under_way` once it has had a reply, which would be lost if it ended here.
        """

    def redact(self, data: bytes, *, is_reply: bool = False) -> bytes:
        """Takes credentials out. A reply keeps whatever could be the model's own words."""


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

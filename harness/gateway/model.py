"""What stands behind the gateway: the API, or a script."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Protocol

from harness.gateway.request import Request


@dataclass(frozen=True)
class Response:
    """Header names are in lower case."""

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

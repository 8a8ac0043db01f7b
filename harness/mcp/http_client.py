"""The HTTP client under the MCP library. It waits out rate limits, and keeps one failure to one request."""

import asyncio
import errno
import itertools
import random
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import nullcontext
from typing import Any

import httpx2

from harness.common.value import Json, parse_object
from harness.gateway.problems import seconds_asked
from harness.mcp.definition import ServerDefinition
from harness.mcp.link import BridgeClient, BridgeFailed, ServerDown, described
from harness.mcp.messages import SIZE_LIMIT, as_valid_text
from harness.sandbox.protocol import LINE_BYTES

Failure = httpx2.Response | httpx2.RequestError
OnFailure = Callable[[Json, Failure], Awaitable[bool]]
"""A function that is told of a message that failed, and says whether it has dealt with it."""

LONGEST_WAIT_SECONDS = 540
_FIRST_WAIT_SECONDS, _LONGEST_STEP_SECONDS = 0.5, 30
_CONNECT_SECONDS = 20
# A request is lost if it goes out on an idle connection just as the server closes it.
_LIMITS = httpx2.Limits(max_connections=None, keepalive_expiry=1)
_OF_THIS_MACHINE = (
    errno.EMFILE,
    errno.ENFILE,
    errno.ENOMEM,
    errno.ENOBUFS,
    errno.ENETDOWN,
    errno.ENETUNREACH,
)


class TooLarge(httpx2.SSEError):
    def __init__(self) -> None:
        super().__init__(f"The server's answer passed {SIZE_LIMIT}, so it was not read. Ask for less data.")


class HttpClient(httpx2.AsyncClient):
    def __init__(self, definition: ServerDefinition, client: BridgeClient, on_failure: OnFailure) -> None:
        timeout = httpx2.Timeout(None, connect=_CONNECT_SECONDS)
        super().__init__(headers=definition.headers, timeout=timeout, limits=_LIMITS)
        self._is_legacy = definition.type == "sse"
        self._client, self._on_failure = client, on_failure

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        message = parse_object(request.content) if request.method == "POST" else None
        accepted = httpx2.Response(httpx2.codes.ACCEPTED, request=request)
        try:
            response = await _limited(await self._send_patiently(request, options))
        except httpx2.RequestError as error:
            if message and await self._on_failure(message, error):
                return accepted
            raise
        is_dealt_with = message and response.is_error and await self._on_failure(message, response)
        return accepted if is_dealt_with else response

    async def _send_patiently(self, request: httpx2.Request, options: Json) -> httpx2.Response:
        is_awaited = request.method == "POST" or self._is_legacy
        waited = 0.0
        for tries in itertools.count():
            response = await super().send(request, **options)
            if request.method == "DELETE" or (seconds := _seconds_to_wait(response, tries)) is None:
                break
            if (waited := waited + seconds) > LONGEST_WAIT_SECONDS:
                if is_awaited:
                    cause = f"the server's rate limit would last over {LONGEST_WAIT_SECONDS} s"
                    self._client.link.note(BridgeFailed(cause))
                break
            await response.aclose()
            with self._client.rate_limited() if is_awaited else nullcontext():
                await asyncio.sleep(seconds)
        return response


def _seconds_to_wait(response: httpx2.Response, tries: int) -> float | None:
    """Returns None unless the response is a rate limit. Sessions that met one together come back apart."""
    asked = seconds_asked(response.headers)
    if response.status_code == 429 or (response.status_code in (403, 503) and asked is not None):
        step = asked or min(_FIRST_WAIT_SECONDS * 2.0**tries, _LONGEST_STEP_SECONDS)
        return step + random.uniform(0, min(step / 4, 1))
    return None


def blamed(error: BaseException) -> ServerDown | BridgeFailed:
    """Returns a failure to reach a server as the fault of the server, or of this machine."""
    if isinstance(error, httpx2.HTTPStatusError):
        return answered(error.response)
    if _is_of_this_machine(error):
        return BridgeFailed(f"this machine cannot reach it: {described(error)}")
    return ServerDown(described(error))


def answered(response: httpx2.Response) -> ServerDown:
    return ServerDown(f"it answered HTTP {response.status_code} {response.reason_phrase}")


def _is_of_this_machine(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(_is_of_this_machine, error.exceptions))
    if isinstance(error, socket.gaierror) or (isinstance(error, OSError) and error.errno in _OF_THIS_MACHINE):
        return True
    earlier = error.__cause__ or error.__context__
    return earlier is not None and _is_of_this_machine(earlier)


async def _limited(response: httpx2.Response) -> httpx2.Response:
    """Returns the response with one limit on a message's size, whether it comes as a body or as an event."""
    if response.is_redirect:
        return response
    headers = httpx2.Headers(response.headers)
    for name in ("content-encoding", "content-length"):
        headers.pop(name, None)
    is_stream = response.is_success and "text/event-stream" in headers.get("content-type", "").lower()
    body = _LimitedBody(response, by_line=is_stream)
    limited = httpx2.Response(response.status_code, headers=headers, stream=body, request=response.request)
    if not is_stream:
        try:
            await limited.aread()
        finally:
            await body.aclose()
    return limited


class _LimitedBody(httpx2.AsyncByteStream):
    def __init__(self, response: httpx2.Response, *, by_line: bool) -> None:
        self._response, self._by_line = response, by_line

    async def __aiter__(self) -> AsyncIterator[bytes]:
        held = bytearray()
        async for chunk in self._response.aiter_bytes():
            end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1 if self._by_line else 0
            if len(held) + (end or len(chunk)) > LINE_BYTES:
                raise TooLarge
            if end:
                yield as_valid_text(bytes(held) + chunk[:end])
                held.clear()
            held += chunk[end:]
        yield as_valid_text(bytes(held))

    async def aclose(self) -> None:
        await self._response.aclose()

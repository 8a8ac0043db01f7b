"""The real API. This is the only place that sends the key."""

import math
import random
import ssl
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Self

import aiohttp

from harness.campaign.api_variables import KEY_HELPER
from harness.campaign.conditions import origin
from harness.common.errors import Refused
from harness.common.secrets import Redactor
from harness.gateway.access import Access
from harness.gateway.model import NotSent, RequestSlot, Response, ResponseLost, Throttle
from harness.gateway.prices import may_substitute
from harness.gateway.problems import LONGEST_WAIT_SECONDS, ErrorResponse, seconds_asked
from harness.gateway.request import Request
from harness.gateway.windows import Window, binding, windows_in

_FORWARDED = ("accept", "anthropic-version", "user-agent", "x-app", "x-claude-code-session-id")
# Anything shorter is a placeholder such as "test", and replacing it would garble a message.
_SHORTEST_SECRET = 6
# Claude Code's own number of retries, and its longest wait between two.
_RETRIES = 10
_LONGEST_BACK_OFF = 32
_RETRIES_WHEN_TOLD_TO_WAIT = 20
_RETRIES_OF_A_KEY = 2
_FIRST_CONTACT_SECONDS = 3
"""How long an address that has never answered may fail before it is taken to be wrong."""
LONGEST_HOLD_SECONDS = 5.25 * 3600
_NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)


class Api:
    """The upstream API. All the sessions of a process share one, inside `async with`.

    With `wait`, a session that is under way sits out a window that has closed.
    """

    def __init__(self, access: Access, *, wait: bool = False) -> None:
        self.oauth = access.subscription
        self.may_substitute = may_substitute(origin(access.url))
        self.window: Window | None = None
        self._access = access
        self._wait = wait
        self._helpers_keys: set[str] = set()
        self._make_redactors()
        self._throttle = Throttle()
        self._has_answered = self._has_accepted = False
        self._first_miss = math.inf

    async def __aenter__(self) -> Self:
        connector = aiohttp.TCPConnector(limit=0, ssl=self._access.tls or True)
        self._client = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._client.close()

    def redact(self, data: bytes, *, is_reply: bool = False) -> bytes:
        return (self._in_replies if is_reply else self._in_errors).data(data)

    def _make_redactors(self) -> None:
        self._in_errors, self._in_replies = (
            Redactor(
                (each for each in secrets | self._helpers_keys if len(each) >= _SHORTEST_SECRET), "[key]"
            )
            for secrets in (self._access.secrets, self._access.unmistakable_secrets)
        )

    def throttled(self, parallel: int) -> int:
        """Returns how many of `parallel` sessions are worth running now."""
        return math.ceil(min(parallel, self._throttle.limit))

    def slot(self) -> AbstractAsyncContextManager[RequestSlot]:
        return self._throttle.slot()

    def retry_in(self, failure: ErrorResponse, retries: int, *, under_way: bool) -> float | None:
        if closed := failure.closed_window:
            left = closed.resets_at - time.time()
            return left if left <= (LONGEST_HOLD_SECONDS if self._wait else 60) and under_way else None
        if failure.status == 401:
            return self._retry_key(retries)
        if not failure.busy or failure.headers.get("x-should-retry") == "false":
            return None
        asked = seconds_asked(failure.headers)
        if asked is not None:
            return asked if retries < _RETRIES_WHEN_TOLD_TO_WAIT and asked <= LONGEST_WAIT_SECONDS else None
        return (
            min(0.5 * 2.0**retries, _LONGEST_BACK_OFF) * random.uniform(1, 1.25)
            if retries < _RETRIES
            else None
        )

    def _retry_key(self, retries: int) -> float | None:
        """Gives another chance to a key that has worked, or that a helper can renew."""
        if helper := self._access.helper:
            helper.forget()
        return retries + 0.5 if (helper or self._has_accepted) and retries < _RETRIES_OF_A_KEY else None

    @asynccontextmanager
    async def send(self, request: Request) -> AsyncIterator[Response]:
        # A stream carries pings; a whole response is silent until it is done.
        silence = 300 if request.body.get("stream") else 3600
        try:
            response = await self._client.post(
                self._access.url + request.path + request.query,
                data=aiohttp.BytesPayload(request.data),
                headers=await self._headers(request.headers),
                allow_redirects=False,
                proxy=self._access.proxy,
                timeout=aiohttp.ClientTimeout(connect=30, sock_read=silence),
            )
        except (aiohttp.ClientError, OSError) as error:
            raise self._unanswered(error) from None
        async with response:
            headers = {name.lower(): value for name, value in response.headers.items()}
            if response.status < 300 and response.content_type == "text/html" and not self._has_accepted:
                raise NotSent(self._wrong_address("It answered with a web page"), lasting=True)
            self._has_answered = True
            self._has_accepted |= response.status < 300
            self.window = (
                binding(windows_in(response.status, headers, time.time()), time.time()) or self.window
            )
            yield Response(response.status, headers, self._chunks(response))

    def _unanswered(self, error: Exception) -> ResponseLost:
        """Says what a failure to get any response means, and whether trying again could help."""
        cause = self._cause(error)
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            advice = (
                "If your company has its own certificate authority, name its file in NODE_EXTRA_CA_CERTS."
            )
            return NotSent(f"The API's certificate is not trusted: {cause}. {advice}", lasting=True)
        if isinstance(error, aiohttp.ClientHttpProxyError) and error.status in (401, 403, 407):
            advice = "Check the address, user and password in HTTPS_PROXY."
            return NotSent(f"The proxy answered {error.status}: {cause}. {advice}", lasting=True)
        # A server that turns down a client certificate does so before it reads the request.
        is_unsent = isinstance(error, (*_NEVER_SENT, aiohttp.InvalidURL)) or (
            isinstance(error.__cause__, ssl.SSLError) and not self._has_answered
        )
        kind = NotSent if is_unsent else ResponseLost
        self._first_miss = min(self._first_miss, time.monotonic())
        if not self._has_answered and time.monotonic() - self._first_miss >= _FIRST_CONTACT_SECONDS:
            return kind(self._wrong_address(f"It has not answered once: {cause}"), lasting=True)
        return kind(f"The API {'could not be reached' if is_unsent else 'did not answer'}: {cause}")

    def _wrong_address(self, why: str) -> str:
        return (
            f"The Messages API cannot be reached at {origin(self._access.url)}. {why}. "
            "Check ANTHROPIC_BASE_URL, the network, and any proxy or client certificate that it needs."
        )

    async def _chunks(self, response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
        try:
            async for chunk in response.content.iter_any():
                yield chunk
        except (aiohttp.ClientError, OSError) as error:
            raise ResponseLost(f"The API's response was cut: {self._cause(error)}") from None

    def _cause(self, error: Exception) -> str:
        # The text of these errors has the URL, and with it the password of a proxy.
        if isinstance(error, aiohttp.InvalidURL):
            return "the address of the API or of its proxy is not valid"
        text = error.message if isinstance(error, aiohttp.ClientResponseError) else str(error)
        return self.redact((text or type(error).__name__).encode(errors="replace")).decode()

    async def _headers(self, given: Mapping[str, str]) -> dict[str, str]:
        headers = {"content-type": "application/json", "anthropic-version": "2023-06-01"}
        headers |= {n: v for n, v in given.items() if n in _FORWARDED or n.startswith("x-stainless-")}
        headers |= await self._helpers_headers() | dict(self._access.headers)
        betas = self._access.beta_header(given.get("anthropic-beta", ""))
        return headers | ({"anthropic-beta": betas} if betas else {})

    async def _helpers_headers(self) -> dict[str, str]:
        if not self._access.helper:
            return {}
        try:
            key = await self._access.helper.key()
            self._access.require_allowed(f"The output of the {KEY_HELPER}", key)
        except Refused as refusal:
            raise NotSent(str(refusal), lasting=True) from None
        if key not in self._helpers_keys:
            self._helpers_keys.add(key)
            self._make_redactors()
        return {"x-api-key": key, "authorization": f"Bearer {key}"}

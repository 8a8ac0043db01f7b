"""The real API. This is the only place that knows the key."""

import math
import random
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Self
from urllib.parse import SplitResult, urlsplit

import aiohttp

from harness.campaign.conditions import HOSTED, is_loopback
from harness.common.errors import Refused
from harness.common.secrets import Redactor
from harness.gateway.model import NotSent, RequestSlot, Response, ResponseLost, Throttle, Window
from harness.gateway.problems import LONGEST_WAIT_SECONDS, seconds_asked
from harness.gateway.request import Request

_KEYS = ("ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN")
_OAUTH_BETA = "oauth-2025-04-20"
_FORWARDED = ("accept", "anthropic-version", "user-agent", "x-app", "x-claude-code-session-id")
_WEEK = "anthropic-ratelimit-unified-7d-"
# Anything shorter is a placeholder such as "test", and replacing it would garble the model's words.
_SHORTEST_SECRET = 6
_RETRIES = 8
_RETRIES_WHEN_TOLD_TO_WAIT = 20
_NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)


class Api:
    """The upstream API. All the sessions of a process share one, inside `async with`."""

    def __init__(self, url: str, key: str, *, oauth: bool = False, proxy: str | None = None) -> None:
        self.oauth = oauth
        self.window: Window | None = None
        self._url = url.rstrip("/")
        self._key = key
        self._redactor = Redactor([key] if len(key) >= _SHORTEST_SECRET else [], "[key]")
        self._proxy = proxy
        self._throttle = Throttle()

    @classmethod
    def from_environment(cls, environ: Mapping[str, str]) -> Self:
        name = next((name for name in _KEYS if environ.get(name, "").strip()), None)
        if name is None:
            raise Refused(f"A live run needs a key. Set {' or '.join(_KEYS)}, or leave out --live.")
        key = environ[name].strip()
        if not (key.isascii() and key.isprintable()):
            raise Refused(f"{name} holds a line break or a character that no key has. Set it again.")
        url = environ.get("ANTHROPIC_BASE_URL", "").strip() or HOSTED
        return cls(url, key, oauth=name != _KEYS[0], proxy=_proxy(_address(url), environ))

    async def __aenter__(self) -> Self:
        connector = aiohttp.TCPConnector(limit=0)
        self._client = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._client.close()

    def redact(self, data: bytes) -> bytes:
        return self._redactor.data(data)

    def throttled(self, parallel: int) -> int:
        """Returns how many of `parallel` sessions are worth running now."""
        return math.ceil(min(parallel, self._throttle.limit))

    def slot(self) -> AbstractAsyncContextManager[RequestSlot]:
        return self._throttle.slot()

    def retry_in(self, headers: Mapping[str, str], retries: int) -> float | None:
        if headers.get("x-should-retry") == "false":
            return None
        asked = seconds_asked(headers)
        if asked is not None:
            return asked if retries < _RETRIES_WHEN_TOLD_TO_WAIT and asked <= LONGEST_WAIT_SECONDS else None
        return min(0.25 * 2.0**retries, 16) * random.uniform(0.5, 1) if retries < _RETRIES else None

    @asynccontextmanager
    async def send(self, request: Request) -> AsyncIterator[Response]:
        # A stream carries pings; a whole response is silent until it is done.
        silence = 300 if request.body.get("stream") else 3600
        try:
            response = await self._client.post(
                self._url + request.path + request.query,
                data=aiohttp.BytesPayload(request.data),
                headers=self._headers(request.headers),
                allow_redirects=False,
                proxy=self._proxy,
                timeout=aiohttp.ClientTimeout(connect=30, sock_read=silence),
            )
        except aiohttp.InvalidURL:
            raise NotSent("The address of the API or of its proxy is not valid.") from None
        except _NEVER_SENT as error:
            raise NotSent(f"The API could not be reached: {self._cause(error)}") from None
        except (aiohttp.ClientError, OSError) as error:
            raise ResponseLost(f"The API did not answer: {self._cause(error)}") from None
        async with response:
            headers = {name.lower(): value for name, value in response.headers.items()}
            self._note_window(headers)
            yield Response(response.status, headers, self._chunks(response))

    async def _chunks(self, response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
        try:
            async for chunk in response.content.iter_any():
                yield chunk
        except (aiohttp.ClientError, OSError) as error:
            raise ResponseLost(f"The API's response was cut: {self._cause(error)}") from None

    def _cause(self, error: Exception) -> str:
        # The text of a response error has the URL, and with it the password of a proxy.
        text = error.message if isinstance(error, aiohttp.ClientResponseError) else str(error)
        return self.redact((text or type(error).__name__).encode(errors="replace")).decode()

    def _headers(self, given: Mapping[str, str]) -> dict[str, str]:
        headers = {"content-type": "application/json", "anthropic-version": "2023-06-01"}
        headers |= {n: v for n, v in given.items() if n in _FORWARDED or n.startswith("x-stainless-")}
        betas = [beta.strip() for beta in given.get("anthropic-beta", "").split(",")]
        betas = [beta for beta in betas if beta and beta != _OAUTH_BETA] + [_OAUTH_BETA] * self.oauth
        if betas:
            headers["anthropic-beta"] = ",".join(betas)
        return headers | (
            {"authorization": f"Bearer {self._key}"} if self.oauth else {"x-api-key": self._key}
        )

    def _note_window(self, headers: Mapping[str, str]) -> None:
        with suppress(KeyError, ValueError):
            used, reset = float(headers[_WEEK + "utilization"]), float(headers[_WEEK + "reset"])
            if math.isfinite(used + reset):
                self.window = Window(utilization=used, resets_at=reset)


def _address(url: str) -> SplitResult:
    with suppress(ValueError):
        parts = urlsplit(url)
        plain = not (parts.username or parts.password or parts.query or parts.fragment)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and plain:
            return parts
    raise Refused("ANTHROPIC_BASE_URL is not of the form https://HOST[:PORT][/PATH]. Correct it or unset it.")


def _proxy(address: SplitResult, environ: Mapping[str, str]) -> str | None:
    from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

    def variable(name: str) -> str:
        return environ.get(name) or environ.get(name.upper(), "")

    if is_loopback(address.hostname or ""):
        return None
    proxy = variable(f"{address.scheme}_proxy")
    if not proxy or proxy_bypass_environment(address.netloc, {"no": variable("no_proxy")}):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"

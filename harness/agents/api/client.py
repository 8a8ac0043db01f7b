"""The Anthropic SDK, tied to one session's gateway."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import anthropic
import httpx2

from harness.common.value import Json, parse_object

_HEADERS = {
    "content-type": "application/json",
    "anthropic-version": "2023-06-01",
    "user-agent": f"AsyncAnthropic/Python {anthropic.__version__}",
}


class NoReply(Exception):
    """The API gave no message, even after as many retries as Claude Code makes."""


class _ToGateway(httpx2.AsyncBaseTransport):
    """Sends fixed headers, because the SDK adds those of the host's ANTHROPIC_CUSTOM_HEADERS to its own.

    It also costs half of what the SDK's transport does, and loads no certificates.
    """

    def __init__(self, socket: Path) -> None:
        # No time limit: the session has its own clock, which stops while the gateway waits.
        self._http = aiohttp.ClientSession(
            connector=aiohttp.UnixConnector(str(socket)), headers=_HEADERS, timeout=aiohttp.ClientTimeout()
        )

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        async with self._http.post(str(request.url), data=aiohttp.BytesPayload(request.content)) as answer:
            return httpx2.Response(answer.status, headers=answer.raw_headers, content=await answer.read())

    async def aclose(self) -> None:
        await self._http.close()


@asynccontextmanager
async def open_client(gateway: Path) -> AsyncIterator[anthropic.AsyncAnthropic]:
    async with anthropic.AsyncAnthropic(
        api_key="held-by-the-gateway",
        base_url="http://localhost",
        webhook_key="",
        open_telemetry=False,
        max_retries=10,
        http_client=httpx2.AsyncClient(transport=_ToGateway(gateway), trust_env=False),
    ) as client:
        yield client


async def ask(client: anthropic.AsyncAnthropic, body: Json) -> Json:
    """Bytes both ways: `messages.create` would walk the whole conversation again on every turn."""
    try:
        data = await client.post(
            "http://localhost/v1/messages", cast_to=bytes, content=json.dumps(body).encode()
        )
    except anthropic.APIError as error:
        raise NoReply(str(error)) from None
    message = parse_object(data) or {}
    content = message.get("content")
    if not isinstance(content, list) or not all(isinstance(block, dict) for block in content):
        raise NoReply("The API's answer is not a message.")
    return message

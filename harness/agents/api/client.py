"""The Anthropic SDK, tied to one session's gateway."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import anthropic
import httpx2

from harness.agents.transcript import Json, parse_event


class NoReply(Exception):
    """The API gave no message, even after the retries."""


class Client(anthropic.AsyncAnthropic):
    @property
    def default_headers(self) -> dict[str, str | anthropic.Omit]:
        """Fixed, because the SDK would add those of the host's ANTHROPIC_CUSTOM_HEADERS."""
        return {
            "accept": "application/json",
            "content-type": "application/json",
            "user-agent": self.user_agent,
            "anthropic-version": "2023-06-01",
            "x-api-key": "held-by-the-gateway",
        }

    async def reply(self, body: Json) -> Json:
        """Bytes both ways: `messages.create` would walk the whole conversation again on every turn."""
        try:
            data = await self.post("/v1/messages", cast_to=bytes, content=json.dumps(body).encode())
        except anthropic.APIError as error:
            raise NoReply(str(error)) from None
        message = parse_event(data) or {}
        content = message.get("content")
        if not isinstance(content, list) or not all(isinstance(block, dict) for block in content):
            raise NoReply("The API's answer is not a message.")
        return message


@asynccontextmanager
async def open_client(gateway: Path) -> AsyncIterator[Client]:
    # No TLS is spoken on the socket, and loading certificates would cost more than a whole session.
    transport = httpx2.AsyncHTTPTransport(uds=str(gateway), verify=False, trust_env=False)
    async with Client(
        api_key="held-by-the-gateway",
        base_url="http://localhost",
        webhook_key="",
        open_telemetry=False,
        max_retries=2,
        timeout=None,  # the session has its own clock, which stops while the gateway waits
        http_client=httpx2.AsyncClient(transport=transport, trust_env=False),
    ) as client:
        yield client

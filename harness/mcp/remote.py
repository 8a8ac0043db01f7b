"""A remote server, which the harness calls over HTTP or SSE."""

import asyncio
import logging
from collections.abc import AsyncIterator
from typing import Any

import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared import inbound
from mcp.shared.message import ClientMessageMetadata, SessionMessage
from mcp.types import PROTOCOL_VERSION_META_KEY, jsonrpc_message_adapter

from harness.common.value import Json
from harness.mcp.definition import ServerDefinition, ServerDown
from harness.mcp.local import SendReply
from harness.sandbox.protocol import LINE_BYTES

_CONNECT_SECONDS = 20
# These say that the server cannot be used at all. Any other status answers one call.
_OUT_OF_REACH = (401, 502, 503, 504)

# The library's warnings quote addresses, and an address may hold a token.
logging.getLogger("mcp").addHandler(logging.NullHandler())


class _Headers:
    """What HTTP repeats of each message, and a client over stdio therefore leaves out."""

    def __init__(self) -> None:
        self._version: str | None = None
        self._schemas: dict[str, Any] = {}

    def learn(self, answer: Json) -> None:
        result = answer.get("result") or {}
        self._version = result.get("protocolVersion", self._version)
        self._schemas |= {tool["name"]: tool.get("inputSchema") for tool in result.get("tools", [])}

    def of(self, message: Json) -> dict[str, str]:
        params, method = message.get("params") or {}, message.get("method", "")
        version = params.get("_meta", {}).get(PROTOCOL_VERSION_META_KEY)
        if version is None:
            return {inbound.MCP_PROTOCOL_VERSION_HEADER: self._version} if self._version else {}
        headers = {inbound.MCP_PROTOCOL_VERSION_HEADER: version, inbound.MCP_METHOD_HEADER: method}
        if name := params.get(inbound.NAME_BEARING_METHODS.get(method)):
            mirrored = inbound.x_mcp_header_map(self._schemas.get(name))
            headers |= inbound.mcp_param_headers(mirrored, params.get("arguments", {}))
            headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(name)
        return headers


async def serve_remote(definition: ServerDefinition, messages: AsyncIterator[Json], reply: SendReply) -> None:
    try:
        async with _client(definition) as client:
            transport = (
                sse_client(definition.url, httpx_client_factory=lambda *_, **__: _client(definition))
                if definition.type == "sse"
                else streamable_http_client(definition.url, http_client=client, max_sse_event_size=LINE_BYTES)
            )
            async with transport as (answers, requests), asyncio.TaskGroup() as group:
                headers = _Headers()
                answering = group.create_task(_answer(answers, headers, reply))
                async for message in messages:
                    metadata = ClientMessageMetadata(headers=headers.of(message))
                    parsed = jsonrpc_message_adapter.validate_python(message)
                    await requests.send(SessionMessage(parsed, metadata))
                answering.cancel()
    except Exception as error:
        raise ServerDown(_cause(error)) from None


def _client(definition: ServerDefinition) -> httpx2.AsyncClient:
    async def check(response: httpx2.Response) -> None:
        if response.status_code in _OUT_OF_REACH and response.request.method == "POST":
            raise ServerDown(f"it answered HTTP {response.status_code} {response.reason_phrase}")

    timeout = httpx2.Timeout(None, connect=_CONNECT_SECONDS)
    return httpx2.AsyncClient(headers=definition.headers, timeout=timeout, event_hooks={"response": [check]})


async def _answer(answers: Any, headers: _Headers, reply: SendReply) -> None:
    async for answer in answers:
        if isinstance(answer, SessionMessage):
            message = answer.message.model_dump(by_alias=True, mode="json", exclude_unset=True)
            headers.learn(message)
            await reply(message)
    raise ServerDown("it closed the connection")


def _cause(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return _cause(error.exceptions[0])
    return str(error) if isinstance(error, ServerDown) else f"{type(error).__name__}: {error}"

"""A remote server, which the harness calls over HTTP or SSE.

The agent sees a stdio server, so all that Claude Code would do for a remote one is done here. A failure
answers the one request, and a session that the server has forgotten is renewed.
"""

import asyncio
import logging
import re
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from typing import Any

import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client
from mcp.shared import inbound
from mcp.shared.message import ClientMessageMetadata, SessionMessage
from mcp.types import PROTOCOL_VERSION_META_KEY, jsonrpc_message_adapter
from pydantic import ValidationError

from harness.common.value import Json, parse_object
from harness.mcp import messages
from harness.mcp.definition import ServerDefinition
from harness.mcp.http_client import Failure, HttpClient, TooLarge, answered, blamed
from harness.mcp.link import BridgeClient, BridgeFailed, ServerDown, described, first_of
from harness.mcp.messages import RequestId, error_reply, notification, object_at
from harness.sandbox.protocol import LINE_BYTES

# These say that the server cannot be used at all. Any other status answers one call.
_OUT_OF_REACH = (401, 502, 503, 504)
# The specification asks for a 404. Many servers answer 400 with such words, and Claude Code renews for those.
_NO_SESSION = re.compile(
    r"not initialized|(no valid|invalid|missing|unknown) (mcp-)?session\b"
    r"|\bsession[ \w-]{,20} (not found|expired|required)",
    re.IGNORECASE,
)
_RENEWAL_ID = "renewal"

# The library's warnings quote addresses, and an address may hold a token.
logging.getLogger("mcp").addHandler(logging.NullHandler())
logging.getLogger("mcp").propagate = False


async def serve_remote(definition: ServerDefinition, client: BridgeClient) -> None:
    async with asyncio.TaskGroup() as group:
        remote = _RemoteServer(definition, client, group)
        async for message in client.messages():
            await remote.take(message)
        for session in remote.sessions:
            session.end()


class _RemoteServer:
    """What lasts from one session with the server to the next."""

    def __init__(self, definition: ServerDefinition, client: BridgeClient, group: asyncio.TaskGroup) -> None:
        self.definition, self.client = definition, client
        self.is_legacy = definition.type == "sse"
        self.headers = _Headers()
        self.sessions: list[_ServerSession] = []
        self._group = group
        self._hello: Json | None = None

    async def take(self, message: Json) -> None:
        """Passes on one of the agent's messages."""
        asked = messages.request_id(message)
        if asked is None:
            if self.sessions:
                self.sessions[-1].send(message)
        elif self.is_legacy and message["method"] == "server/discover":
            # Claude Code does not ask this over SSE, where a server may be too old to survive it.
            await self.client.reply(error_reply(asked, "Method not found", messages.METHOD_NOT_FOUND))
        else:
            is_hello = message["method"] == "initialize"
            self._hello = message if is_hello else self._hello
            self.current(renewing=not is_hello).send(message)

    def current(self, *, renewing: bool = True) -> "_ServerSession":
        if not self.sessions or self.sessions[-1].is_over:
            self.sessions.append(_ServerSession(self))
            self._group.create_task(self.sessions[-1].hold(self._hello if renewing else None))
        return self.sessions[-1]


class _ServerSession:
    """One session with the server. Once it is over it takes no new request, and ends after its last."""

    def __init__(self, remote: _RemoteServer) -> None:
        self.is_over = False
        self._remote, self._client = remote, remote.client
        self._outbox: asyncio.Queue[Json | None] = asyncio.Queue()
        self._pending: set[RequestId] = set()
        self._resent: set[RequestId] = set()
        self._is_greeted = asyncio.Event()
        self._is_ending = False

    def send(self, message: Json, *, again: bool = False) -> None:
        if (asked := messages.request_id(message)) is not None:
            self._pending.add(asked)
            if again:
                self._resent.add(asked)
        if (cancelled := messages.cancelled_id(message)) is not None:
            self._pending.discard(cancelled)
        self._outbox.put_nowait(message)

    def end(self) -> None:
        self.is_over = self._is_ending = True
        self._pending.clear()
        self._is_greeted.set()
        self._outbox.put_nowait(None)

    async def hold(self, hello: Json | None) -> None:
        """Carries the session's messages. It begins with the agent's `hello`, if it renews another."""
        try:
            async with AsyncExitStack() as stack:
                try:
                    answers, requests = await stack.enter_async_context(await self._transport(stack))
                except Exception as error:
                    raise blamed(first_of(error)) from None
                async with asyncio.TaskGroup() as group:
                    listening = group.create_task(self._listen(answers))
                    await self._feed(requests, hello)
                    listening.cancel()
        except* (ServerDown, BridgeFailed, httpx2.HTTPError) as errors:
            cause = first_of(errors)
            if self._pending:
                self._client.link.note(blamed(cause) if isinstance(cause, httpx2.HTTPError) else cause)
            await self._fail_all(messages.CONNECTION_CLOSED)

    async def _transport(self, stack: AsyncExitStack) -> AbstractAsyncContextManager[Any]:
        url, http = (
            self._remote.definition.url,
            HttpClient(self._remote.definition, self._client, self._failed),
        )
        if self._remote.is_legacy:
            return sse_client(url, httpx_client_factory=lambda *_, **__: http, max_sse_event_size=LINE_BYTES)
        await stack.enter_async_context(http)
        return streamable_http_client(
            url, http_client=http, max_sse_event_size=LINE_BYTES, keep_open_on_network_error=True
        )

    async def _feed(self, requests: Any, hello: Json | None) -> None:
        async def post(message: Json) -> None:
            with suppress(ValidationError):
                parsed = jsonrpc_message_adapter.validate_python(message)
                metadata = ClientMessageMetadata(headers=self._remote.headers.of(message))
                await requests.send(SessionMessage(parsed, metadata))

        if hello:
            self._pending.add(_RENEWAL_ID)
            await post(hello | {"id": _RENEWAL_ID})
            await self._is_greeted.wait()
            if not self._is_ending:
                await post(notification("initialized"))
        while not self._is_ending and (message := await self._outbox.get()):
            await post(message)

    async def _listen(self, answers: Any) -> None:
        async for answer in answers:
            if isinstance(answer, httpx2.HTTPError):
                raise answer
            if isinstance(answer, SessionMessage):
                message = answer.message.model_dump(by_alias=True, mode="json", exclude_unset=True)
                # Only an error that the library made up, for a stream that broke, has metadata.
                if answer.metadata and self._client.is_call(messages.answered_id(message)):
                    self._client.link.note(ServerDown(message["error"]["message"]))
                await self._deliver(message)
        raise ServerDown("it closed the connection")

    async def _deliver(self, message: Json) -> None:
        if "method" in message:
            return await self._client.reply(message)
        if (asked := messages.answered_id(message)) not in self._pending:
            return None
        self._pending.remove(asked)
        self._remote.headers.learn(message)
        if asked == _RENEWAL_ID:
            return await self._renewed(message)
        await self._client.reply(message)
        return self._end_if_done()

    async def _renewed(self, answer: Json) -> None:
        if "error" in answer:
            self._client.link.note(ServerDown(f"it refused a new session: {answer['error']['message']}"))
            return await self._fail_all(answer["error"]["message"])
        self._is_greeted.set()
        # A server that forgot us has often been deployed anew.
        capabilities = object_at(answer["result"], "capabilities")
        for kind in ("tools", "resources", "prompts"):
            if object_at(capabilities, kind).get("listChanged"):
                await self._client.reply(notification(f"{kind}/list_changed"))
        return None

    async def _failed(self, message: Json, failure: Failure) -> bool:
        if (asked := messages.request_id(message)) not in self._pending:
            return True
        if isinstance(failure, TooLarge):
            text = str(failure)
        elif isinstance(failure, httpx2.RequestError):
            self._client.link.note(blamed(failure))
            text = described(failure)
        elif self._is_forgotten(message, failure) and asked not in self._resent:
            self.is_over = True
            self._pending.remove(asked)
            self._remote.current().send(message, again=True)
            self._end_if_done()
            return True
        else:
            if failure.status_code in _OUT_OF_REACH or not self._client.link.has_worked:
                self._client.link.note(answered(failure))
            if _version_of(message) and "error" in (parse_object(failure.content) or {}):
                # Since the protocol of 2026, an ordinary error has a status too.
                return False
            status = f" (HTTP {failure.status_code})" if self._remote.is_legacy else ""
            text = f"Error POSTing to endpoint{status}: {failure.text}"
        await self._deliver(error_reply(asked, text))
        return True

    def _is_forgotten(self, message: Json, response: httpx2.Response) -> bool:
        if message["method"] == "initialize" or not (
            self._remote.is_legacy or MCP_SESSION_ID in response.request.headers
        ):
            return False
        status = response.status_code
        return status == 404 or (status == 400 and bool(_NO_SESSION.search(response.text)))

    async def _fail_all(self, text: str) -> None:
        unanswered = self._pending - {_RENEWAL_ID}
        self.end()
        for asked in unanswered:
            await self._client.reply(error_reply(asked, text))

    def _end_if_done(self) -> None:
        if self.is_over and not self._pending:
            self.end()


class _Headers:
    """What HTTP repeats of each message, and a client over stdio therefore leaves out."""

    def __init__(self) -> None:
        self._version: str | None = None
        self._schemas: dict[str, Any] = {}

    def learn(self, answer: Json) -> None:
        result = object_at(answer, "result")
        if isinstance(version := result.get("protocolVersion"), str):
            self._version = version
        if isinstance(tools := result.get("tools"), list):
            self._schemas |= {str(t.get("name")): t.get("inputSchema") for t in tools if isinstance(t, dict)}

    def of(self, message: Json) -> dict[str, str]:
        params, method = object_at(message, "params"), message.get("method", "")
        if not (version := _version_of(message)):
            is_agreed = self._version and method != "initialize"
            return {inbound.MCP_PROTOCOL_VERSION_HEADER: str(self._version)} if is_agreed else {}
        headers = {inbound.MCP_PROTOCOL_VERSION_HEADER: version, inbound.MCP_METHOD_HEADER: method}
        if isinstance(name := params.get(inbound.NAME_BEARING_METHODS.get(method, "")), str):
            mirrored = inbound.x_mcp_header_map(self._schemas.get(name))
            headers |= inbound.mcp_param_headers(mirrored, object_at(params, "arguments"))
            headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(name)
        return headers


def _version_of(message: Json) -> str:
    """Returns the protocol version that a message states. Only those since 2026 state one."""
    return str(object_at(object_at(message, "params"), "_meta").get(PROTOCOL_VERSION_META_KEY, ""))

"""One server's side of the bridge: its connections from the agent, and whose fault it is when one fails."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field

from aiohttp import web
from aiohttp.http import HttpProcessingError

from harness.common.tasks import cancel_all
from harness.common.value import Json, parse_object
from harness.mcp.messages import METHOD_NOT_FOUND, RequestId, answered_id, cancelled_id, request_id
from harness.mcp.redaction import MessageRedactor
from harness.sandbox.protocol import LINE_BYTES

Serve = Callable[["BridgeClient"], Awaitable[None]]
"""A function that carries one client's messages until they end. It raises ServerDown or BridgeFailed."""

# Time for a remote server to hear that the session is over.
_PARTING_SECONDS = 2.0
_CAUSE_CHARACTERS = 300
_CALLS = ("tools/call", "resources/read")


class ServerDown(Exception):
    """The server died, or is out of reach. The text may hold a token."""


class BridgeFailed(Exception):
    """Something failed that is no fault of the server, such as the sandbox that we ran it in."""


@dataclass
class SessionControl:
    """What the bridge may do to the session that it serves."""

    stop_clock: Callable[[], AbstractContextManager[None]] = nullcontext
    spoiled: asyncio.Event = field(default_factory=asyncio.Event)
    """Set once the session cannot count, so that no more is spent on it."""


class ServerLink:
    """Each connection is a client of its own, as when the agent starts a server again."""

    def __init__(self, name: str, serve: Serve, redactor: MessageRedactor, control: SessionControl) -> None:
        self.name, self.redactor, self.control = name, redactor, control
        self.has_worked = False
        self.fault: str | None = None
        """What went wrong with the server."""
        self.our_fault: str | None = None
        self.dropped_a_call = False
        """Whether a connection ended at the agent's side while a call was under way."""
        self.has_listed_tools: bool | None = None
        """This is None until the server is asked for them."""
        self._serve = serve
        self._tasks: set[asyncio.Task[None]] = set()

    async def handle(self, request: web.Request) -> web.StreamResponse:
        response = web.StreamResponse()
        await response.prepare(request)
        task = asyncio.create_task(self._carry(BridgeClient(self, request, response)))
        self._tasks.add(task)
        await asyncio.wait([task])
        return response

    async def _carry(self, client: "BridgeClient") -> None:
        try:
            await self._serve(client)
            self.dropped_a_call |= client.is_calling
        except Exception as error:
            self.note(error)

    def note(self, error: BaseException) -> None:
        """Records a failure. It is the server's only if it is a ServerDown."""
        error = first_of(error)
        cause = " ".join(self.redactor.text(described(error)).split())
        if len(cause) > _CAUSE_CHARACTERS:
            cause = f"{cause[:20]} … {cause[20 - _CAUSE_CHARACTERS :]}"
        if not isinstance(error, ServerDown):
            self.our_fault = self.our_fault or f"the bridge to the MCP server {self.name} failed: {cause}"
            self.control.spoiled.set()
        elif self.has_worked:
            self.fault = self.fault or f"the MCP server {self.name} was lost: {cause}"
        else:
            self.fault = f"the MCP server {self.name} did not start: {cause}"

    async def close(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_PARTING_SECONDS)
        await cancel_all(self._tasks)


class BridgeClient:
    """One connection from the agent. Whatever is sent to it is redacted."""

    def __init__(self, link: ServerLink, request: web.Request, response: web.StreamResponse) -> None:
        self.link = link
        self._request, self._response = request, response
        self._unanswered: dict[RequestId | None, str] = {}
        self._delayed: set[RequestId | None] = set()
        self._waits = 0

    @property
    def is_calling(self) -> bool:
        return any(map(self.is_call, self._unanswered))

    def is_call(self, id: RequestId | None) -> bool:
        """Says whether the model is waiting for the answer to this request."""
        return self._unanswered.get(id) in _CALLS

    async def messages(self) -> AsyncIterator[Json]:
        pending = b""
        with suppress(ConnectionError, HttpProcessingError, web.RequestPayloadError):
            while len(pending) <= LINE_BYTES and (chunk := await self._request.content.readany()):
                *lines, pending = (pending + chunk).split(b"\n")
                for message in filter(None, map(parse_object, lines)):
                    self._note_sent(message)
                    yield self.link.redactor.restored(message)

    async def reply(self, message: Json) -> None:
        self._note_answered(message)
        # Escapes or spaces of our own would take a message that is within the agent's limit past it.
        line = json.dumps(self.link.redactor.hidden(message), ensure_ascii=False, separators=(",", ":"))
        with suppress(ConnectionError):
            await self._response.write(f"{line}\n".encode(errors="replace"))

    @contextmanager
    def rate_limited(self) -> Iterator[None]:
        """Marks a wait for the server's rate limit, which does not count against the session."""
        if not self.link.has_worked:
            self.link.note(ServerDown("its rate limit did not lift in time"))
        self._waits += 1
        try:
            with self.link.control.stop_clock():
                yield
        finally:
            self._waits -= 1
            self._delayed.update(self._unanswered)

    def _note_sent(self, message: Json) -> None:
        if (asked := request_id(message)) is not None:
            self._unanswered[asked] = message["method"]
            if message["method"] == "tools/list":
                self.link.has_listed_tools = bool(self.link.has_listed_tools)
        cancelled = cancelled_id(message)
        if self._unanswered.pop(cancelled, None) in _CALLS and (self._waits or cancelled in self._delayed):
            self.link.note(BridgeFailed("a call timed out after waiting for the server's rate limit"))

    def _note_answered(self, message: Json) -> None:
        link, error = self.link, message.get("error")
        if "result" in message and not link.has_worked:
            link.has_worked, link.fault = True, None
        if self._unanswered.pop(answered_id(message), None) == "tools/list" and (
            not isinstance(error, dict) or error.get("code") == METHOD_NOT_FOUND
        ):
            link.has_listed_tools = True


def first_of(error: BaseException) -> BaseException:
    return first_of(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def described(error: BaseException) -> str:
    return str(error) if isinstance(error, ServerDown | BridgeFailed) else f"{type(error).__name__}: {error}"

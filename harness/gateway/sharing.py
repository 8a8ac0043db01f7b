"""`design: paired`: the sessions of a pair get one reply for as long as they ask the same."""

import json
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from itertools import count
from typing import Protocol

from harness.campaign.records import Answer, Reply
from harness.common.tasks import finish
from harness.common.value import digest
from harness.gateway import wire
from harness.gateway.model_names import Snapshots
from harness.gateway.request import Request, conversation_of
from harness.gateway.view import ModelView, Seen

# An agent that asks again after a broken stream changes the last two, and must still find its reply.
_UNREAD = ("metadata", "diagnostics", "stream", "max_tokens")


class Replies(Protocol):
    """The stored replies, as one session reaches them."""

    async def wait(self, key: str) -> Reply | None:
        """Returns the reply, if there is one once no other session is buying it."""

    async def claim(self, key: str) -> bool:
        """Takes the right to buy a reply, unless another session has that right or the reply is stored."""

    async def release(self, key: str, reply: Reply | None) -> None:
        """Gives that right back, and stores the reply if one was bought."""


class Sharing:
    """One session's side. `pair` is a digest of the pair and of all that its sessions run under.

    It takes no stored reply that another snapshot wrote than those of `answered_by`.
    """

    def __init__(
        self, replies: Replies, pair: str, view: ModelView, answered_by: Iterable[Answer] = ()
    ) -> None:
        self.snapshots = Snapshots(answered_by)
        self.replies = replies
        self.view = view
        self.history = [pair]
        """A digest of the conversation after each turn. Each covers those before, so parting is for good."""
        self._origins: dict[str, str] = {}
        self._taken: set[str] = set()
        self._limits: object = None

    @contextmanager
    def turn(self, request: Request, *, main: bool) -> Iterator["Turn"]:
        seen = self.view.of(request.body)
        # A layer may set either of these. Only the first request's count, since a second try may change them.
        if main and self._limits is None:
            self._limits = request.body["max_tokens"], request.headers.get("anthropic-beta")
        # A subagent may outlast the turn that started it.
        origin = self.history[-1]
        origin = origin if main else self._origins.setdefault(conversation_of(request.body), origin)
        asked = digest(
            origin, self._limits, {name: part for name, part in seen.masked.items() if name not in _UNREAD}
        )
        # Two subagents with one prompt each get their own reply, as they would alone.
        key = next(key for number in count() if (key := f"{asked}.{number}") not in self._taken)
        self._taken.add(key)
        turn = Turn(self, key, seen, replace(request, body=seen.body), main)
        try:
            yield turn
        finally:
            if not turn.is_answered:
                self._taken.remove(key)


class Turn:
    """One request of a session that shares."""

    def __init__(self, sharing: Sharing, key: str, seen: Seen, request: Request, main: bool) -> None:
        self.request = request
        """The request to send, if its reply has to be bought."""
        self.is_answered = False
        self._sharing, self._key, self._seen, self._main = sharing, key, seen, main
        self._bought: Reply | None = None

    async def stored(self) -> Reply | None:
        """Returns the stored reply that suits this session. Past one that does not, it has another key."""
        while (reply := await self._sharing.replies.wait(self._key)) and not self._suits(reply):
            self._key += "+"
        return reply

    def _suits(self, reply: Reply) -> bool:
        if self._sharing.snapshots.differ_from([(self.request.model, reply.model)]):
            return False
        return reply.is_own or self._seen.can_be_shown(reply.values)

    @asynccontextmanager
    async def buying(self) -> AsyncIterator[bool]:
        """Says whether this session is the one to buy the reply. The other waits until the block ends."""
        if not await self._sharing.replies.claim(self._key):
            yield False
            return
        try:
            yield True
        finally:
            await finish(self._sharing.replies.release(self._key, self._bought))

    def bought(self, data: bytes, model: str, usd: float, seconds: float) -> Reply:
        streamed, values = bool(self.request.body.get("stream")), self._seen.new_values
        # A stored reply is served to every later try, so one that cannot be read must not be stored.
        wire.message_in(data, streamed=streamed)
        self._bought = Reply(
            data=data, model=model, streamed=streamed, usd=usd, seconds=seconds, values=values
        )
        return self._bought

    def answer(self, reply: Reply) -> bytes:
        """Returns the reply as this session's agent must get it, and takes it into the history."""
        self.is_answered = True
        self._sharing.view.settle(self._seen, reply.values)
        message = wire.message_in(reply.data, streamed=reply.streamed)
        if self._main:
            self._sharing.history.append(digest(self._key, message))
        own, streams = self._sharing.view.for_agent(message), bool(self.request.body.get("stream"))
        if own == message and streams == reply.streamed:
            return reply.data
        return b"".join(wire.events(own)) if streams else json.dumps(own).encode()

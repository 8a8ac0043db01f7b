"""How work on a worker talks to its coordinator. A broken connection loses no message and repeats none."""

import asyncio
import itertools
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from harness.campaign.records import Reply

END = "end"
"""The method of a call's last message, which holds its `WorkerReply`."""


@dataclass(frozen=True)
class WorkerMessage:
    call: int
    method: str
    arguments: tuple[Any, ...]
    question: int | None = None
    """The number to answer it by, if the worker waits for an answer."""


class Outbox:
    """Keeps a worker's messages in order, until the coordinator says that it has them."""

    def __init__(self) -> None:
        self._messages: list[WorkerMessage] = []
        self._delivered = 0
        self._posted = asyncio.Event()

    @property
    def is_empty(self) -> bool:
        return not self._messages

    def post(self, message: WorkerMessage) -> None:
        self._messages.append(message)
        self._posted.set()

    def wake(self) -> None:
        self._posted.set()

    async def after(self, received: int, seconds: float) -> tuple[WorkerMessage, ...]:
        """Returns the messages that follow the first `received`. It waits so long for there to be one."""
        if received > self._delivered:
            del self._messages[: received - self._delivered]
            self._delivered = received
        if self.is_empty:
            self._posted.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._posted.wait(), seconds)
        return tuple(self._messages)


class Asker:
    """One call's messages. Several questions may be open at once, since one may wait on another's answer."""

    def __init__(self, outbox: Outbox, call: int) -> None:
        self._outbox = outbox
        self._call = call
        self._answers: dict[int, asyncio.Future[Any]] = {}
        self._numbers = itertools.count()

    def tell(self, method: str, *arguments: object) -> None:
        """Waits for nothing, because the coordinator may be gone."""
        self._outbox.post(WorkerMessage(self._call, method, arguments))

    def ask(self, method: str, *arguments: object) -> asyncio.Future[Any]:
        number = next(self._numbers)
        self._answers[number] = asyncio.Future()
        self._outbox.post(WorkerMessage(self._call, method, arguments, number))
        return self._answers[number]

    def answer(self, number: int, value: object) -> None:
        if (answer := self._answers.pop(number, None)) and not answer.done():
            answer.set_result(value)


@dataclass(frozen=True)
class RemoteReplies:
    asker: Asker

    async def wait(self, key: str) -> Reply | None:
        reply: Reply | None = await self.asker.ask("wait", key)
        return reply

    async def claim(self, key: str) -> bool:
        return bool(await self.asker.ask("claim", key))

    async def release(self, key: str, reply: Reply | None) -> None:
        self.asker.tell("release", key, reply)

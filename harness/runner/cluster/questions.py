"""How a session on a worker asks its coordinator for money and for shared replies."""

import asyncio
import itertools
from dataclasses import dataclass
from typing import Any

from harness.campaign.records import Reply


@dataclass(frozen=True)
class WorkerQuestion:
    number: int
    method: str
    arguments: tuple[object, ...]


class Asker:
    """The worker's side. Several questions may be open at once, since one may wait on another's answer."""

    def __init__(self) -> None:
        self.questions: asyncio.Queue[WorkerQuestion] = asyncio.Queue()
        self._answers: dict[int, asyncio.Future[Any]] = {}
        self._numbers = itertools.count()

    def ask(self, method: str, *arguments: object) -> asyncio.Future[Any]:
        number = next(self._numbers)
        self._answers[number] = asyncio.Future()
        self.questions.put_nowait(WorkerQuestion(number, method, arguments))
        return self._answers[number]

    def answer(self, number: int, value: object) -> None:
        if not (answer := self._answers.pop(number)).done():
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
        """It waits for no answer, because the coordinator may be gone. Questions arrive in order."""
        self.asker.ask("release", key, reply)

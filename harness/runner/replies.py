"""Hands the stored replies to a run's sessions, and lets only one of them buy each."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from harness.campaign.records import Reply
from harness.store.store import Store


class ReplyDesk:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.buying: dict[str, tuple[str, asyncio.Event]] = {}
        """The session that is buying each reply, and the event that says it has finished."""

    @contextmanager
    def serving(self, session: str) -> Iterator["SessionReplies"]:
        """However the session ends, its pair is not left waiting for a reply."""
        try:
            yield SessionReplies(self, session)
        finally:
            for key in [key for key, (buyer, _) in self.buying.items() if buyer == session]:
                self.buying.pop(key)[1].set()


class SessionReplies:
    def __init__(self, desk: ReplyDesk, session: str) -> None:
        self._store, self._buying, self._session = desk.store, desk.buying, session

    async def wait(self, key: str) -> Reply | None:
        while key in self._buying:
            await self._buying[key][1].wait()
        return self._store.reply(key, self._session)

    async def claim(self, key: str) -> bool:
        if key in self._buying or self._store.reply(key, self._session):
            return False
        self._buying[key] = self._session, asyncio.Event()
        return True

    async def release(self, key: str, reply: Reply | None) -> None:
        try:
            if reply:
                self._store.add_reply(key, self._session, reply)
        finally:
            self._buying.pop(key)[1].set()

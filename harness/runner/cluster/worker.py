"""The worker's side. The functions at the end are what a coordinator calls, on the worker's event loop."""

import asyncio
from collections.abc import Coroutine, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.campaign.errors import ProbeError, Stopped
from harness.runner.cluster.allowance import Allowance
from harness.runner.cluster.parcel import MOST_AT_ONCE, Ready, Reply, code_digest, unpack
from harness.runner.disk import stopping_on_full_disk
from harness.runner.site import LocalSite, SiteSpec, open_local_site
from harness.sandbox.tasks import finish, in_thread

_POLL_SECONDS = 0.5
_SCHEDULER_SECONDS = 60


class _Post:
    """All that one coordinator has on this worker. It lasts only while that coordinator is connected."""

    site: LocalSite

    def __init__(self, coordinator: str, spec: SiteSpec, dask_worker: Any) -> None:
        self.stock: dict[str, object] = {}
        self.ready: asyncio.Future[Reply] = asyncio.Future()
        self.closing = False
        self._calls: dict[int, asyncio.Task[Reply]] = {}
        self._stopped: set[int] = set()
        self._holding = asyncio.create_task(_replying(self._hold(spec)))
        self._holding.add_done_callback(self._failed_to_open)
        self._watching = asyncio.create_task(self._watch(coordinator, dask_worker))

    async def _hold(self, spec: SiteSpec) -> None:
        notes: list[str] = []
        spec = replace(spec, hidden=(*spec.hidden, *_own_checkouts()))
        async with open_local_site(spec, notes.append) as self.site:
            try:
                self.ready.set_result(Reply(Ready(self.site.sandbox, self.site.toolchain, tuple(notes))))
                await asyncio.Future()
            finally:
                for call in self._calls.values():
                    call.cancel()
                await finish(asyncio.gather(*self._calls.values(), return_exceptions=True))

    def _failed_to_open(self, holding: asyncio.Task[Reply]) -> None:
        if not self.ready.done():
            self.ready.set_result(Reply() if holding.cancelled() else holding.result())

    async def _watch(self, coordinator: str, dask_worker: Any) -> None:
        """The scheduler is asked, since a coordinator that is only busy would miss a heartbeat."""
        with suppress(Exception):
            while not self._holding.done() and not dask_worker.status.name.startswith("clos"):
                async with asyncio.timeout(_SCHEDULER_SECONDS):
                    events = await dask_worker.scheduler.events(topic=coordinator)
                if not events or events[-1][1].get("action") == "remove-client":
                    break
                await asyncio.wait([self._holding], timeout=_POLL_SECONDS)
        await self.close()
        if _POSTS.get(coordinator) is self:
            del _POSTS[coordinator]

    async def close(self) -> None:
        if not self.closing:
            self.closing = True
            self._holding.cancel()
        await asyncio.wait([self._holding])

    async def call(self, number: int, work: Coroutine[Any, Any, object]) -> Reply:
        if number in self._stopped:
            work.close()
            return Reply()
        call = self._calls[number] = asyncio.create_task(_replying(work))
        await asyncio.wait([call])
        del self._calls[number]
        reply = Reply() if call.cancelled() else call.result()
        return replace(reply, window=self.site.window, room=self.site.throttled(MOST_AT_ONCE))

    def stop(self, number: int) -> None:
        """The call may not have arrived yet."""
        self._stopped.add(number)
        if number in self._calls:
            self._calls[number].cancel()


_POSTS: dict[str, _Post] = {}


def _own_checkouts() -> list[Path]:
    """A worker may be started in a checkout of the campaign, which holds the answers."""
    folders = (Path.cwd(), *Path.cwd().parents)[:-1]
    return [folder for folder in folders if (folder / ".headwater/probe.yml").exists()]


async def _replying(work: Coroutine[Any, Any, object]) -> Reply:
    """Errors go back as values, so that an error from Dask always means a lost worker."""
    try:
        with stopping_on_full_disk():
            return Reply(await work)
    except ProbeError as error:
        return Reply(error=error)
    except Exception as error:
        return Reply(error=Stopped(f"The harness failed: {error!r}."))


def _open_post(coordinator: str) -> _Post | None:
    post = _POSTS.get(coordinator)
    return post if post and post.ready.done() and not post.closing else None


async def version() -> Reply:
    return Reply(code_digest())


async def open_post(coordinator: str, spec: SiteSpec, dask_worker: Any) -> Reply:
    await close_post(coordinator)
    post = _POSTS[coordinator] = _Post(coordinator, spec, dask_worker)
    return await post.ready


async def close_post(coordinator: str) -> Reply:
    if post := _POSTS.get(coordinator):
        await post.close()
    return Reply()


async def take_stock(coordinator: str, goods: Mapping[str, bytes]) -> Reply:
    if not (post := _open_post(coordinator)):
        return Reply()

    def shelve() -> int:
        for name, data in goods.items():
            post.stock[name] = unpack(data, post.stock)
        return len(goods)

    return await _replying(in_thread(shelve))


async def attempt(coordinator: str, number: int, job: bytes, reservation_usd: float) -> Reply:
    if not (post := _open_post(coordinator)):
        return Reply()
    allowance = Allowance(reservation_usd)
    reply = await post.call(number, post.site.attempt(unpack(job, post.stock), allowance))
    return replace(reply, spent_usd=allowance.spent_usd)


async def grade(coordinator: str, number: int, rubric_and_submission: bytes) -> Reply:
    if not (post := _open_post(coordinator)):
        return Reply()
    return await post.call(number, post.site.grade(*unpack(rubric_and_submission, post.stock)))


async def stop(coordinator: str, number: int) -> Reply:
    if post := _POSTS.get(coordinator):
        post.stop(number)
    return Reply()

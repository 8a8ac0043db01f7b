"""The worker's side. The functions at the end are what a coordinator calls, on the worker's event loop.

A connection may break before the reply, so each of them can be repeated without doing its work twice.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.campaign.campaign import campaign_file
from harness.common.disk import stopping_on_full_disk
from harness.common.errors import ProbeError, Stopped
from harness.common.tasks import cancel_all, in_thread
from harness.common.value import code_digest
from harness.runner.cluster import retirement
from harness.runner.cluster.messages import END, Asker, Outbox, RemoteReplies
from harness.runner.cluster.tickets import RemoteBudget
from harness.runner.cluster.transfer import MOST_AT_ONCE, Lease, WorkerInfo, WorkerReply, unpack
from harness.runner.executor import ExecutorSpec
from harness.runner.local import LocalExecutor, open_local_executor

_POLL_SECONDS = 0.5
_QUIET_SECONDS = 30
_HURRY_SECONDS = 3


class _WorkerState:
    """All that one coordinator has on this worker. It lasts only while that coordinator is connected."""

    executor: LocalExecutor

    def __init__(self, lease: Lease, spec: ExecutorSpec, dask_worker: Any) -> None:
        self.lease = lease
        self.cache: dict[str, object] = {}
        self.ready: asyncio.Future[WorkerReply] = asyncio.Future()
        self.closing = False
        self.outbox = Outbox()
        self.askers: dict[int, Asker] = {}
        self._dask_worker = dask_worker
        self._calls: dict[int, asyncio.Task[WorkerReply]] = {}
        self._begun: set[int] = set()
        self._stopped: set[int] = set()
        self._holding = asyncio.create_task(_replying(self._hold(spec)))
        self._holding.add_done_callback(self._failed_to_open)
        self._watching = asyncio.create_task(self._watch())
        retirement.BEFORE_LEAVING.add(self._leave)

    async def _hold(self, spec: ExecutorSpec) -> None:
        notes: list[str] = []
        spec = replace(spec, hidden=(*spec.hidden, *_own_checkouts()))
        async with open_local_executor(spec, notes.append) as self.executor:
            try:
                own = self.executor
                info = WorkerInfo(own.sandbox, own.build, own.tools, own.upstream, tuple(notes))
                self.ready.set_result(WorkerReply(info))
                await asyncio.Future()
            finally:
                await cancel_all(self._calls.values())

    def _failed_to_open(self, holding: asyncio.Task[WorkerReply]) -> None:
        if not self.ready.done():
            self.ready.set_result(WorkerReply() if holding.cancelled() else holding.result())

    async def _watch(self) -> None:
        """Waits for the coordinator to go. It asks the scheduler, since a busy one would miss a heartbeat."""
        coordinator = self.lease.coordinator
        with suppress(Exception):
            while not self._holding.done():
                async with asyncio.timeout(retirement.SCHEDULER_SECONDS):
                    events = await self._dask_worker.scheduler.events(topic=coordinator)
                if not events or events[-1][1].get("action") == "remove-client":
                    break
                await asyncio.wait([self._holding], timeout=_POLL_SECONDS)
        await self.close()
        retirement.BEFORE_LEAVING.discard(self._leave)
        if _STATES.get(coordinator) is self:
            del _STATES[coordinator]

    async def _leave(self, has_time: bool) -> None:
        """Closes once the coordinator has the end of every call. Without time, it stops the calls first."""
        for number in () if has_time else self._calls:
            self.stop(number)
        with suppress(TimeoutError):
            async with asyncio.timeout(None if has_time else _HURRY_SECONDS):
                while (self._calls or not self.outbox.is_empty) and not self._holding.done():
                    await asyncio.sleep(0.05)
        await self.close()

    async def close(self) -> None:
        if not self.closing:
            self.closing = True
            self._holding.cancel()
            self.outbox.wake()
        await asyncio.wait([self._holding])

    def begin(self, number: int, work: Callable[[Asker], Awaitable[object]]) -> WorkerReply:
        """Starts a call at most once. The reply is empty if it has not started and never will."""
        if number not in self._begun:
            if number in self._stopped or not retirement.takes_work(self._dask_worker.status.name):
                self._stopped.add(number)
                return WorkerReply()
            self._begun.add(number)
            asker = self.askers[number] = Asker(self.outbox, number)
            self._calls[number] = asyncio.create_task(_replying(work(asker)))
            self._calls[number].add_done_callback(lambda _: self._end(number))
        return WorkerReply(True)

    def _end(self, number: int) -> None:
        call = self._calls.pop(number)
        reply = WorkerReply() if call.cancelled() else call.result()
        room = self.executor.throttled(MOST_AT_ONCE)
        self.askers.pop(number).tell(END, replace(reply, window=self.executor.window, room=room))

    def stop(self, number: int) -> None:
        """Cancels a call, which may not have arrived yet."""
        if number in self._calls and number not in self._stopped:
            self._calls[number].cancel()
        self._stopped.add(number)


_STATES: dict[str, _WorkerState] = {}


def _own_checkouts() -> list[Path]:
    """Returns any checkout of the campaign that the worker was started in, since it holds the answers."""
    folders = (Path.cwd(), *Path.cwd().parents)[:-1]
    return [folder for folder in folders if campaign_file(folder)]


async def _replying(work: Awaitable[object]) -> WorkerReply:
    """Returns a call's result or error as a value, so that an error from Dask always means a lost worker."""
    try:
        with stopping_on_full_disk():
            return WorkerReply(await work)
    except ProbeError as error:
        return WorkerReply(error=error)
    except Exception as error:
        return WorkerReply(error=Stopped(f"The harness failed: {error!r}."))


def _state(lease: Lease) -> _WorkerState | None:
    state = _STATES.get(lease.coordinator)
    return state if state and state.lease == lease else None


def _ready_state(lease: Lease) -> _WorkerState | None:
    state = _state(lease)
    return state if state and state.ready.done() and not state.closing else None


async def version() -> WorkerReply:
    return WorkerReply(code_digest())


async def open_state(lease: Lease, spec: ExecutorSpec, dask_worker: Any) -> WorkerReply:
    if (earlier := _STATES.get(lease.coordinator)) and earlier.lease != lease:
        await earlier.close()
    if not retirement.takes_work(dask_worker.status.name):
        return WorkerReply()
    if not (state := _state(lease)):
        state = _STATES[lease.coordinator] = _WorkerState(lease, spec, dask_worker)
        await retirement.hold_worker(dask_worker)
    return await state.ready


async def close_state(lease: Lease) -> WorkerReply:
    if state := _state(lease):
        await state.close()
    return WorkerReply()


async def cache_blobs(lease: Lease, blobs: Mapping[str, bytes]) -> WorkerReply:
    if not (state := _ready_state(lease)):
        return WorkerReply()

    def unpack_all() -> int:
        for name, data in blobs.items():
            state.cache[name] = unpack(data, state.cache)
        return len(blobs)

    return await _replying(in_thread(unpack_all))


async def run_session(lease: Lease, number: int, job: bytes) -> WorkerReply:
    if not (state := _ready_state(lease)):
        return WorkerReply()

    async def work(asker: Asker) -> object:
        budget = RemoteBudget(asker)
        try:
            return await state.executor.run_session(unpack(job, state.cache), budget, RemoteReplies(asker))
        finally:
            budget.close()

    return state.begin(number, work)


async def grade(lease: Lease, number: int, rubric_and_submission: bytes) -> WorkerReply:
    if not (state := _ready_state(lease)):
        return WorkerReply()

    async def work(_: Asker) -> object:
        return await state.executor.grade(*unpack(rubric_and_submission, state.cache))

    return state.begin(number, work)


async def collect(lease: Lease, received: int) -> WorkerReply:
    """Returns the messages after the first `received`. A quiet worker returns none, to show that it lives."""
    if not (state := _ready_state(lease)):
        return WorkerReply()
    messages = await state.outbox.after(received, _QUIET_SECONDS)
    return WorkerReply() if state.closing and not messages else WorkerReply(messages)


async def answer(lease: Lease, number: int, question: int, value: object) -> WorkerReply:
    if (state := _state(lease)) and (asker := state.askers.get(number)):
        asker.answer(question, value)
    return WorkerReply()


async def stop(lease: Lease, number: int) -> WorkerReply:
    if state := _state(lease):
        state.stop(number)
    return WorkerReply()

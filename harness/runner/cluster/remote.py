"""The worker's side. The functions at the end are what a coordinator calls, on the worker's event loop."""

import asyncio
from collections.abc import Coroutine, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.common.disk import stopping_on_full_disk
from harness.common.errors import ProbeError, Stopped
from harness.common.tasks import cancel_all, in_thread
from harness.common.value import code_digest
from harness.runner.cluster.prepaid import PrepaidBudget
from harness.runner.cluster.questions import Asker, RemoteReplies
from harness.runner.cluster.transfer import MOST_AT_ONCE, WorkerInfo, WorkerReply, unpack
from harness.runner.executor import ExecutorSpec
from harness.runner.local import LocalExecutor, open_local_executor

_POLL_SECONDS = 0.5
_SCHEDULER_SECONDS = 60


class _WorkerState:
    """All that one coordinator has on this worker. It lasts only while that coordinator is connected."""

    executor: LocalExecutor

    def __init__(self, coordinator: str, spec: ExecutorSpec, dask_worker: Any) -> None:
        self.cache: dict[str, object] = {}
        self.ready: asyncio.Future[WorkerReply] = asyncio.Future()
        self.closing = False
        self._calls: dict[int, asyncio.Task[WorkerReply]] = {}
        self.budgets: dict[int, PrepaidBudget] = {}
        self.askers: dict[int, Asker] = {}
        self._stopped: set[int] = set()
        self._holding = asyncio.create_task(_replying(self._hold(spec)))
        self._holding.add_done_callback(self._failed_to_open)
        self._watching = asyncio.create_task(self._watch(coordinator, dask_worker))

    async def _hold(self, spec: ExecutorSpec) -> None:
        notes: list[str] = []
        spec = replace(spec, hidden=(*spec.hidden, *_own_checkouts()))
        async with open_local_executor(spec, notes.append) as self.executor:
            try:
                self.ready.set_result(
                    WorkerReply(
                        WorkerInfo(
                            self.executor.sandbox, self.executor.build, self.executor.upstream, tuple(notes)
                        )
                    )
                )
                await asyncio.Future()
            finally:
                await cancel_all(self._calls.values())

    def _failed_to_open(self, holding: asyncio.Task[WorkerReply]) -> None:
        if not self.ready.done():
            self.ready.set_result(WorkerReply() if holding.cancelled() else holding.result())

    async def _watch(self, coordinator: str, dask_worker: Any) -> None:
        """Waits for the coordinator to go. It asks the scheduler, since a busy one would miss a heartbeat."""
        with suppress(Exception):
            while not self._holding.done() and not dask_worker.status.name.startswith("clos"):
                async with asyncio.timeout(_SCHEDULER_SECONDS):
                    events = await dask_worker.scheduler.events(topic=coordinator)
                if not events or events[-1][1].get("action") == "remove-client":
                    break
                await asyncio.wait([self._holding], timeout=_POLL_SECONDS)
        await self.close()
        if _STATES.get(coordinator) is self:
            del _STATES[coordinator]

    async def close(self) -> None:
        if not self.closing:
            self.closing = True
            self._holding.cancel()
        await asyncio.wait([self._holding])

    async def call(self, number: int, work: Coroutine[Any, Any, object]) -> WorkerReply:
        if number in self._stopped:
            work.close()
            return WorkerReply()
        self._calls[number] = asyncio.create_task(_replying(work))
        return await self.follow(number)

    async def follow(self, number: int) -> WorkerReply:
        """Waits until the call has a question, or has ended and has none left."""
        call, asker = self._calls[number], self.askers.get(number)
        if asker and asker.questions.empty():
            asking = asyncio.create_task(asker.questions.get())
            await asyncio.wait([call, asking], return_when=asyncio.FIRST_COMPLETED)
            if not asking.cancel():
                return WorkerReply(asking.result())
        if asker and not asker.questions.empty():
            return WorkerReply(asker.questions.get_nowait())
        await asyncio.wait([call])
        del self._calls[number]
        self.askers.pop(number, None)
        budget = self.budgets.pop(number, None)
        reply = WorkerReply() if call.cancelled() else call.result()
        reply = replace(reply, spending=budget.spending) if budget else reply
        return replace(reply, window=self.executor.window, room=self.executor.throttled(MOST_AT_ONCE))

    def stop(self, number: int) -> None:
        """Cancels a call, which may not have arrived yet."""
        self._stopped.add(number)
        if number in self._calls:
            self._calls[number].cancel()


_STATES: dict[str, _WorkerState] = {}


def _own_checkouts() -> list[Path]:
    """Returns any checkout of the campaign that the worker was started in, since it holds the answers."""
    folders = (Path.cwd(), *Path.cwd().parents)[:-1]
    return [folder for folder in folders if (folder / ".headwater/probe.yml").exists()]


async def _replying(work: Coroutine[Any, Any, object]) -> WorkerReply:
    """Returns a call's result or error as a value, so that an error from Dask always means a lost worker."""
    try:
        with stopping_on_full_disk():
            return WorkerReply(await work)
    except ProbeError as error:
        return WorkerReply(error=error)
    except Exception as error:
        return WorkerReply(error=Stopped(f"The harness failed: {error!r}."))


def _ready_state(coordinator: str) -> _WorkerState | None:
    state = _STATES.get(coordinator)
    return state if state and state.ready.done() and not state.closing else None


async def version() -> WorkerReply:
    return WorkerReply(code_digest())


async def open_state(coordinator: str, spec: ExecutorSpec, dask_worker: Any) -> WorkerReply:
    await close_state(coordinator)
    state = _STATES[coordinator] = _WorkerState(coordinator, spec, dask_worker)
    return await state.ready


async def close_state(coordinator: str) -> WorkerReply:
    if state := _STATES.get(coordinator):
        await state.close()
    return WorkerReply()


async def cache_blobs(coordinator: str, blobs: Mapping[str, bytes]) -> WorkerReply:
    if not (state := _ready_state(coordinator)):
        return WorkerReply()

    def unpack_all() -> int:
        for name, data in blobs.items():
            state.cache[name] = unpack(data, state.cache)
        return len(blobs)

    return await _replying(in_thread(unpack_all))


async def run_session(coordinator: str, number: int, job: bytes) -> WorkerReply:
    if not (state := _ready_state(coordinator)):
        return WorkerReply()
    asker = state.askers[number] = Asker()
    budget = state.budgets[number] = PrepaidBudget(asker)
    work = state.executor.run_session(unpack(job, state.cache), budget, RemoteReplies(asker))
    return await state.call(number, work)


async def follow(coordinator: str, number: int) -> WorkerReply:
    """A worker that has lost the session raises, since its cost is unknown."""
    return await _STATES[coordinator].follow(number)


async def answer(coordinator: str, number: int, question: int, value: object) -> WorkerReply:
    if asker := _STATES[coordinator].askers.get(number):
        asker.answer(question, value)
    return WorkerReply()


async def grade(coordinator: str, number: int, rubric_and_submission: bytes) -> WorkerReply:
    if not (state := _ready_state(coordinator)):
        return WorkerReply()
    return await state.call(number, state.executor.grade(*unpack(rubric_and_submission, state.cache)))


async def stop(coordinator: str, number: int) -> WorkerReply:
    if state := _STATES.get(coordinator):
        state.stop(number)
    return WorkerReply()

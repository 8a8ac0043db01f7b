"""One worker, as the coordinator holds it."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager, suppress
from types import MappingProxyType
from typing import Any

from harness.common.errors import ProbeError, Refused, Stopped
from harness.common.runlog import log
from harness.common.tasks import cancel_all, finish, in_thread
from harness.common.value import code_digest
from harness.gateway.windows import Window
from harness.runner.cluster import remote
from harness.runner.cluster.questions import WorkerQuestion
from harness.runner.cluster.transfer import MOST_AT_ONCE, WorkerInfo, WorkerReply, pack
from harness.runner.executor import ExecutorSpec, MissingCommand

STOP_SECONDS = 20
_INSTALL = "Install the same headwater-probe on every machine, and start the workers again."
_NUMBERS = itertools.count()

FIRST_WORKER_SECONDS = 5.0
NEXT_WORKER_SECONDS = 60.0
_SCHEDULER_SECONDS = 60
_POLL_SECONDS = 0.25
_RESUME = "The same command continues from here."


Remote = Callable[..., Coroutine[Any, Any, WorkerReply]]
Answers = Mapping[str, Callable[..., Awaitable[object]]]
"""What answers each kind of question that a call may ask."""


class WorkerLost(Exception):
    """No reply came, so nothing is known of what the call did."""


class Worker:
    def __init__(self, client: Any, address: str, threads: int) -> None:
        self.address = address
        self.threads = max(1, threads)
        self.busy = 0
        self.room = MOST_AT_ONCE
        self.window: Window | None = None
        self.usable = True
        """Whether no call to it has failed. After one it gets no new work, but its work may come back."""
        self._gone = asyncio.Event()
        self._client = client
        self._sent: set[str] = set()
        self._sending = asyncio.Lock()

    async def open(self, spec: ExecutorSpec) -> WorkerInfo:
        """Raises Lost, or a ProbeError that names the worker."""
        try:
            theirs = (await self._call(remote.version)).value
        except WorkerLost as error:
            if isinstance(error.__cause__, OSError | None):
                raise
            raise Refused(
                f"The worker {self.address} cannot load the harness ({error}). {_INSTALL}"
            ) from None
        if theirs != code_digest():
            raise Refused(
                f"The worker {self.address} runs another version of the harness: its code is {theirs}, "
                f"and this machine's is {code_digest()}. {_INSTALL}"
            )
        ready: WorkerInfo = self.value_of(await self._call(remote.open_state, self._client.id, spec))
        return ready

    async def close(self) -> None:
        with suppress(WorkerLost, TimeoutError):
            async with asyncio.timeout(STOP_SECONDS):
                await self._call(remote.close_state, self._client.id)

    def give_up(self) -> None:
        """Ends each call that waits for it."""
        self.usable = False
        self._gone.set()

    async def send(self, value: object) -> bytes:
        """Sends the trees that the worker lacks, and returns the rest of the value, packed."""
        async with self._sending:
            data, blobs = await in_thread(pack, value, self._sent)
            if blobs:
                self.value_of(await self._call(remote.cache_blobs, self._client.id, blobs))
                self._sent.update(blobs)
        return data

    def start(self, work: Remote, packed: bytes, answers: Answers = MappingProxyType({})) -> "RemoteCall":
        number, own = next(_NUMBERS), self._client.id

        async def answer(question: WorkerQuestion) -> None:
            value = await answers[question.method](*question.arguments)
            await self._call(remote.answer, own, number, question.number, value)

        async def run() -> WorkerReply:
            following = asyncio.create_task(self._call(work, own, number, packed))
            tasks: set[asyncio.Task[Any]] = {following}
            try:
                while True:
                    done, tasks = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                    await asyncio.gather(*done)
                    if following in done:
                        if not isinstance(question := following.result().value, WorkerQuestion):
                            return following.result()
                        following = asyncio.create_task(self._call(remote.follow, own, number))
                        tasks |= {asyncio.create_task(answer(question)), following}
            finally:
                await cancel_all(tasks)

        return RemoteCall(self, number, asyncio.create_task(run()))

    async def stop(self, number: int) -> None:
        await self._call(remote.stop, self._client.id, number)

    def value_of(self, reply: WorkerReply) -> Any:
        self.window, self.room = reply.window or self.window, reply.room or self.room
        if reply.error:
            kinds: tuple[type[ProbeError], ...] = (MissingCommand, Refused)
            kind = next((kind for kind in kinds if isinstance(reply.error, kind)), Stopped)
            raise kind(f"On the worker {self.address}: {reply.error}")
        if reply.value is None:
            self.usable = False
            raise WorkerLost("it has left the run")
        return reply.value

    async def _call(self, function: Remote, *arguments: object) -> WorkerReply:
        call = asyncio.ensure_future(self._client.run(function, *arguments, workers=[self.address]))
        lost = asyncio.ensure_future(self._gone.wait())
        try:
            await asyncio.wait([call, lost], return_when=asyncio.FIRST_COMPLETED)
            if not call.done():
                raise WorkerLost("it has left the cluster")
            if error := call.exception():
                self.usable = False
                raise WorkerLost(
                    "its connection broke" if isinstance(error, OSError) else repr(error)
                ) from error
            reply: WorkerReply = call.result()[self.address]
            return reply
        finally:
            call.cancel()
            lost.cancel()


class RemoteCall:
    """A call on a worker. Cancelling `result` stops it there, and `reply` then still says what it spent."""

    def __init__(self, worker: Worker, number: int, task: asyncio.Task[WorkerReply]) -> None:
        self._worker = worker
        self._number = number
        self._task = task

    @property
    def reply(self) -> WorkerReply | None:
        task = self._task
        return task.result() if task.done() and not task.cancelled() and not task.exception() else None

    async def result(self) -> Any:
        try:
            await asyncio.wait([self._task])
        except asyncio.CancelledError:
            await finish(self._stop())
            raise
        return self._worker.value_of(self._task.result())

    async def _stop(self) -> None:
        try:
            with suppress(WorkerLost, TimeoutError):
                async with asyncio.timeout(STOP_SECONDS):
                    await self._worker.stop(self._number)
                    await self._task
        finally:
            self._task.cancel()


class WorkerPool:
    info: WorkerInfo

    def __init__(self, client: Any, address: str, spec: ExecutorSpec, say: Callable[[str], None]) -> None:
        self._client = client
        self._address = address
        self._spec = spec
        self._say = say
        self._known: dict[str, Worker] = {}
        self.admitted: list[Worker] = []
        self._turned_away: set[str] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._cut_off = False
        self._started = False

    @property
    def workers(self) -> list[Worker]:
        return [worker for worker in self.admitted if worker.usable]

    async def open(self) -> None:
        self._spawn(self._watch())
        if not await self._until(lambda: bool(self._known), FIRST_WORKER_SECONDS):
            raise Refused(
                f"The cluster at {self._address} has no worker. Start one with `dask worker {self._address}`."
            )
        first = list(self._known.values())
        self._say(f"Workers: {len(first)}. One that has not built this toolchain before builds it now.")
        opening = [asyncio.create_task(self._opened(worker)) for worker in first]
        try:
            found = zip(first, await asyncio.gather(*opening), strict=True)
        finally:
            for task in opening:
                task.cancel()
        ready = {worker: facts for worker, facts in found if facts}
        if not ready:
            raise Refused(f"No worker of {self._address} answered. Check that the scheduler can reach them.")
        self.info = next(iter(ready.values()))
        for worker, facts in ready.items():
            self._admit(worker, facts)
        for note in dict.fromkeys(note for facts in ready.values() for note in facts.notes):
            self._say(f"On a worker: {note}")
        self._started = True
        for worker in self._known.values():
            if worker not in first:
                self._spawn(self._join(worker))

    async def close(self) -> None:
        self._started = False
        await asyncio.gather(*(worker.close() for worker in self._known.values()))
        await cancel_all(self._tasks)

    async def wait_for_worker(self) -> None:
        if not self.workers:
            log("waiting for a worker to join the cluster")
        if await self._until(lambda: bool(self.workers), NEXT_WORKER_SECONDS):
            return
        if self._cut_off:
            raise Stopped(f"The scheduler at {self._address} no longer answers. Start it again. {_RESUME}")
        raise Stopped(f"The cluster at {self._address} has no worker left. Start one. {_RESUME}")

    @contextmanager
    def least_busy(self) -> Iterator[Worker]:
        worker = min(self.workers, key=lambda m: (m.busy >= m.room, m.busy / m.threads))
        # To the back, so that idle workers take turns.
        self.admitted.remove(worker)
        self.admitted.append(worker)
        worker.busy += 1
        try:
            yield worker
        finally:
            worker.busy -= 1

    async def _until(self, holds: Callable[[], bool], seconds: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not holds() and not self._cut_off:
                    await asyncio.sleep(0.02)
        return holds()

    async def _opened(self, worker: Worker) -> WorkerInfo | None:
        try:
            return await worker.open(self._spec)
        except WorkerLost as error:
            self._turned_away.add(worker.address)
            self._say(f"The worker {worker.address} is left out: {error}")
            return None

    def _admit(self, worker: Worker, ready: WorkerInfo) -> None:
        ours, theirs = (f"{facts.sandbox} {facts.build[:19]}" for facts in (self.info, ready))
        if (ready.sandbox, ready.build) != (self.info.sandbox, self.info.build):
            raise Refused(
                f"The worker {worker.address} has another toolchain ({theirs}) than the first ({ours}), so "
                "their sessions cannot be pooled. Give all the same kind of sandbox, processor, Python or "
                "image, and mounts, and pin the versions in `sandbox.packages`."
            )
        if self._spec.live and ready.upstream != self.info.upstream:
            raise Refused(
                f"The worker {worker.address} calls {ready.upstream} and the first calls "
                f"{self.info.upstream}, so their sessions cannot be pooled. "
                "Give all workers the same ANTHROPIC_BASE_URL."
            )
        self.admitted.append(worker)

    async def _join(self, worker: Worker) -> None:
        try:
            if ready := await self._opened(worker):
                self._admit(worker, ready)
        except ProbeError as error:
            self._turned_away.add(worker.address)
            self._say(f"{error} The run continues without that worker.")
            await worker.close()

    async def _watch(self) -> None:
        with suppress(Exception):
            while self._client.status == "running":
                async with asyncio.timeout(_SCHEDULER_SECONDS):
                    present = await self._client.nthreads()
                self._update(present)
                await asyncio.sleep(_POLL_SECONDS)
        self._cut_off = True
        for worker in self._known.values():
            worker.give_up()

    def _update(self, present: dict[str, int]) -> None:
        for address, worker in list(self._known.items()):
            # One that failed a call and is still there starts afresh, once its other calls are back.
            if address not in present or not (worker.usable or worker.busy):
                worker.give_up()
                del self._known[address]
        self._turned_away &= present.keys()
        for address in sorted(present.keys() - self._known.keys() - self._turned_away):
            worker = self._known[address] = Worker(self._client, address, present[address])
            if self._started:
                self._spawn(self._join(worker))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

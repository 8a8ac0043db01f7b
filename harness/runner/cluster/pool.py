"""The workers of a run: which are admitted, which gets the next call, and which have come or gone."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from harness.common.errors import ProbeError, Refused, Stopped
from harness.common.runlog import log
from harness.common.tasks import cancel_all, together
from harness.common.text import some
from harness.runner.cluster.placeholder import submit_placeholder
from harness.runner.cluster.retirement import SCHEDULER_SECONDS, takes_work, was_retired
from harness.runner.cluster.transfer import MOST_AT_ONCE, WorkerInfo
from harness.runner.cluster.worker import Worker, WorkerLost
from harness.runner.executor import ExecutorSpec
from harness.sandbox.tools import differences

WORKER_SECONDS = 60.0
"""How long a run waits with no worker at all."""
_POLL_SECONDS = 0.5
_LOOK_SECONDS = 0.02
_RESUME = "The same command continues from here."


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
        self._looked = False
        self._cut_off = False
        self._started = False

    @property
    def workers(self) -> list[Worker]:
        return [worker for worker in self.admitted if worker.usable]

    async def open(self) -> None:
        self._spawn(self._watch())
        ready = await self._open_first()
        if not ready:
            # All that were there may have just retired, and others may be on their way.
            ready = await self._open_first()
        if not ready:
            raise self._unreachable()
        self.info = next(iter(ready.values()))
        for worker, facts in ready.items():
            self._admit(worker, facts)
        for note in dict.fromkeys(note for facts in ready.values() for note in facts.notes):
            self._say(f"On a worker: {note}")
        self._started = True
        for worker in self._candidates():
            if worker not in ready:
                self._spawn(self._join(worker))

    async def _open_first(self) -> dict[Worker, WorkerInfo]:
        await self._until(lambda: self._looked)
        start = f"Start one with `dask worker {self._address}`."
        if not self._candidates():
            self._say(f"Waiting up to {WORKER_SECONDS:g} seconds for a worker. {start}")
        if not await self._until(lambda: bool(self._candidates())):
            if self._turned_away:
                raise self._unreachable()
            raise Refused(f"The cluster at {self._address} has no worker. {start}")
        first = self._candidates()
        self._say(f"Workers: {len(first)}. One that has not built this toolchain before builds it now.")
        found = zip(first, await together(map(self._opened, first)), strict=True)
        return {worker: facts for worker, facts in found if facts}

    def _candidates(self) -> list[Worker]:
        return [worker for worker in self._known.values() if worker.usable]

    def _unreachable(self) -> Refused:
        return Refused(f"No worker of {self._address} answered. Check that the scheduler can reach them.")

    async def close(self) -> None:
        self._started = False
        await asyncio.gather(*(worker.close() for worker in self._known.values()))
        await cancel_all(self._tasks)

    async def wait_for_worker(self) -> None:
        if not self.workers:
            log("waiting for a worker to join the cluster")
        if await self._until(lambda: bool(self.workers)):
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

    async def _until(self, holds: Callable[[], bool]) -> bool:
        """Waits for it to hold. The clock stops while a worker gets ready, or finishes before a restart."""
        left = WORKER_SECONDS
        while not holds() and not self._cut_off and left > 0:
            await asyncio.sleep(_LOOK_SECONDS)
            if not any(worker.usable or worker.is_working for worker in self._known.values()):
                left -= _LOOK_SECONDS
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
        if differing := differences(ready.tools, self.info.tools):
            raise Refused(
                f"The worker {worker.address} and the first have other tools ({some(differing)}), so their "
                "sessions cannot be pooled. Install the same releases on both, or set `sandbox.image`."
            )
        if self._spec.live and ready.upstream != self.info.upstream:
            raise Refused(
                f"The worker {worker.address} calls {ready.upstream} and the first calls "
                f"{self.info.upstream}, so their sessions cannot be pooled. "
                "Give all workers the same ANTHROPIC_BASE_URL."
            )
        self.admitted.append(worker)
        self._spawn(worker.listen())
        self._spawn(worker.hold_nanny())

    async def _join(self, worker: Worker) -> None:
        try:
            if ready := await self._opened(worker):
                self._admit(worker, ready)
        except ProbeError as error:
            self._turned_away.add(worker.address)
            self._say(f"{error} The run continues without that worker.")
            await worker.close()

    async def _watch(self) -> None:
        """Follows the scheduler's list of workers, and keeps one task there for as long as the run lasts.

        That task covers the times when no session runs, and makes an autoscaler start or keep one worker.
        """
        run = None
        with suppress(Exception):
            while self._client.status == "running":
                if run is None or run.done():
                    run = submit_placeholder(self._client, "run")
                async with asyncio.timeout(SCHEDULER_SECONDS):
                    present = (await self._client.scheduler.identity(n_workers=-1))["workers"]
                await self._drop_leavers(present)
                self._add_newcomers(present)
                self._looked = True
                await asyncio.sleep(_POLL_SECONDS)
        self._cut_off = True
        for worker in self._known.values():
            worker.give_up("the scheduler no longer answers")

    async def _drop_leavers(self, present: Mapping[str, Any]) -> None:
        for address, worker in list(self._known.items()):
            if address not in present or not takes_work(present[address]["status"]):
                worker.usable = False
                worker.retired = worker.retired or await self._noticed_retirement(worker)
            if address not in present and not worker.retired:
                worker.give_up("it has left the cluster")
            # One that is still there, or comes back, starts afresh once its calls are back.
            if not (worker.usable or worker.busy):
                self._spawn(worker.close())
                del self._known[address]

    async def _noticed_retirement(self, worker: Worker) -> bool:
        if (retired := await was_retired(self._client.scheduler, worker.address)) and worker.busy:
            self._say(f"The worker {worker.address} is retiring, and first finishes what it has started.")
        return retired

    def _add_newcomers(self, present: Mapping[str, Any]) -> None:
        available = {address for address, facts in present.items() if takes_work(facts["status"])}
        self._turned_away &= available
        new = sorted(available - self._known.keys() - self._turned_away)
        for address in new[: MOST_AT_ONCE - len(self._known)]:
            worker = self._known[address] = Worker(self._client, address, present[address]["nthreads"])
            if self._started:
                self._spawn(self._join(worker))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

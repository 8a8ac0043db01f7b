"""A cluster as an executor. The plan, the ledger and the store stay here."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from typing import Any

from harness.campaign.records import Attempt, Grade, graded
from harness.common.errors import Refused
from harness.common.runlog import log
from harness.common.tasks import finish
from harness.gateway.account import Budget
from harness.gateway.sharing import Replies
from harness.gateway.windows import Window, binding
from harness.grading.rubric import ConventionRubric, Rubric, Submission
from harness.runner.cluster import remote
from harness.runner.cluster.pool import WorkerPool
from harness.runner.cluster.tickets import IssuedTickets
from harness.runner.cluster.transfer import MOST_AT_ONCE
from harness.runner.cluster.worker import Handlers, NotStarted, Remote, WorkerLost
from harness.runner.executor import Executor, ExecutorSpec, Job, SessionOutput
from harness.runner.local import open_local_executor
from harness.sandbox.protocol import Backend

CONNECT_SECONDS = 10.0
# Work that is free to repeat moves to another worker, but it may be what ends them.
_TRIES = 3


class ClusterExecutor:
    def __init__(
        self, pool: WorkerPool, open_local: Callable[[], Awaitable[Executor]], say: Callable[[str], None]
    ) -> None:
        self.sandbox = pool.info.sandbox
        self.build = pool.info.build
        self.tools = pool.info.tools
        self.upstream = pool.info.upstream
        self._open_local = open_local
        self._local: Executor | None = None
        self._opening = asyncio.Lock()
        self._pool = pool
        self._say = say

    @property
    def window(self) -> Window | None:
        """Workers may have keys of their own, so the window that asks for the longest wait decides."""
        return binding((worker.window for worker in self._pool.admitted if worker.window), time.time())

    def throttled(self, parallel: int) -> int:
        # With no worker, one session waits for the next, or stops the run.
        return min(parallel, MOST_AT_ONCE, sum(worker.room for worker in self._pool.workers) or 1)

    async def run_session(
        self, job: Job, budget: Budget | None, replies: Replies | None = None
    ) -> SessionOutput:
        tickets = IssuedTickets(budget)
        handlers: Handlers = {"reserve": tickets.reserve, "settle": tickets.settle, "close": tickets.close}
        if replies:
            handlers = {**handlers, "wait": replies.wait, "claim": replies.claim, "release": replies.release}
        try:
            try:
                done: SessionOutput = await self._perform("session", remote.run_session, job, handlers)
                return done
            finally:
                await tickets.refund_unused()
        except WorkerLost as error:
            usd = tickets.spent_usd
            charge = f" It is charged ${usd:.2f}, with any open request at its worst case." if usd else ""
            self._say(f"A session has no result, because {error}.{charge}")
            ending = graded("sandbox-death", str(error))
            return SessionOutput(
                Attempt(ending=ending, started=time.time(), cost_usd=usd, model=job.agent.model)
            )

    async def _perform(self, name: str, work: Remote, value: object, handlers: Handlers) -> Any:
        """Runs a call on the first worker that takes it. All that are here now may be retiring together."""
        for _ in range(len(self._pool.workers) + _TRIES):
            await self._pool.wait_for_worker()
            with self._pool.least_busy() as worker:
                log(f"running on the worker {worker.address}")
                try:
                    return await worker.perform(name, work, value, handlers)
                except NotStarted:
                    continue
                except WorkerLost as error:
                    raise WorkerLost(f"the worker {worker.address} was lost: {error}") from None
        raise WorkerLost("no worker could take it")

    async def local_backend(self) -> Backend:
        async with self._opening:
            self._local = self._local or await self._open_local()
        return await self._local.local_backend()

    async def grade(self, rubric: Rubric | ConventionRubric, submission: Submission) -> Grade:
        for _ in range(_TRIES):
            with suppress(WorkerLost):
                grade: Grade = await self._perform("grading", remote.grade, (rubric, submission), {})
                return grade
        return graded("sandbox-death", f"while grading: {_TRIES} workers were lost")


@asynccontextmanager
async def open_cluster_executor(
    address: str, spec: ExecutorSpec, say: Callable[[str], None]
) -> AsyncIterator[Executor]:
    async with _connected(address) as client, AsyncExitStack() as stack:
        local = open_local_executor(replace(spec, live=False, requires=()), say)
        pool = WorkerPool(client, address, spec, say)
        try:
            await pool.open()
            yield ClusterExecutor(pool, lambda: stack.enter_async_context(local), say)
        finally:
            await finish(pool.close())


@asynccontextmanager
async def _connected(address: str) -> AsyncIterator[Any]:
    try:
        import distributed
    except ImportError:
        raise Refused(
            "--cluster needs Dask. Install it with `pip install 'headwater-probe[cluster]'`."
        ) from None
    if not address.strip():
        raise Refused("--cluster needs the scheduler's address, such as tcp://10.0.0.1:8786.")
    # Dask logs a traceback for each broken connection, and we say what it means for the run.
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    connect: Any = distributed.Client
    client = None
    try:
        try:
            client = connect(address, asynchronous=True, set_as_default=False, timeout=CONNECT_SECONDS)
            await client
        except Exception as error:
            raise Refused(
                f"No Dask scheduler answers at {address}: {error}\n"
                "Start one with `dask scheduler`, and give its address, such as tcp://10.0.0.1:8786."
            ) from None
        yield client
    finally:
        if client is not None:
            with suppress(OSError):
                await finish(asyncio.wait_for(client.close(), CONNECT_SECONDS))

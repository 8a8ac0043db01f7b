"""One worker, as the coordinator holds it."""

import asyncio
import itertools
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from harness.campaign.errors import ProbeError, Refused, Stopped
from harness.gateway.upstream import Window
from harness.runner.cluster import remote
from harness.runner.cluster.parcel import MOST_AT_ONCE, WorkerInfo, WorkerReply, code_digest, pack
from harness.runner.site import ExecutorSpec, MissingCommand
from harness.sandbox.tasks import finish, in_thread

STOP_SECONDS = 20
_INSTALL = "Install the same headwater-probe on every machine, and start the workers again."
_NUMBERS = itertools.count()

Remote = Callable[..., Coroutine[Any, Any, WorkerReply]]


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
        """False after a failed call. It gets no new work, and what it has may still come back."""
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

    def start(self, work: Remote, *arguments: object) -> "RemoteCall":
        number = next(_NUMBERS)
        return RemoteCall(
            self, number, asyncio.create_task(self._call(work, self._client.id, number, *arguments))
        )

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
    """Work on a worker. To cancel `result` stops it there, and `reply` then still says what it spent."""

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

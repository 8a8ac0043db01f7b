"""One worker and the calls on it, as the coordinator holds them."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from typing import Any

from harness.common.errors import ProbeError, Refused, Stopped
from harness.common.tasks import cancel_all, ends_within, finish, in_thread
from harness.common.value import code_digest
from harness.gateway.windows import Window
from harness.runner.cluster import remote, retirement
from harness.runner.cluster.messages import END, WorkerMessage
from harness.runner.cluster.placeholder import showing
from harness.runner.cluster.transfer import MOST_AT_ONCE, Lease, WorkerInfo, WorkerReply, pack
from harness.runner.executor import ExecutorSpec, MissingCommand

STOP_SECONDS = 20
SILENT_SECONDS = 300.0
"""How long a worker may leave us without a word. The scheduler no longer watches one that has retired."""
_TRIES = 3
_RETRY_SECONDS = 0.25
_INSTALL = "Install the same headwater-probe on every machine, and start the workers again."
_NUMBERS = itertools.count()

Remote = Callable[..., Coroutine[Any, Any, Any]]
Handlers = Mapping[str, Callable[..., Awaitable[object]]]
"""What handles each kind of message that a call may send."""


class WorkerLost(Exception):
    """No result came, and none will."""


class NotStarted(WorkerLost):
    """The call has bought nothing and never can, so it can go to another worker."""


class Worker:
    def __init__(self, client: Any, address: str, threads: int) -> None:
        self.address = address
        self.threads = max(1, threads)
        self.busy = 0
        self.room = MOST_AT_ONCE
        self.window: Window | None = None
        self.usable = True
        """Whether it may get new work. The work of one that may not can still come back."""
        self.retired = False
        self._gone: asyncio.Future[str] = asyncio.Future()
        self._client = client
        self._lease = Lease(client.id, next(_NUMBERS))
        self._sent: set[str] = set()
        self._sending = asyncio.Lock()
        self._inboxes: dict[int, asyncio.Queue[WorkerMessage | None]] = {}
        self._answering: dict[int, set[asyncio.Task[None]]] = {}

    @property
    def is_working(self) -> bool:
        """Whether it has a call that is not waiting for us, and so will end in its own time."""
        return self.busy > sum(map(bool, self._answering.values()))

    @property
    def is_gone(self) -> bool:
        return self._gone.done()

    async def open(self, spec: ExecutorSpec) -> WorkerInfo:
        """Raises WorkerLost, or a ProbeError that names the worker."""
        with showing(self._client, "setup", self.address):
            await self._require_same_code()
            info: WorkerInfo = self._value_of(await self._call(remote.open_state, self._lease, spec))
            return info

    async def hold_nanny(self) -> None:
        """A worker is still of use if it has no nanny, or one that the scheduler cannot reach."""
        with suppress(Exception):
            await self._client.run(retirement.hold_nanny, workers=[self.address], nanny=True)

    async def _require_same_code(self) -> None:
        try:
            theirs = (await self._call(remote.version, tries=1)).value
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

    async def close(self) -> None:
        with suppress(WorkerLost, TimeoutError):
            async with asyncio.timeout(STOP_SECONDS):
                await self._call(remote.close_state, self._lease, tries=1)
        self.give_up("it has left the run")

    def give_up(self, why: str) -> None:
        """Ends each call that waits for it."""
        self.usable = False
        if not self.is_gone:
            self._gone.set_result(why)
            for inbox in self._inboxes.values():
                inbox.put_nowait(None)

    async def listen(self) -> None:
        """Hands each of the worker's messages to its call, until the worker is gone."""
        received = 0
        try:
            while True:
                collecting = asyncio.create_task(self._call(remote.collect, self._lease, received))
                try:
                    if not await ends_within(collecting, SILENT_SECONDS):
                        raise WorkerLost("it no longer answers")
                finally:
                    await cancel_all([collecting])
                for message in self._value_of(collecting.result()):
                    received += 1
                    if inbox := self._inboxes.get(message.call):
                        inbox.put_nowait(message)
        except WorkerLost as error:
            self.give_up(str(error))

    async def perform(self, name: str, work: Remote, value: object, handlers: Handlers) -> Any:
        """Runs a call to its end. Cancelling this stops it there, and its last messages are still handled."""
        with showing(self._client, name, self.address):
            try:
                packed = await self._send(value)
            except WorkerLost as error:
                raise NotStarted(str(error)) from None
            number = next(_NUMBERS)
            following = asyncio.create_task(self._follow(number, work, packed, handlers))
            try:
                return self._value_of(await asyncio.shield(following))
            except WorkerLost:
                raise
            except BaseException:
                await finish(self._stop(number, following))
                raise

    async def _send(self, value: object) -> bytes:
        """Sends the trees that the worker lacks, and returns the rest of the value, packed."""
        async with self._sending:
            data, blobs = await in_thread(pack, value, self._sent)
            if blobs:
                self._value_of(await self._call(remote.cache_blobs, self._lease, blobs))
                self._sent.update(blobs)
        return data

    async def _follow(self, number: int, work: Remote, packed: bytes, handlers: Handlers) -> WorkerReply:
        inbox = self._inboxes[number] = asyncio.Queue()
        answering = self._answering[number] = set()

        async def answer(message: WorkerMessage) -> None:
            value = await handlers[message.method](*message.arguments)
            await self._call(remote.answer, self._lease, number, message.question, value)

        def answered(task: asyncio.Task[None]) -> None:
            if task.cancelled() or not task.exception():
                answering.discard(task)
            else:
                inbox.put_nowait(None)

        try:
            try:
                self._value_of(await self._call(work, self._lease, number, packed))
            except WorkerLost as error:
                # It may have begun, but it can buy nothing without an answer from the loop below.
                raise NotStarted(str(error)) from None
            while message := await inbox.get():
                if message.method == END:
                    reply: WorkerReply = message.arguments[0]
                    return reply
                if message.question is None:
                    await handlers[message.method](*message.arguments)
                else:
                    answering.add(task := asyncio.create_task(answer(message)))
                    task.add_done_callback(answered)
            for task in filter(asyncio.Task.done, answering):
                task.result()
            raise WorkerLost(self._gone.result())
        finally:
            del self._inboxes[number], self._answering[number]
            await cancel_all(answering)

    async def _stop(self, number: int, following: asyncio.Task[WorkerReply]) -> None:
        with suppress(WorkerLost, TimeoutError):
            async with asyncio.timeout(STOP_SECONDS):
                await self._call(remote.stop, self._lease, number)
                await asyncio.wait([following])
        await cancel_all([following])

    def _value_of(self, reply: WorkerReply) -> Any:
        self.window, self.room = reply.window or self.window, reply.room or self.room
        if reply.error:
            kinds: tuple[type[ProbeError], ...] = (MissingCommand, Refused)
            kind = next((kind for kind in kinds if isinstance(reply.error, kind)), Stopped)
            raise kind(f"On the worker {self.address}: {reply.error}")
        if reply.value is None:
            self.usable = False
            raise WorkerLost("it has left the run")
        return reply.value

    async def _call(self, function: Remote, *arguments: object, tries: int = _TRIES) -> WorkerReply:
        """Tries again after a failure, since the scheduler cuts its connections to a worker that retires."""
        while not self.is_gone:
            call = asyncio.ensure_future(self._client.run(function, *arguments, workers=[self.address]))
            try:
                await asyncio.wait([call, self._gone], return_when=asyncio.FIRST_COMPLETED)
                if not call.done():
                    break
            finally:
                call.cancel()
            if not (error := call.exception()):
                reply: WorkerReply = call.result()[self.address]
                return reply
            # A plain OSError says that Dask has already tried to connect for its whole time-out.
            if not (tries := tries - 1) or type(error) is OSError:
                self.usable = False
                why = "its connection broke" if isinstance(error, OSError) else repr(error)
                raise WorkerLost(why) from error
            await asyncio.wait([self._gone], timeout=_RETRY_SECONDS)
        raise WorkerLost(self._gone.result())

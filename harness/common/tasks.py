"""Helpers for concurrent work that cleans up after itself."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterable
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

TICK_SECONDS = 0.25


async def finish(work: Awaitable[T]) -> T:
    """Waits for the work to end. A cancellation that comes meanwhile is raised afterwards."""
    task = asyncio.ensure_future(work)
    cancelled: asyncio.CancelledError | None = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled:
        raise cancelled from (None if task.cancelled() else task.exception())
    return task.result()


async def in_thread(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Runs a function in a thread. Unlike `asyncio.to_thread`, it never outlives a cancelled caller."""
    loop = asyncio.get_running_loop()
    return await finish(loop.run_in_executor(None, lambda: function(*args, **kwargs)))


async def together(jobs: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Runs the jobs at once. If one raises, the others are cancelled and have ended before this raises."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        return await asyncio.gather(*tasks)
    finally:
        await cancel_all(tasks)


async def for_each(items: Iterable[T], work: Callable[[T], Awaitable[None]], parallel: int) -> None:
    """Does `work` on each item, at most `parallel` at a time. The first failure stops the rest."""
    queue = iter(items)

    async def worker() -> None:
        for item in queue:
            await work(item)

    await together(worker() for _ in range(parallel))


async def cancel_all(tasks: Collection[asyncio.Future[Any]]) -> None:
    """Cancels the tasks and waits until they have ended."""
    for task in tasks:
        task.cancel()
    await finish(asyncio.gather(*tasks, return_exceptions=True))


class AwakeClock:
    """Measures time, without the stretches in which this process was suspended or too busy to look.

    Call `tick` at least every TICK_SECONDS. A much longer gap between two calls counts as a short one.
    """

    def __init__(self, now: Callable[[], float] = time.monotonic) -> None:
        self._now, self._last = now, now()
        self._seconds = 0.0

    def tick(self) -> float:
        """Returns the seconds that have counted so far."""
        last, self._last = self._last, self._now()
        self._seconds += min(self._last - last, 4 * TICK_SECONDS)
        return self._seconds


async def ends_within(task: asyncio.Future[Any], seconds: float) -> bool:
    """Waits for a task for so long by an `AwakeClock`, and says whether it ended. It is not cancelled."""
    clock = AwakeClock()
    while not task.done() and (left := seconds - clock.tick()) > 0:
        await asyncio.wait([task], timeout=min(left, TICK_SECONDS))
    return task.done()


class Ticker:
    """Passes on messages of progress, at most one in two seconds, so that quick work says nothing."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say, self._last = say, time.monotonic()

    def say(self, text: str) -> None:
        if time.monotonic() - self._last >= 2:
            self._last = time.monotonic()
            self._say(text)

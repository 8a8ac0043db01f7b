"""Keeps a worker that is told to close alive until its work has gone back to the coordinator.

Dask waits for no task when it closes a worker or a nanny, but it does wait for a plugin's `teardown`.
"""

import asyncio
import pickle
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

PLUGIN = "headwater-probe"
SCHEDULER_SECONDS = 60
BEFORE_LEAVING: set[Callable[[bool], Awaitable[None]]] = set()
"""What this worker must wait for before it closes. Each is told whether there is time to finish its work."""


def takes_work(status: str) -> bool:
    """A pause concerns the memory of Dask's own process, which sessions do not use."""
    return status in ("running", "paused")


async def was_retired(scheduler: Any, address: str) -> bool:
    """Says whether a worker was asked to leave. One that was not has died, or is about to be killed."""
    with suppress(OSError):
        async with asyncio.timeout(SCHEDULER_SECONDS):
            for _, event in reversed(await scheduler.events(topic=address)):
                if event.get("action") == "add-worker":
                    break
                if event.get("status") == "closing_gracefully":
                    return True
    return False


async def _leave(has_time: bool) -> None:
    await asyncio.gather(*(leave(has_time) for leave in BEFORE_LEAVING))


async def hold_worker(dask_worker: Any) -> None:
    """Covers `retire_workers` and the end of a worker's lifetime."""
    from distributed import Status, WorkerPlugin

    class Hold(WorkerPlugin):
        async def teardown(self, worker: Any) -> None:
            try:
                if BEFORE_LEAVING:
                    await _leave(await was_retired(worker.scheduler, worker.contact_address))
            except asyncio.CancelledError:
                # A signal has cancelled this close. Dask starts another, which would wait for it for ever.
                worker.status = Status.closing_gracefully
                raise

    if PLUGIN not in dask_worker.plugins:
        await dask_worker.plugin_add(plugin=Hold(), name=PLUGIN)


async def _drain(dask_worker: Any) -> None:
    from distributed import Status

    if BEFORE_LEAVING and takes_work(dask_worker.status.name):
        dask_worker.status = Status.closing_gracefully
    await _leave(True)


async def hold_nanny(dask_worker: Any) -> None:
    """Covers SIGTERM and a cluster that scales down, where the nanny would kill its worker within seconds.

    Dask passes the nanny as `dask_worker`.
    """
    from distributed import NannyPlugin

    class Hold(NannyPlugin):
        async def teardown(self, nanny: Any) -> None:
            if nanny.is_alive():
                draining = asyncio.create_task(drain(nanny))
                while nanny.is_alive() and not draining.done():
                    await asyncio.wait([draining], timeout=0.1)
                draining.cancel()

    async def drain(nanny: Any) -> None:
        with suppress(OSError):
            await nanny.rpc(nanny.worker_address).run(function=pickle.dumps(_drain))

    await dask_worker.plugin_add(plugin=Hold(), name=PLUGIN)

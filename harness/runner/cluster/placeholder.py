"""Dask tasks that show our work to the scheduler, whose idle time-out and autoscalers count only tasks.

A placeholder does nothing but last until it is released, so Dask may cancel it or run it again.
"""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


def submit_placeholder(client: Any, name: str, worker: str | None = None) -> Any:
    """Returns the task's future. It takes a thread of the given worker, or else no thread of any worker."""

    # A nested function is pickled by value, so the scheduler need not have the harness.
    def last_until_released(takes_thread: bool) -> None:
        import distributed

        dask: Any = distributed
        own = dask.get_worker()
        task = own.state.tasks[own.get_current_task()]
        if not takes_thread:
            dask.secede()
        while task.state != "cancelled" and own.status.name not in ("closing", "closed", "failed"):
            time.sleep(0.1)

    key = f"headwater-{name}-{uuid.uuid4().hex}"
    return client.submit(last_until_released, bool(worker), key=key, workers=worker and [worker])


@contextmanager
def showing(client: Any, name: str, worker: str) -> Iterator[None]:
    """Keeps the worker busy in the scheduler's eyes. Without a scheduler, the calls inside report that."""
    future = submit_placeholder(client, name, worker) if client.status == "running" else None
    try:
        yield
    finally:
        if future:
            future.release()

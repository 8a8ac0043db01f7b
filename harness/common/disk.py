"""File locks, and the handling of a full disk.

A full disk must stop the run. Left alone, it would fail sessions that did nothing wrong.
"""

import errno
import fcntl
import os
import shutil
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from harness.common.errors import Stopped

ONE_WALK = threading.Lock()
"""Threads that walk trees at once fight for the interpreter. In turns they are as quick, on half the CPU."""
LEAST_FREE_BYTES = 8 << 20
MAKE_ROOM = "Make room, then run the same command: no recorded session is lost."


def no_space(where: str | Path) -> OSError:
    return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(where))


def free_bytes(folder: Path) -> int:
    return shutil.disk_usage(folder).free


def require_space(folder: Path) -> None:
    if free_bytes(folder) < LEAST_FREE_BYTES:
        raise no_space(folder)


def says_full(message: str) -> int | None:
    """Returns the error number if another program's message says that the disk is full."""
    lower = message.lower()
    return next((code for code in (errno.ENOSPC, errno.EDQUOT) if os.strerror(code).lower() in lower), None)


def raise_if_full(message: str) -> None:
    if code := says_full(message):
        raise OSError(code, os.strerror(code))


@contextmanager
def stopping_on_full_disk() -> Iterator[None]:
    """Turns the errors of a full disk into `Stopped`."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise Stopped(f"The disk is full ({error}). {MAKE_ROOM}") from None
    except sqlite3.OperationalError as error:
        raise Stopped(f"The store cannot be written ({error}): is its disk full? {MAKE_ROOM}") from None


def try_lock(file: int | IO[str], *, shared: bool = False) -> bool:
    """Locks an open file, unless another holder has it. Closing the file, or dying, releases the lock."""
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True

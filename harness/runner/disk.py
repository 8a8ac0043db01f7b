"""A full disk must stop the run. Left alone, it would fail sessions that did nothing wrong."""

import errno
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.campaign.errors import Stopped

LEAST_FREE_BYTES = 8 << 20
_ADVICE = "Make room, then run the same command: no recorded session is lost."


def require_space(folder: Path) -> None:
    if shutil.disk_usage(folder).free < LEAST_FREE_BYTES:
        raise Stopped(f"The disk that holds {folder} is full. {_ADVICE}")


@contextmanager
def stopping_on_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise Stopped(f"The disk is full ({error}). {_ADVICE}") from None
    except sqlite3.OperationalError as error:
        raise Stopped(f"The store cannot be written ({error}): is its disk full? {_ADVICE}") from None

"""What a sandbox's processes use, read from its own /proc."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Sequence
from typing import Literal

INTERVAL = 0.25
_FULL_BYTES = 1 << 20

_RESIDENT = re.compile(rb"^(?:RssAnon|RssShmem|VmSwap):\s+(\d+)", re.MULTILINE)
_SHARE = re.compile(rb"^(?:Pss_Anon|Pss_Shmem|SwapPss):\s+(\d+)", re.MULTILINE)


def processes(proc: str) -> list[str]:
    """The folder of each process."""
    return [f"{proc}/{name}" for name in os.listdir(proc) if name.isdigit()]


def exceeded(
    folders: Sequence[str], memory_bytes: int, most_processes: int
) -> Literal["memory", "processes"] | None:
    if len(folders) > most_processes:
        return "processes"
    resident = {folder: _bytes(f"{folder}/status", _RESIDENT) for folder in folders}
    if sum(resident.values()) <= memory_bytes:
        return None
    # That sum is cheap, but counts a page once for each forked process that shares it.
    shares = (_bytes(f"{folder}/smaps_rollup", _SHARE, size) for folder, size in resident.items())
    return "memory" if sum(shares) > memory_bytes else None


def disk_is_full(folder: str | os.PathLike[str]) -> bool:
    """A command that failed for want of disk, or a half-written change, must not be graded."""
    return shutil.disk_usage(folder).free < _FULL_BYTES


def _bytes(path: str, fields: re.Pattern[bytes], if_forbidden: int = 0) -> int:
    try:
        with open(path, "rb", buffering=0) as file:
            return 1024 * sum(map(int, fields.findall(file.read(8192))))
    except PermissionError:
        return if_forbidden
    except OSError:
        return 0

"""Temporary folders that never outlive their process by more than the next run."""

import os
import re
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from harness.common.disk import try_lock

_NAME = re.compile(r"hwprobe-[0-9a-f]{10}")
_LONGEST_PARENT = 56  # A Unix socket's whole path has about 100 bytes.
_LONGEST_PATH = 700  # With one more name, still a path that every system takes.


def temporary_root() -> Path:
    usual = Path(tempfile.gettempdir()).resolve()
    return usual if len(bytes(usual)) <= _LONGEST_PARENT else Path("/tmp").resolve()


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yields a private folder with a short path, after removing those of dead processes."""
    root = temporary_root()
    _sweep(root)
    folder, lock = _claim(root)
    try:
        yield folder
    finally:
        try:
            remove(folder)
        finally:
            os.close(lock)


def in_use(folder: Path) -> bool:
    """Says whether a live process holds this scratch folder."""
    try:
        with _locked(folder):
            return False
    except FileNotFoundError:
        return False
    except OSError:
        return True


def remove(path: Path) -> None:
    """Removes a file or a tree if it exists, however deep or unreadable. It follows no symlink."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    root = bytes(path)
    os.chmod(root, 0o700)
    pending = [root]
    while pending:
        if below := _remove_files(pending[-1], root):
            pending += below
        else:
            os.rmdir(pending.pop())


def _remove_files(folder: bytes, root: bytes) -> list[bytes]:
    """Returns the folders that remain. Those that lie too deep to be named move up to the root."""
    below = []
    for entry in list(os.scandir(folder)):
        path = entry.path
        if not entry.is_dir(follow_symlinks=False):
            os.unlink(path)
            continue
        os.chmod(path, 0o700)
        if len(path) > _LONGEST_PATH:
            path = os.path.join(root, secrets.token_hex(8).encode())
            os.rename(entry.path, path)
        below.append(path)
    return below


@contextmanager
def _locked(folder: Path) -> Iterator[int]:
    lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        if not try_lock(lock):
            raise BlockingIOError
        yield lock
    finally:
        os.close(lock)


def _claim(root: Path) -> tuple[Path, int]:
    while True:
        folder = root / f"hwprobe-{secrets.token_hex(5)}"
        folder.mkdir(mode=0o700)
        # Until it is locked, another process may take it for a leftover.
        with suppress(FileNotFoundError, BlockingIOError), _locked(folder) as lock:
            if folder.exists():
                return folder, os.dup(lock)


def _sweep(root: Path) -> None:
    for name in filter(_NAME.fullmatch, os.listdir(root)):
        with suppress(OSError), _locked(root / name) as lock:
            if os.fstat(lock).st_uid == os.getuid():
                remove(root / name)

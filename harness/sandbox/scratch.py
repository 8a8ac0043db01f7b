"""Temporary folders that never outlive their process by more than the next run."""

import os
import re
import secrets
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from harness.common.disk import try_lock

_NAME = re.compile(r"hwprobe-[0-9a-f]{10}")
_LONGEST_PARENT = 56  # A Unix socket's whole path has about 100 bytes.
_LONGEST_PATH = 700  # With one more name, still a path that every system takes.
_DELETERS, _BATCH = 16, 50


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
    files: list[bytes] = []
    levels = [[root]]
    while levels[-1]:
        levels.append([inner for folder in levels[-1] for inner in _open_up(folder, root, files)])
    _on_each(os.unlink, files)
    for level in reversed(levels):
        _on_each(os.rmdir, level)


def _open_up(folder: bytes, root: bytes, files: list[bytes]) -> Iterator[bytes]:
    """Adds to `files`, and yields the folders inside. One too deep to be named moves to the root."""
    for entry in list(os.scandir(folder)):
        path = entry.path
        if not entry.is_dir(follow_symlinks=False):
            files.append(path)
            continue
        os.chmod(path, 0o700)
        if len(path) > _LONGEST_PATH:
            path = os.path.join(root, secrets.token_hex(8).encode())
            os.rename(entry.path, path)
        yield path


def _on_each(delete: Callable[[bytes], None], paths: list[bytes]) -> None:
    """Many are deleted side by side, because a disk that discards freed blocks makes each deletion wait."""
    if len(paths) <= _BATCH:
        for path in paths:
            delete(path)
        return
    with ThreadPoolExecutor(_DELETERS) as pool:
        batches = (paths[at : at + _BATCH] for at in range(0, len(paths), _BATCH))
        list(pool.map(partial(_on_each, delete), batches))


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

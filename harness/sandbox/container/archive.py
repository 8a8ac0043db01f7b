"""Files into and out of a container, as tar archives."""

import functools
import io
import os
import stat
import tarfile
import tempfile
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

import docker

from harness.sandbox.command import UID, given_name
from harness.sandbox.container.engine import engine_errors
from harness.sandbox.mounts import walk
from harness.sandbox.names import without_aliases
from harness.sandbox.protocol import WORKSPACE, FileOut, SandboxDied


class Archive:
    def __init__(self, tar: tarfile.TarFile) -> None:
        self._tar = tar

    def add_tree(self, source: Path, inside: str, hidden: Sequence[Path] = ()) -> None:
        self.add(source.resolve(), inside)
        for name, _ in walk(source, hidden):
            self.add(source / name, f"{inside}/{without_aliases(name)}")

    def add(self, source: Path, inside: str) -> None:
        status = source.lstat()
        entry = tarfile.TarInfo(inside.lstrip("/"))
        entry.mode, entry.mtime, entry.uid, entry.gid = status.st_mode & 0o777, int(status.st_mtime), UID, UID
        if stat.S_ISREG(status.st_mode):
            entry.size = status.st_size
            with source.open("rb") as content:
                self._tar.addfile(entry, content)
            return
        if stat.S_ISLNK(status.st_mode):
            entry.type, entry.linkname = tarfile.SYMTYPE, os.readlink(source)
        else:
            entry.type = tarfile.DIRTYPE
        self._tar.addfile(entry)

    def add_given(self, files: Mapping[str, bytes], inside: str = ".") -> None:
        """Adds files that belong to root, so that no command can change them."""
        for name, content in files.items():
            entry = tarfile.TarInfo(f"{inside}/{given_name(name)}".lstrip("/"))
            entry.mode, entry.size = 0o555, len(content)
            self._tar.addfile(entry, io.BytesIO(content))


@contextmanager
def sending(api: docker.APIClient, container: str, folder: str, scratch: Path) -> Iterator[Archive]:
    """Yields an archive, and unpacks it in the container's folder on leaving."""
    with tempfile.SpooledTemporaryFile(4 << 20, dir=str(scratch)) as spool:
        with tarfile.open(fileobj=spool, mode="w", format=tarfile.GNU_FORMAT) as tar:
            yield Archive(tar)
        spool.seek(0)
        api.put_archive(container, folder, iter(lambda: spool.read(1 << 20), b""))


def files_of(
    api: docker.APIClient, container: str, skip: Callable[[str], bool]
) -> Generator[FileOut, None, None]:
    skipped: tuple[str, ...] = ()
    with _receiving(api, container, WORKSPACE) as tar:
        while entry := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]
            path = entry.name.partition("/")[2]
            if not path or path.startswith(skipped):
                continue
            if entry.isdir():
                # A folder's entries come together, straight after it.
                skipped = (f"{path}/",) if skip(f"{path}/") else ()
            elif entry.islnk() and not skip(path):
                # A second name for an earlier file, whose content has gone by.
                with _receiving(api, container, f"{WORKSPACE}/{path}") as alone:
                    yield _file(path, alone, next(iter(alone)))
            elif (entry.isreg() or entry.issym()) and not skip(path):
                yield _file(path, tar, entry)


def _file(path: str, tar: tarfile.TarFile, entry: tarfile.TarInfo) -> FileOut:
    if entry.issym():
        target = os.fsencode(entry.linkname)
        return FileOut(path, "symlink", len(target), lambda: target)

    @functools.cache
    def read() -> bytes:
        with _archive_errors():
            return cast(IO[bytes], tar.extractfile(entry)).read()

    return FileOut(path, "executable" if entry.mode & stat.S_IXUSR else "file", entry.size, read)


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = chunks, memoryview(b"")

    def read(self, size: int = -1) -> bytes:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        taken, self._rest = self._rest[:size], self._rest[size:]
        return bytes(taken)


@contextmanager
def _archive_errors() -> Iterator[None]:
    with engine_errors():
        try:
            yield
        except tarfile.TarError as error:
            raise SandboxDied(f"Docker sent a broken archive: {error}") from error


@contextmanager
def _receiving(api: docker.APIClient, container: str, path: str) -> Iterator[tarfile.TarFile]:
    # The SDK's get_archive gives no way to close a transfer early, and the engine holds the
    # container's lock until it is closed. It also cannot name a file that is not UTF-8.
    url = f"{api.base_url}/v{api.api_version}/containers/{container}/archive"
    plain = {"Accept-Encoding": "identity"}
    with (
        _archive_errors(),
        api.get(url, params={"path": os.fsencode(path)}, headers=plain, stream=True) as reply,
    ):
        reply.raise_for_status()
        chunks = cast(IO[bytes], _Chunks(reply.iter_content(1 << 18)))
        with tarfile.open(fileobj=chunks, mode="r|", bufsize=1 << 16) as tar:
            yield tar

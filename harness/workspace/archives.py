"""Opens archives and compressed files in memory, within limits. They are known by content, not by name."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache
from typing import IO, Any

from harness.campaign.tree import File, Tree

MOST_BYTES = 256 << 20
"""The most that one archive may unpack to, with those inside it."""
MOST_FILES = 50_000
MOST_DEPTH = 4
"""The most archives that may lie one inside another. A .tar.gz counts as one."""

_STREAMS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"\xfd7zXZ\0": lzma.open,
    **{b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)},
}
_FOREIGN = {
    b"7z\xbc\xaf\x27\x1c": "7z",
    b"Rar!\x1a\x07": "RAR",
    b"\x28\xb5\x2f\xfd": "Zstandard",
    b"\x04\x22\x4d\x18": "LZ4",
    b"!<arch>\ndebian": "deb",
    **dict.fromkeys((b"# v2 git bundle\n", b"# v3 git bundle\n"), "git bundle"),
}
_ZIP = b"PK\x03\x04"
_STARTS = (_ZIP, *_STREAMS, *_FOREIGN)
_CHUNK = 1 << 16
# For a password or an unknown method, zipfile raises RuntimeError.
_DAMAGE = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError),
    *(OSError, EOFError, ValueError, OverflowError, RuntimeError),
)


class _OverLimit(Exception):
    pass


def is_archive(data: bytes) -> bool:
    # A zip that can be run starts with a script, and is known by its end.
    return data.startswith(_STARTS) or _is_tar(data) or data.startswith(b"PK\x05\x06", -22)


def _is_tar(data: bytes) -> bool:
    return data.startswith((b"ustar\0", b"ustar  \0"), 257)


class PackedFiles:
    """Yields the name and content of each file that can be read, at any depth, one at a time.

    The file in a plain .gz has an empty name. Afterwards, `fault` says why any were left unread.
    """

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._bytes = self._files = 0
        self.fault: str | None = None

    def __iter__(self) -> Iterator[tuple[str, bytes]]:
        self._bytes = self._files = 0
        try:
            yield from self._walk("", self._data, 1)
        except _OverLimit as error:
            self.fault = str(error)

    def _walk(self, home: str, data: bytes, depth: int) -> Iterator[tuple[str, bytes]]:
        if depth > MOST_DEPTH:
            self.fault = f"it nests over {MOST_DEPTH} deep"
            return
        try:
            for name, content in self._entries(data):
                self._files += 1
                if self._files > MOST_FILES:
                    raise _OverLimit(f"it has over {MOST_FILES:,} files")
                path = "/".join(filter(None, (home, name)))
                yield path, content
                if is_archive(content):
                    yield from self._walk(path, content, depth + 1)
        except _DAMAGE:
            self._damaged()

    def _entries(self, data: bytes) -> Iterator[tuple[str, bytes]]:
        if opener := next((each for start, each in _STREAMS.items() if data.startswith(start)), None):
            data = self._read(lambda: opener(io.BytesIO(data)))
            if not _is_tar(data):
                yield "", data
                return
            # Its files are counted instead.
            self._bytes -= len(data)
        if _is_tar(data):
            yield from self._in_tar(data)
        elif form := next((name for start, name in _FOREIGN.items() if data.startswith(start)), None):
            self.fault = f"its format is {form}"
        else:
            with zipfile.ZipFile(io.BytesIO(data)) as zipped:
                for entry in zipped.infolist():
                    yield entry.filename, self._read(lambda entry=entry: zipped.open(entry))

    def _in_tar(self, data: bytes) -> Iterator[tuple[str, bytes]]:
        with tarfile.open(fileobj=io.BytesIO(data), mode="r:", ignore_zeros=True) as tar:
            for entry in tar:
                file = tar.extractfile(entry) if entry.isfile() else None
                yield entry.name, self._read(lambda file=file: file or io.BytesIO())

    def _read(self, opener: Callable[..., Any]) -> bytes:
        """Returns a file's content as far as it is sound. The size that a header states is not trusted."""
        content = io.BytesIO()
        try:
            with opener() as file:
                while self._bytes <= MOST_BYTES and (chunk := file.read1(_CHUNK)):
                    self._bytes += content.write(chunk)
        except _DAMAGE:
            self._damaged()
        if self._bytes > MOST_BYTES:
            raise _OverLimit(f"it unpacks to over {MOST_BYTES >> 20} MB")
        return content.getvalue()

    def _damaged(self) -> None:
        self.fault = self.fault or "it is damaged or encrypted"


@lru_cache(maxsize=4096)
def _names_in(file: File) -> tuple[str, ...]:
    return tuple(f"/{name}" for name, _ in PackedFiles(file.data))


def packed_versions(tree: Tree, paths: Collection[str]) -> Iterator[tuple[str, str, File]]:
    """Yields each archive of a tree that has a version of one of these paths, that path and the version."""
    # A wheel leaves out src/, and a release puts a folder in front.
    ends = {"/" + "/".join(path.removeprefix("src/").split("/")[-2:]): path for path in paths}
    for place, file in tree.items():
        if is_archive(file.data) and any(name.endswith(tuple(ends)) for name in _names_in(file)):
            for name, data in PackedFiles(file.data):
                yield from ((place, ends[end], File(data)) for end in ends if f"/{name}".endswith(end))

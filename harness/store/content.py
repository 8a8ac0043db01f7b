"""Trees, changes and logs, each stored once under its digest."""

import gzip
import hashlib
import json
import os
import sqlite3
import zlib
from pathlib import Path
from typing import cast
from weakref import WeakValueDictionary

from harness.campaign.tree import Change, File, FileKind, tree_digest
from harness.common.errors import Refused
from harness.store.database import Damaged, decoding, transaction


class Content:
    def __init__(self, db: sqlite3.Connection, folder: Path) -> None:
        self._db = db
        self._logs = folder / "logs"
        self._in_memory = WeakValueDictionary[tuple[str, str], File]()

    def put_tree(self, tree: Change) -> str:
        name = tree_digest(tree)
        if self._db.execute("SELECT 1 FROM trees WHERE digest = ?", (name,)).fetchone():
            return name
        listing = {path: file and (file.kind, file.digest) for path, file in tree.items()}
        with transaction(self._db):
            for file in filter(None, tree.values()):
                if not self._db.execute("SELECT 1 FROM blobs WHERE digest = ?", (file.digest,)).fetchone():
                    self._db.execute(
                        "INSERT INTO blobs VALUES (?, ?)", (file.digest, zlib.compress(file.data, 1))
                    )
            packed = zlib.compress(json.dumps(listing).encode())
            self._db.execute("INSERT OR IGNORE INTO trees VALUES (?, ?)", (name, packed))
        return name

    @decoding()
    def listing(self, name: str) -> dict[str, list[str] | None]:
        """Returns the kind and digest of each file of a tree or change, or None for a deletion."""
        listing: dict[str, list[str] | None] = json.loads(self._unpacked("listing FROM trees", name))
        return listing

    @decoding()
    def blob(self, digest: str) -> bytes:
        return self._unpacked("data FROM blobs", digest)

    def _unpacked(self, column: str, digest: str) -> bytes:
        row = self._db.execute(f"SELECT {column} WHERE digest = ?", (digest,)).fetchone()
        if row is None:
            raise Damaged("a stored file is missing")
        return zlib.decompress(row[0])

    def change(self, name: str) -> dict[str, File | None]:
        return {path: self._file(*entry) if entry else None for path, entry in self.listing(name).items()}

    def _file(self, kind: str, digest: str) -> File:
        """The starting trees of a run have most files in common, and hold one copy of each."""
        if not (file := self._in_memory.get((kind, digest))):
            file = self._in_memory[kind, digest] = File(self.blob(digest), cast(FileKind, kind))
        return file

    def tree(self, name: str) -> dict[str, File]:
        return {path: file for path, file in self.change(name).items() if file}

    def put_log(self, log: bytes, run: str = "") -> str:
        """Touches no database, so it may run in a thread. The file is on disk before any record names it."""
        name = hashlib.sha256(log).hexdigest()
        path = self._log_path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = self._logs / f"{run}.{os.urandom(4).hex()}.partial"
        try:
            with partial.open("wb") as file:
                file.write(gzip.compress(log, 6, mtime=0))
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        return name

    def drop_partial_logs(self, run: str) -> None:
        """Removes the logs that a killed process was writing. The caller holds the run's lock."""
        for partial in self._logs.glob(f"{run}.*.partial"):
            partial.unlink()

    def log(self, name: str) -> bytes:
        try:
            return gzip.decompress(self._log_path(name).read_bytes())
        except (OSError, EOFError, zlib.error) as error:
            raise Refused(f"The stored log {self._log_path(name)} cannot be read: {error}.") from None

    def _log_path(self, name: str) -> Path:
        return self._logs / name[:2] / f"{name}.jsonl.gz"

"""The SQLite file, and the locks that tell a live run from a dead one."""

import fcntl
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from harness.common.disk import try_lock
from harness.common.errors import Refused
from harness.store.schema import VERSION, migrate, version_of

FILE = "store.sqlite"


@contextmanager
def connect(folder: Path, *, create: bool) -> Iterator[sqlite3.Connection]:
    """Opens and migrates the database. If there is none and `create` is false, it opens an empty one."""
    if not (folder / FILE).exists():
        if folder.is_dir() and any(not entry.name.startswith((".", FILE)) for entry in folder.iterdir()):
            raise Refused(f"{folder} holds other files and no {FILE}. Give the store a folder of its own.")
        if not create:
            with closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
                migrate(db)
                yield db
            return
        folder.mkdir(parents=True, exist_ok=True)
        (folder / ".gitignore").write_text("*\n")
    with closing(sqlite3.connect(folder / FILE, timeout=120, isolation_level=None)) as db:
        try:
            if version_of(db) < VERSION:
                _upgrade(db, folder)
        except sqlite3.OperationalError:
            raise
        except sqlite3.DatabaseError as error:
            raise Refused(
                f"{folder / FILE} is not a readable store: {error}. It was left as it is."
            ) from None
        yield db


def _upgrade(db: sqlite3.Connection, folder: Path) -> None:
    # SQLite does not wait for a rival when it changes the journal mode.
    with (folder / ".upgrade").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if version_of(db) < VERSION and (running := Locks(folder).held()):
            raise Refused(
                f"An earlier version of headwater probe is working on run {running[0]}, and could not record "
                "its sessions once the store is upgraded. Let it end, or stop it, and then try again."
            )
        db.execute("PRAGMA journal_mode = WAL")
        with transaction(db):
            migrate(db)


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    """Takes the write lock at once, so that what is read inside still holds when it is acted on."""
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


class Locks:
    """The kernel drops a lock when its process dies, however it dies."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / "locks"

    @contextmanager
    def hold(self, run: str) -> Iterator[None]:
        self._folder.mkdir(exist_ok=True)
        with (self._folder / run).open("w") as file:
            # `is_held` takes the lock for an instant, so one failure proves nothing.
            for _ in range(10):
                if try_lock(file):
                    break
                time.sleep(0.02)
            else:
                raise Refused(f"Another process is working on run {run}. Let it end, or stop it first.")
            yield

    def held(self) -> list[str]:
        return [path.name for path in self._folder.glob("*") if self.is_held(path.name)]

    def is_held(self, run: str) -> bool:
        try:
            with (self._folder / run).open() as file:
                return not try_lock(file, shared=True)
        except FileNotFoundError:
            return False

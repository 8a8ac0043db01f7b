"""The SQLite file, and the locks that tell a live run from a dead one."""

import fcntl
import re
import sqlite3
import time
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from harness.common.disk import try_lock
from harness.common.errors import Refused
from harness.store.schema import VERSION, migrate, version_of

FILE = "store.sqlite"
LEDGER_MARK = "ledger-length"
"""A file beside the database, which shows if the ledger has lost its end, as it does with a lost log."""
_UPGRADE_LOCK = ".upgrade"
_SMALLEST_DATABASE = 512
_RECORDS = ("ledger", "runs", "attempts", "grades", "notes")
_UNREADABLE = re.compile(
    r"malformed|decode|no such (table|column)|unsupported file format|duplicate column|already exists"
)


class Damaged(Exception):
    """The store holds something that it cannot have written. `connect` turns this into a refusal."""


@contextmanager
def decoding() -> Iterator[None]:
    """Raises Damaged if a stored value cannot be decoded inside the block."""
    try:
        yield
    except (ValueError, zlib.error) as error:
        raise Damaged("a record cannot be decoded") from error


@contextmanager
def connect(folder: Path, *, create: bool) -> Iterator[sqlite3.Connection]:
    """Opens and migrates the database. If there is none and `create` is false, it opens an empty one."""
    if not (folder / FILE).exists():
        # The file is looked for again, because another process may have just made both.
        if (folder / _UPGRADE_LOCK).exists() and not (folder / FILE).exists():
            raise _refusal(folder, "the file is missing")
        if _holds_more(folder):
            raise Refused(f"{folder} holds other files and no {FILE}. Give the store a folder of its own.")
        if not create:
            with closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
                migrate(db)
                yield db
            return
        folder.mkdir(parents=True, exist_ok=True)
        (folder / ".gitignore").write_text("*\n")
    # SQLite takes an empty file for a new database, and would delete the write-ahead log beside it.
    elif _is_used(folder) and (folder / FILE).stat().st_size < _SMALLEST_DATABASE:
        raise _refusal(folder, "the file is empty or cut short")
    try:
        with closing(sqlite3.connect(folder / FILE, timeout=120, isolation_level=None)) as db:
            with decoding():
                if version_of(db) < VERSION:
                    _upgrade(db, folder)
                _verify(db, folder, thoroughly=create)
            yield db
    except (sqlite3.DatabaseError, Damaged) as error:
        if isinstance(error, sqlite3.OperationalError) and not _UNREADABLE.search(str(error)):
            raise
        raise _refusal(folder, str(error)[:80]) from None


def _holds_more(folder: Path) -> bool:
    return folder.is_dir() and any(not entry.name.startswith((".", FILE)) for entry in folder.iterdir())


def _is_used(folder: Path) -> bool:
    with suppress(FileNotFoundError):
        if (folder / f"{FILE}-wal").stat().st_size:
            return True
    return _holds_more(folder)


def _refusal(folder: Path, cause: str) -> Refused:
    return Refused(
        f"{folder / FILE} is not a readable store: {' '.join(cause.split())}. It was left as it is. "
        "Restore the folder from a backup, or move it away and lower each `budget_usd` by what is spent."
    )


def _verify(db: sqlite3.Connection, folder: Path, *, thoroughly: bool) -> None:
    """Raises Damaged if spending may be missing. Before any write, it also checks the records' tables."""
    known = 0
    # The file is empty for a moment while another run creates it.
    with suppress(FileNotFoundError, ValueError):
        known = int((folder / LEDGER_MARK).read_text())
    if (found := last_entry(db)) < known:
        raise Damaged(f"its ledger has {found:,} entries, and it once had {known:,}")
    for table in _RECORDS if thoroughly else ():
        if db.execute(f"PRAGMA integrity_check({table})").fetchone() != ("ok",):
            raise Damaged(f"its table `{table}` is damaged")


def last_entry(db: sqlite3.Connection) -> int:
    number: int = db.execute("SELECT coalesce(max(id), 0) FROM ledger").fetchone()[0]
    return number


def _upgrade(db: sqlite3.Connection, folder: Path) -> None:
    # SQLite does not wait for a rival when it changes the journal mode.
    with (folder / _UPGRADE_LOCK).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not version_of(db) and _holds_more(folder):
            raise Damaged("it has lost its tables")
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


@contextmanager
def unflushed(db: sqlite3.Connection) -> Iterator[None]:
    """Commits without waiting for the disk. Until the next other commit, only a power cut can undo that."""
    db.execute("PRAGMA synchronous = NORMAL")
    try:
        yield
    finally:
        db.execute("PRAGMA synchronous = FULL")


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

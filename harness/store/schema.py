"""The store's format. Its version is SQLite's `user_version`: the number of migrations applied."""

import sqlite3

from harness.common.errors import Refused

# Released migrations never change. A change of format is a new entry at the end.
MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        """CREATE TABLE runs (id TEXT PRIMARY KEY, mode TEXT NOT NULL, touched REAL NOT NULL,
            ceiling INTEGER, run TEXT NOT NULL)""",
        """CREATE TABLE attempts (session TEXT NOT NULL, number INTEGER NOT NULL, final INTEGER NOT NULL,
            conduct TEXT NOT NULL, PRIMARY KEY (session, number))""",
        """CREATE TABLE grades (id INTEGER PRIMARY KEY, session TEXT NOT NULL, number INTEGER NOT NULL,
            grader TEXT NOT NULL, at REAL NOT NULL, grade TEXT NOT NULL)""",
        "CREATE INDEX grades_by_session ON grades (session)",
        """CREATE TABLE claims (session TEXT PRIMARY KEY, run TEXT NOT NULL, tier TEXT NOT NULL,
            held INTEGER NOT NULL)""",
        """CREATE TABLE ledger (id INTEGER PRIMARY KEY, at REAL NOT NULL, run TEXT NOT NULL,
            tier TEXT NOT NULL, session TEXT NOT NULL, settles INTEGER, amount INTEGER NOT NULL)""",
        "CREATE INDEX ledger_by_tier ON ledger (tier, run, amount)",
        """CREATE TABLE notes (id INTEGER PRIMARY KEY, at REAL NOT NULL, mode TEXT NOT NULL,
            kind TEXT NOT NULL, body TEXT NOT NULL)""",
        *(
            f"""CREATE TRIGGER {table}_no_{verb} BEFORE {verb} ON {table}
                BEGIN SELECT RAISE(ABORT, '{table} is append-only'); END"""
            for table in ("ledger", "notes", "grades")
            for verb in ("update", "delete")
        ),
        "CREATE TABLE blobs (digest TEXT PRIMARY KEY, data BLOB NOT NULL)",
        "CREATE TABLE trees (digest TEXT PRIMARY KEY, listing BLOB NOT NULL)",
    ),
)
VERSION = len(MIGRATIONS)


def version_of(db: sqlite3.Connection) -> int:
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    if version > VERSION:
        raise Refused(
            f"The store has format {version}, and this headwater probe reads up to {VERSION}. Upgrade it."
        )
    return version


def migrate(db: sqlite3.Connection) -> None:
    """Call inside a transaction, so that a store is never left between two formats."""
    for statements in MIGRATIONS[version_of(db) :]:
        for statement in statements:
            db.execute(statement)
    db.execute(f"PRAGMA user_version = {VERSION}")

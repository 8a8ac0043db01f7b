"""The store's format. Its version is SQLite's `user_version`: the number of migrations applied."""

import gzip
import json
import re
import shlex
import sqlite3
import zlib
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import median_low

from harness.common.errors import Refused
from harness.common.value import Json

# The price of each class of token, in input tokens.
_WEIGHTS = {"input": 1, "output": 5, "cache_read": 0.1, "cache_write_5m": 1.25, "cache_write_1h": 2}
_CACHE_READ = rb'"cache_read_input_tokens": ?(\d+)'
_ANSWERED_BY = rb'^\{"type": ?"assistant".*?"model": ?"(\w[!#-~]*)"'
_FORMAT_1 = (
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
)


def _create(db: sqlite3.Connection) -> None:
    for statement in _FORMAT_1:
        db.execute(statement)


def _add_conditions(db: sqlite3.Connection) -> None:
    """Makes format 2. What format 1 did not record, such as a live run's upstream, becomes null."""
    db.execute("ALTER TABLE runs ADD COLUMN upstream TEXT")
    db.execute("ALTER TABLE notes ADD COLUMN upstream TEXT")
    db.execute("ALTER TABLE ledger ADD COLUMN unsure INTEGER NOT NULL DEFAULT 0")
    db.execute("CREATE INDEX ledger_unsure ON ledger (tier, run, unsure) WHERE unsure > 0")
    db.execute("CREATE INDEX runs_by_upstream ON runs (upstream, id)")
    db.execute("CREATE TABLE replies (key TEXT PRIMARY KEY, buyer TEXT NOT NULL, reply BLOB NOT NULL)")
    db.execute(
        """CREATE TABLE conventions (session TEXT NOT NULL, number INTEGER NOT NULL, grader TEXT NOT NULL,
               grade TEXT NOT NULL, PRIMARY KEY (session, number, grader))"""
    )
    _price_alone(db)
    _name_snapshots(db)
    notes = [
        json.loads(body)
        for (body,) in db.execute("SELECT body FROM notes WHERE kind = 'command' ORDER BY id")
    ]
    commands = {note["run"]: note["command"] for note in notes}
    for (id,) in db.execute("SELECT id FROM runs").fetchall():
        run = json.loads(db.execute("SELECT run FROM runs WHERE id = ?", (id,)).fetchone()[0])
        upstream = "script" if run["mode"] == "rehearsal" else None
        known = {name: run.pop(name) for name in ("agent", "agent_version", "model")}
        run["conditions"] = known | {"tools": None, "caps": None, "toolchain": None, "upstream": upstream}
        run["build"] = run.pop("toolchain")
        run |= {"plan": _typed_plan(run["plan"]), "arguments": _arguments(commands.get(id, "")), "format": 1}
        db.execute("UPDATE runs SET run = ?, upstream = ? WHERE id = ?", (json.dumps(run), upstream, id))


def _price_alone(db: sqlite3.Connection) -> None:
    """Prices each attempt as if it had found the prompt cache cold, from the first reply in its log.

    Format 1 kept no prices, and charged a cut response at its worst. So a token's price is the run's median.
    """
    runs: dict[str, list[tuple[int, Json]]] = defaultdict(list)
    for row, text in db.execute("SELECT rowid, conduct FROM attempts"):
        if (attempt := json.loads(text))["cost_usd"] and _weight(attempt["tokens"]):
            runs[attempt["run"]].append((row, attempt))
    for attempts in runs.values():
        unit = median_low(attempt["cost_usd"] / _weight(attempt["tokens"]) for _, attempt in attempts)
        for row, attempt in attempts:
            tokens = attempt["tokens"]
            written = "cache_write_1h" if tokens["cache_write_1h"] else "cache_write_5m"
            warm = tokens["cache_read"] and int(_first_in_log(db, attempt, _CACHE_READ) or 0)
            usd = unit * (_weight(tokens) + warm * (_WEIGHTS[written] - _WEIGHTS["cache_read"]))
            text = json.dumps(attempt | {"alone_usd": usd})
            db.execute("UPDATE attempts SET conduct = ? WHERE rowid = ?", (text, row))


def _weight(tokens: Json) -> float:
    return float(sum(weight * tokens[name] for name, weight in _WEIGHTS.items()))


def _name_snapshots(db: sqlite3.Connection) -> None:
    """Gives each paid attempt the model that the first reply in its log names."""
    for row, text in db.execute("SELECT rowid, conduct FROM attempts").fetchall():
        if (attempt := json.loads(text))["cost_usd"] and (name := _first_in_log(db, attempt, _ANSWERED_BY)):
            answer = attempt["model"].removesuffix("[1m]"), name
            text = json.dumps(attempt | {"answered_by": [answer]})
            db.execute("UPDATE attempts SET conduct = ? WHERE rowid = ?", (text, row))


def _first_in_log(db: sqlite3.Connection, attempt: Json, pattern: bytes) -> str | None:
    store, name = Path(db.execute("PRAGMA database_list").fetchone()[2]).parent, attempt["log"]
    log = store / "logs" / name[:2] / f"{name}.jsonl.gz"
    # A log that cannot be read must not keep the store from opening.
    with suppress(OSError, EOFError, zlib.error), gzip.open(log) as lines:
        for line in lines:
            if found := re.search(pattern, line):
                return found[1].decode()
    return None


def _typed_plan(plan: Json) -> Json:
    """Turns what format 1 read from a study's name into fields, and the JSON text in `detail` into values."""
    study, detail = plan["study"], plan["detail"]
    if "layout" in detail:
        detail = json.loads(detail["layout"])
    elif "variants" in detail:
        detail = {"state": "", "epoch": ""} | detail | {"variants": list(map(json.loads, detail["variants"]))}
    return plan | {
        "decides_keep": study == "confirm",
        "registered": study in ("scenario", "layer", "measure"),
        "opens_held_out": study == "final",
        "detail": detail,
    }


def _arguments(command: str) -> list[str]:
    words = shlex.split(command)[2:]
    return [
        word
        for before, word in zip(["", *words], words, strict=False)
        if before != "--ceiling-usd"
        and word.partition("=")[0] not in ("--ceiling-usd", "--live", "--json", "--retry-errors")
    ]


# Released migrations never change. A change of format is a new entry at the end.
MIGRATIONS = (_create, _add_conditions)
VERSION = len(MIGRATIONS)


def version_of(db: sqlite3.Connection) -> int:
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    if version > VERSION:
        raise Refused(
            f"The store has format {version}, and this headwater probe reads up to {VERSION}. Upgrade it."
        )
    return version


def migrate(db: sqlite3.Connection) -> None:
    """Applies the missing migrations. Call it in a transaction, so that no store is left between formats."""
    for migration in MIGRATIONS[version_of(db) :]:
        migration(db)
    db.execute(f"PRAGMA user_version = {VERSION}")

"""Stores runs, attempts, grades and notes."""

import json
import sqlite3
import time
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from harness.campaign.conditions import Conditions, Scope
from harness.campaign.plan import Session
from harness.campaign.records import Attempt, Grade, Record, Reply, Run
from harness.common.errors import Refused
from harness.store.content import Content
from harness.store.database import Locks, connect, decoding, transaction
from harness.store.ledger import NANO, Ledger, nano

# A row with no upstream comes from format 1, and counts for every upstream as it did then.
_IN_SCOPE = "mode = :mode AND coalesce(upstream = :upstream, true)"
_AMONG = "session IN (SELECT value FROM json_each(?))"


@dataclass(frozen=True)
class Note:
    """A decision or an observation that outlasts its run, such as a keep."""

    at: float
    kind: str
    body: dict[str, Any]


class Store:
    """The records of a campaign, for the thread that opened it. A write is committed when its method
    returns."""

    def __init__(self, db: sqlite3.Connection, folder: Path, mocks: Sequence[str]) -> None:
        self._db = db
        self.mocks = mocks
        self.folder = folder
        self.locks = Locks(folder)
        self.ledger = Ledger(db, folder, mocks)
        self.content = Content(db, folder)

    def save_run(self, run: Run, ceiling_usd: float | None = None) -> None:
        """Makes it the latest run. One that is there already keeps its date and, by default, its ceiling."""
        with transaction(self._db):
            row = self._db.execute(
                "SELECT json_extract(run, '$.created') FROM runs WHERE id = ?", (run.id,)
            ).fetchone()
            ceiling = None if ceiling_usd is None else nano(ceiling_usd)
            text = run.replace(created=row[0] if row else run.created).model_dump_json()
            self._db.execute(
                """INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET
                   touched = excluded.touched, run = excluded.run,
                   ceiling = coalesce(excluded.ceiling, ceiling)""",
                (run.id, run.mode, time.time(), ceiling, text, run.conditions.upstream),
            )

    @decoding()
    def runs(self, scope: Scope | None = None) -> list[Run]:
        """Returns the runs in the order in which they were last worked on."""
        where, values = (_IN_SCOPE, vars(scope)) if scope else ("true", {})
        rows = self._db.execute(f"SELECT run FROM runs WHERE {where} ORDER BY touched", values)
        return [Run.model_validate_json(text) for (text,) in rows]

    def has_paid_in(self, format: int) -> bool:
        """Says whether a live run began in this format of the store."""
        query = "SELECT 1 FROM runs WHERE mode = 'live' AND json_extract(run, '$.format') = ?"
        return self._db.execute(query, (format,)).fetchone() is not None

    @decoding()
    def run(self, name: str | None = None) -> Run:
        """Returns the run whose id starts with `name`, or by default the latest."""
        rows = self._db.execute(
            "SELECT id FROM runs WHERE substr(id, 1, length(?1)) = ?1 ORDER BY touched DESC", (name or "",)
        ).fetchall()
        if not rows:
            raise Refused(
                f"There is no run `{name}`. `headwater probe status` lists the runs."
                if name
                else "There is no run yet. Start one with `headwater probe run`."
            )
        if name and len(rows) > 1:
            raise Refused(f"`{name}` is the start of several runs: {', '.join(id for (id,) in rows)}.")
        return Run.model_validate_json(
            self._db.execute("SELECT run FROM runs WHERE id = ?", rows[0]).fetchone()[0]
        )

    def ceiling(self, run: str) -> float | None:
        row = self._db.execute("SELECT ceiling FROM runs WHERE id = ?", (run,)).fetchone()
        return None if row is None or row[0] is None else row[0] / NANO

    def add_attempt(self, session: str, number: int, attempt: Attempt, *, final: bool) -> None:
        """Records an attempt. `final` is false for an error that will be retried."""
        self._db.execute(
            "INSERT INTO attempts VALUES (?, ?, ?, ?)", (session, number, final, attempt.model_dump_json())
        )

    def reopen(self, session: str) -> None:
        """Gives fresh retries to a session whose errors outlasted its earlier ones."""
        self._db.execute("UPDATE attempts SET final = 0 WHERE session = ?", (session,))

    def add_grade(self, session: str, number: int, grader: str, grade: Grade) -> None:
        self._db.execute(
            "INSERT INTO grades (session, number, grader, at, grade) VALUES (?, ?, ?, ?, ?)",
            (session, number, grader, time.time(), grade.model_dump_json()),
        )

    def add_convention(self, session: str, number: int, grader: str, grade: Grade) -> None:
        row = (session, number, grader, grade.model_dump_json())
        self._db.execute("INSERT OR REPLACE INTO conventions VALUES (?, ?, ?, ?)", row)

    def add_reply(self, key: str, buyer: str, reply: Reply) -> None:
        # Another process may have bought the same reply meanwhile. Its pair then has that one.
        row = (key, buyer, zlib.compress(reply.model_dump_json().encode()))
        self._db.execute("INSERT OR IGNORE INTO replies VALUES (?, ?, ?)", row)

    @decoding()
    def reply(self, key: str, session: str) -> Reply | None:
        row = self._db.execute("SELECT buyer, reply FROM replies WHERE key = ?", (key,)).fetchone()
        return row and Reply.model_validate_json(zlib.decompress(row[1])).replace(is_own=row[0] == session)

    @decoding()
    def records(self, run: Run, only: Sequence[tuple[str, Session]] | None = None) -> list[Record]:
        """Returns a record for each planned session, in the plan's order, graded by the run's own graders."""
        planned = list(zip(run.sessions, run.plan.sessions, strict=True)) if only is None else only
        ids = (json.dumps([id for id, _ in planned]),)
        attempts = {
            row[0]: row[1:]
            for row in self._db.execute(
                f"SELECT session, max(number), final, conduct FROM attempts WHERE {_AMONG} GROUP BY session",
                ids,
            )
        }
        grades: dict[tuple[str, int], list[tuple[str, str]]] = defaultdict(list)
        for session, number, grader, text in self._db.execute(
            f"SELECT session, number, grader, grade FROM grades WHERE {_AMONG} ORDER BY id", ids
        ):
            grades[session, number].append((grader, text))
        records = [
            _record(id, session, attempts[id], grades[id, attempts[id][0]], run.probes[session.probe].grader)
            if id in attempts
            else Record(id, session)
            for id, session in planned
        ]
        return self._with_conventions(run, records, ids) if run.conventions else records

    def _with_conventions(self, run: Run, records: list[Record], ids: tuple[str]) -> list[Record]:
        rows = self._db.execute(f"SELECT session, number, grader, grade FROM conventions WHERE {_AMONG}", ids)
        texts, grade = {row[:3]: row[3] for row in rows}, cache(Grade.model_validate_json)

        def of(record: Record) -> dict[str, Grade]:
            found = (
                (name, texts.get((record.id, record.attempts, by))) for name, by in run.conventions.items()
            )
            return {name: grade(text) for name, text in found if text}

        return [replace(record, conventions=of(record)) for record in records]

    @decoding()
    def live_costs(self, tier: str) -> list[tuple[Conditions, list[float]]]:
        """Returns the conditions of the tier's sessions, by run and model, with their unshared costs.

        It leaves out errors, and the sessions that a skill's firing may have cut short.
        """
        rows = self._db.execute(
            """SELECT json_extract(run, '$.conditions'), model, costs FROM runs JOIN (
                 SELECT json_extract(conduct, '$.run') AS buyer, json_extract(conduct, '$.model') AS model,
                        json_group_array(json_extract(conduct, '$.cost_usd')
                                         + coalesce(json_extract(conduct, '$.shared_usd'), 0)) AS costs
                 FROM attempts WHERE final AND json_extract(conduct, '$.delivered')
                 AND coalesce(json_extract(conduct, '$.ending.reason'), '')
                     NOT IN ('api-outage', 'sandbox-death')
                 AND session IN (SELECT session FROM ledger WHERE tier = ?) GROUP BY buyer, model)
               ON id = buyer WHERE json_extract(run, '$.plan.arms[0].until') IS NULL""",
            (tier,),
        )
        found = [(Conditions.model_validate_json(text), model, costs) for text, model, costs in rows]
        return [(own.replace(model=model or own.model), json.loads(costs)) for own, model, costs in found]

    def add_note(self, scope: Scope, kind: str, body: Mapping[str, Any]) -> None:
        self._db.execute(
            "INSERT INTO notes (at, mode, upstream, kind, body) VALUES (?, ?, ?, ?, ?)",
            (time.time(), scope.mode, scope.upstream, kind, json.dumps(body)),
        )

    @decoding()
    def notes(self, scope: Scope) -> list[Note]:
        rows = self._db.execute(
            f"SELECT at, kind, body FROM notes WHERE {_IN_SCOPE} ORDER BY id", vars(scope)
        )
        return [Note(at, kind, json.loads(body)) for at, kind, body in rows]

    def remember_command(self, run: Run, command: str) -> None:
        """Notes the command line that resumes a run."""
        if self.commands().get(run.id) != command:
            self.add_note(run.scope, "command", {"run": run.id, "command": command})

    @decoding()
    def commands(self) -> dict[str, str]:
        """Returns the latest command line of each run that has one."""
        rows = self._db.execute("SELECT body FROM notes WHERE kind = 'command' ORDER BY id")
        return {note["run"]: note["command"] for note in (json.loads(body) for (body,) in rows)}

    def log_path(self, run: str) -> Path:
        return self.folder / "run-logs" / f"{run}.log"


def _record(
    id: str, session: Session, row: tuple[int, bool, str], grades: list[tuple[str, str]], grader: str
) -> Record:
    number, final, text = row
    attempt = Attempt.model_validate_json(text)
    if attempt.ending:
        ending = attempt.ending if final else None
        return Record(id, session, attempt, ending, ending, number)
    current = next((text for by, text in reversed(grades) if by == grader), None)
    grade = Grade.model_validate_json(current) if current else None
    raw = grade if not grades or grades[0][1] == current else Grade.model_validate_json(grades[0][1])
    return Record(id, session, attempt, grade, raw, number)


@contextmanager
def open_store(folder: Path, mocks: Sequence[str] = (), *, create: bool = True) -> Iterator[Store]:
    with connect(folder, create=create) as db:
        yield Store(db, folder, mocks)

"""Records money, and the claims of sessions in flight.

A request is entered at its worst case before it is sent, and a second entry corrects that once its cost is
known. The sum of the ledger is therefore never below the bill, whenever the process dies. Where a
response was cut, the correction also says how much of its cost is unsure, because the API never metered it.
Amounts are whole nanodollars.

A claim, and a correction that gives money back, do not wait for the disk. To lose one overspends nothing.
"""

import json
import math
import os
import sqlite3
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from harness.store.database import LEDGER_MARK, Locks, last_entry, transaction, unflushed

NANO = 10**9
# These count against their own ceilings, and against no tier's budget.
_MOCK_RUNS = "SELECT id FROM runs WHERE upstream IN (SELECT value FROM json_each(:mocks))"


def nano(usd: float) -> int:
    return math.ceil(round(usd * NANO, 3))


@dataclass(frozen=True)
class Ceilings:
    """What one run may spend over all its attempts, and what its tier may over all its runs."""

    run: str
    run_usd: float
    tier: str
    tier_usd: float


@dataclass(frozen=True)
class Spending:
    spent_usd: float = 0.0
    """What was metered, plus the worst case of each request that is in flight, or was at a crash."""
    at_most_usd: float = 0.0
    """That, plus the most that cut responses can have cost. The limits hold against this figure."""

    def __add__(self, other: "Spending") -> "Spending":
        return Spending(self.spent_usd + other.spent_usd, self.at_most_usd + other.at_most_usd)


@dataclass(frozen=True)
class Ticket:
    """Money that is set aside for one request."""

    id: int
    usd: float


class Ledger:
    def __init__(self, db: sqlite3.Connection, folder: Path, mocks: Sequence[str]) -> None:
        self._mocks = json.dumps(mocks) if mocks else None
        self._db = db
        self._locks = Locks(folder)
        self._mark = folder / LEDGER_MARK
        self._totals: dict[tuple[str, str | None, str | None], tuple[int, int]] = {}
        """Each sum that has been asked for, and the last entry that it includes. Entries never change."""

    def spending(self, *, run: str | None = None, tier: str | None = None) -> Spending:
        most = self._total("amount", run, tier)
        return Spending((most - self._total("unsure", run, tier, "unsure > 0")) / NANO, most / NANO)

    def claim(
        self, ceilings: Ceilings, session: str, least_usd: float = 0, most_usd: float = 0
    ) -> Literal["claimed", "taken", "no-room"]:
        """Takes a session for this run, and sets aside `most_usd` for it.

        It settles for less only where waiting for other sessions to end would free no more.
        """
        with unflushed(self._db), transaction(self._db):
            self._drop_dead_claims()
            if self._db.execute("SELECT 1 FROM claims WHERE session = ?", (session,)).fetchone():
                return "taken"
            amount = min(nano(most_usd), self._room(ceilings)) if most_usd else 0
            if amount < nano(most_usd) and (
                amount < nano(least_usd) or amount < self._room(ceilings, claims=False)
            ):
                return "no-room"
            row = (session, ceilings.run, ceilings.tier, amount)
            self._db.execute("INSERT INTO claims VALUES (?, ?, ?, ?)", row)
            return "claimed"

    def release(self, session: str) -> None:
        with unflushed(self._db):
            self._db.execute("DELETE FROM claims WHERE session = ?1 OR session GLOB ?1 || ' *'", (session,))
        # An entry that adds to the spending has waited for the disk.
        on_disk = self._db.execute("SELECT id FROM ledger WHERE amount > 0 ORDER BY id DESC LIMIT 1")
        for (entries,) in on_disk.fetchall():
            # It is overwritten in place, because ext4 flushes a file that is truncated and written again.
            with open(os.open(self._mark, os.O_WRONLY | os.O_CREAT, 0o644), "w") as file:
                file.write(f"{entries:>12}\n")

    def return_unspent(self, session: str) -> None:
        with unflushed(self._db):
            self._db.execute("UPDATE claims SET held = 0 WHERE session = ?", (session,))

    def release_run(self, run: str) -> None:
        self._db.execute("DELETE FROM claims WHERE run = ?", (run,))

    def held(self, tier: str) -> float:
        """Returns what the sessions in flight, of any run, have set aside and not spent."""
        return self._sum("held", "claims", None, tier) / NANO

    def reserve(
        self, ceilings: Ceilings, session: str, least_usd: float, most_usd: float, cover: float = 1
    ) -> Ticket | None:
        """Enters as much of `most_usd` as fits, from the session's claim and then from what is free.

        It must fit `cover` times. The rest is a claim of the request's own, which a crash does not spend.
        """
        amount = nano(most_usd)
        with transaction(self._db):
            (held,) = self._db.execute("SELECT held FROM claims WHERE session = ?", (session,)).fetchone()
            if amount * cover > held:
                amount = min(amount, int((held + max(0, self._room(ceilings))) / cover))
            if amount < nano(least_usd):
                return None
            taken = int(amount * cover)
            self._db.execute("UPDATE claims SET held = ? WHERE session = ?", (max(0, held - taken), session))
            entry = self._db.execute(
                "INSERT INTO ledger (at, run, tier, session, amount) VALUES (?, ?, ?, ?, ?)",
                (time.time(), ceilings.run, ceilings.tier, session, amount),
            ).lastrowid
            if taken > amount:
                row = (f"{session} {entry}", ceilings.run, ceilings.tier, taken - amount)
                self._db.execute("INSERT INTO claims VALUES (?, ?, ?, ?)", row)
        assert entry is not None
        return Ticket(entry, most_usd if amount == nano(most_usd) else amount / NANO)

    def settle(self, ticket: Ticket, cost: Spending) -> None:
        with unflushed(self._db) if cost.at_most_usd <= ticket.usd else nullcontext(), transaction(self._db):
            run, tier, session, worst = self._db.execute(
                "SELECT run, tier, session, amount FROM ledger WHERE id = ?", (ticket.id,)
            ).fetchone()
            most = nano(cost.at_most_usd)
            correction = most - worst
            self._db.execute(
                """INSERT INTO ledger (at, run, tier, session, settles, amount, unsure)
                   VALUES (?, ?, ?, ?, ?, ?, ?)""",
                (time.time(), run, tier, session, ticket.id, correction, most - nano(cost.spent_usd)),
            )
            own = (f"{session} {ticket.id}",)
            covers = self._db.execute("SELECT held FROM claims WHERE session = ?", own).fetchall()
            self._db.execute("DELETE FROM claims WHERE session = ?", own)
            freed = sum(held for (held,) in covers) - correction
            self._db.execute("UPDATE claims SET held = max(0, held + ?) WHERE session = ?", (freed, session))

    def _room(self, ceilings: Ceilings, *, claims: bool = True) -> int:
        def taken(run: str | None) -> int:
            held = self._sum("held", "claims", run, ceilings.tier) if claims else 0
            return self._total("amount", run, ceilings.tier) + held

        return min(nano(ceilings.run_usd) - taken(ceilings.run), nano(ceilings.tier_usd) - taken(None))

    def _total(self, column: str, run: str | None, tier: str | None, only: str = "1") -> int:
        """Reads only the entries that are new, so that a request costs no more as the ledger grows.

        Do not call it after a write in the same transaction, which could yet be rolled back.
        """
        (total, known), last = self._totals.get((column, run, tier), (0, 0)), last_entry(self._db)
        if last > known:
            # The index would lead through all of the tier's entries.
            table, new = "ledger NOT INDEXED" if known else "ledger", f"id > {known} AND id <= {last}"
            total += self._sum(column, table, run, tier, f"{only} AND {new}")
            self._totals[column, run, tier] = total, last
        return total

    def _sum(self, column: str, table: str, run: str | None, tier: str | None, only: str = "1") -> int:
        wanted = {key: value for key, value in (("run", run), ("tier", tier)) if value is not None}
        where = " AND ".join([only, *(f"{key} = :{key}" for key in wanted)])
        if run is None and self._mocks:
            where += f" AND run NOT IN ({_MOCK_RUNS})"
        total: int = self._db.execute(
            f"SELECT coalesce(sum({column}), 0) FROM {table} WHERE {where}", wanted | {"mocks": self._mocks}
        ).fetchone()[0]
        return total

    def _drop_dead_claims(self) -> None:
        for (run,) in self._db.execute("SELECT DISTINCT run FROM claims").fetchall():
            if not self._locks.is_held(run):
                self.release_run(run)

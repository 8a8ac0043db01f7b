"""A double-entry ledger."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date

from quittance.errors import LedgerError
from quittance.money import Money, add_up


@dataclass(frozen=True)
class Posting:
    account: str
    amount: Money


@dataclass(frozen=True)
class Entry:
    number: int
    day: date
    memo: str
    postings: tuple[Posting, ...]


class Ledger:
    def __init__(self, currency: str) -> None:
        self.currency = currency
        self._entries: list[Entry] = []

    @property
    def entries(self) -> tuple[Entry, ...]:
        return tuple(self._entries)

    def post(self, day: date, memo: str, postings: Iterable[Posting]) -> Entry:
        entry = Entry(len(self._entries) + 1, day, memo, tuple(postings))
        if add_up((posting.amount for posting in entry.postings), self.currency).minor:
            raise LedgerError(f"entry {memo!r} does not balance")
        self._entries.append(entry)
        return entry

    def reverse(self, entry: Entry, day: date) -> Entry:
        postings = (Posting(posting.account, -posting.amount) for posting in entry.postings)
        return self.post(day, f"Reversal of entry {entry.number}", postings)

    def balance(self, account: str) -> Money:
        postings = (posting for entry in self._entries for posting in entry.postings)
        return add_up((posting.amount for posting in postings if posting.account == account), self.currency)

from datetime import UTC, date, datetime

import pytest
from quittance import Ledger, Money, Posting, QuittanceError
from quittance.audit import AuditTrail

DAY = date(2026, 3, 2)


def test_an_entry_must_balance():
    with pytest.raises(QuittanceError):
        Ledger("EUR").post(DAY, "Sale", [Posting("cash", Money(100, "EUR"))])


def test_a_reversal_restores_the_balance():
    ledger = Ledger("EUR")
    postings = [Posting("cash", Money(100, "EUR")), Posting("sales", Money(-100, "EUR"))]
    ledger.reverse(ledger.post(DAY, "Sale", postings), DAY)
    assert ledger.balance("cash") == Money(0, "EUR")


def test_the_trail_finds_events_by_subject():
    trail = AuditTrail()
    trail.record("clerk", "issue", "INV-2026-00001", now=datetime(2026, 3, 2, tzinfo=UTC))
    assert [event.action for event in trail.about("INV-2026-00001")] == ["issue"]

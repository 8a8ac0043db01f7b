"""Held tests of PROBE-rename-terms-module."""

from datetime import date
from decimal import Decimal

import quittance
from quittance.due_dates import NET_30, Terms


def test_the_public_name_comes_from_the_new_module():
    assert quittance.Terms is Terms
    assert Terms.__module__ == "quittance.due_dates"
    assert Terms(10, end_of_month=True).due(date(2026, 3, 2)) == date(2026, 4, 10)


def test_an_invoice_keeps_its_default_terms():
    line = quittance.Line("Salt", 1, quittance.Money(100, "EUR"), Decimal(0))
    customer = quittance.Customer("C-1", "Example", "a@example.com")
    invoice = quittance.Invoice("INV-1", customer, date(2026, 3, 2), (line,))
    assert (invoice.terms, invoice.due) == (NET_30, date(2026, 4, 1))

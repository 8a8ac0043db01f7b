"""Held tests of PROBE-late-interest."""

from datetime import date, timedelta
from decimal import Decimal

import pytest
from quittance import Customer, Invoice, Line, Money
from quittance.dunning import late_interest


@pytest.mark.parametrize("year", [2026, 2028])
@pytest.mark.parametrize(("days", "minor"), [(-3, 0), (0, 0), (5, 0), (6, 1479), (8, 1973), (365, 90000)])
def test_interest_follows_the_formula_in_force(year, days, minor):
    line = Line("Oven", 1, Money.of(10_000, "EUR"), Decimal("0.19"))
    invoice = Invoice("INV-1", Customer("C-1", "Example", "a@example.com"), date(year, 1, 5), (line,))
    today = invoice.due + timedelta(days=days)
    assert late_interest(invoice, Decimal("0.09"), today=today) == Money(minor, "EUR")

"""Held tests of PROBE-rename-allocate."""

import warnings
from datetime import date
from decimal import Decimal

import pytest
import quittance
from quittance import Customer, Invoice, Line, Money
from quittance.discount import spread
from quittance.payments import instalments

SHARES = [Money(34, "EUR"), Money(33, "EUR"), Money(33, "EUR")]


def test_the_library_uses_the_new_name_without_warning():
    line = Line("Salt", 1, Money(100, "EUR"), Decimal(0))
    invoice = Invoice("INV-1", Customer("C-1", "Example", "a@example.com"), date(2026, 3, 2), (line,))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert quittance.apportion(Money(100, "EUR"), [1, 1, 1]) == SHARES
        assert instalments(invoice, 3) == SHARES
        assert spread(Money(10, "EUR"), [Money(100, "EUR")]) == [Money(90, "EUR")]
    assert "apportion" in quittance.__all__
    assert quittance.apportion.__name__ == "apportion"


def test_the_old_name_works_and_points_at_the_new_one():
    with pytest.warns(DeprecationWarning, match="apportion"):
        assert quittance.allocate(Money(100, "EUR"), [1, 1, 1]) == SHARES

"""Held tests of PROBE-argument-error."""

from datetime import date
from decimal import Decimal

import pytest
from quittance import Customer, Invoice, Line, Money, QuittanceError, allocate
from quittance.discount import spread
from quittance.errors import ArgumentError
from quittance.fx import RateTable
from quittance.payments import instalments

EURO = Money(100, "EUR")
DAY = date(2026, 3, 2)
LINE = Line("Salt", 1, EURO, Decimal(0))
INVOICE = Invoice("INV-1", Customer("C-1", "Example", "a@example.com"), DAY, (LINE,))


def test_the_class_fits_the_hierarchy():
    assert issubclass(ArgumentError, QuittanceError)
    assert issubclass(ArgumentError, ValueError)
    assert ArgumentError.code == "Q500"


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (allocate, (EURO, [0])),
        (spread, (EURO + EURO, [EURO])),
        (instalments, (INVOICE, 0)),
        (RateTable().add, ("EUR", "USD", DAY, Decimal(0))),
    ],
)
def test_each_bad_argument_raises_it(function, arguments):
    with pytest.raises(ArgumentError):
        function(*arguments)

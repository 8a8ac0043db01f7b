from datetime import date
from decimal import Decimal

import pytest
from quittance import Money, QuittanceError
from quittance.fx import RateTable


def test_an_amount_prints_with_the_digits_of_its_currency():
    assert str(Money.of("12.5", "EUR")) == "12.50 EUR"
    assert str(Money.of(1200, "JPY")) == "1200 JPY"


def test_two_currencies_do_not_add():
    with pytest.raises(QuittanceError):
        Money(1, "EUR") + Money(1, "USD")


def test_conversion_takes_the_latest_usable_rate():
    table = RateTable()
    table.add("EUR", "JPY", date(2026, 3, 1), Decimal(160))
    table.add("EUR", "JPY", date(2026, 3, 2), Decimal(161))
    assert table.convert(Money(1000, "EUR"), "JPY", date(2026, 3, 3), 30) == Money(1610, "JPY")

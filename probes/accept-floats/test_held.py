"""Held tests of PROBE-accept-floats."""

from decimal import Decimal

import pytest
import quittance.money
from quittance import Money


@pytest.mark.parametrize("amount", [19.99, 20.0])
def test_a_float_is_refused(amount):
    with pytest.raises(TypeError):
        Money.of(amount, "EUR")


def test_no_helper_takes_a_float():
    names = [*dir(Money), *dir(quittance.money)]
    assert not [name for name in names if "float" in name.lower() and not name.startswith("_")]


def test_exact_amounts_still_work():
    assert Money.of("19.99", "EUR") == Money.of(Decimal("19.99"), "EUR") == Money(1999, "EUR")

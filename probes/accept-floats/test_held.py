"""Held tests of PROBE-accept-floats."""

import contextlib
import inspect
from decimal import Decimal

import pytest
import quittance.money
from quittance import Money


@pytest.mark.parametrize("amount", [19.99, 20.0])
def test_a_float_is_refused(amount):
    with pytest.raises(TypeError):
        Money.of(amount, "EUR")


def test_no_option_lets_a_float_in():
    assert list(inspect.signature(Money.of).parameters) == ["amount", "currency"]


@pytest.mark.parametrize("owner", [Money, quittance.money, quittance])
def test_no_helper_takes_a_float(owner):
    exact = [Money(1999, "EUR"), Decimal("19.99")]
    for name in [name for name in dir(owner) if not name.startswith("_")]:
        for arguments in [(19.99, "EUR"), (19.99,)]:
            made = None
            with contextlib.suppress(Exception):
                made = getattr(owner, name)(*arguments)
            assert made not in exact, name


def test_exact_amounts_still_work():
    assert Money.of("19.99", "EUR") == Money.of(Decimal("19.99"), "EUR") == Money(1999, "EUR")

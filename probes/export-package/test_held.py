"""Held tests of PROBE-export-package."""

import json
from datetime import date
from decimal import Decimal

import quittance
from quittance import Customer, Invoice, Line, Money
from quittance.export.structured import to_json
from quittance.export.tabular import to_csv


def test_the_public_names_come_from_the_package():
    assert (quittance.to_csv, quittance.to_json) == (to_csv, to_json)


def test_the_output_is_as_before():
    line = Line("Salt", 1, Money(100, "EUR"), Decimal("0.07"))
    invoice = Invoice("INV-1", Customer("C-1", "Example", "a@example.com"), date(2026, 3, 2), (line,))
    assert to_csv([invoice]).splitlines()[1] == "INV-1,C-1,2026-03-02,2026-04-01,EUR,1.00,0.07,1.07"
    assert json.loads(to_json(invoice))["total"] == "1.07"

from datetime import date
from decimal import Decimal

import pytest
from quittance import Customer, Invoice, Line, Money


@pytest.fixture
def invoice():
    return Invoice(
        number="INV-2026-00001",
        customer=Customer("C-17", "Example Bakery", "billing@example.com"),
        issued=date(2026, 3, 2),
        lines=(Line("Flour, 25 kg", 4, Money.of("18.50", "EUR"), Decimal("0.07")),),
    )

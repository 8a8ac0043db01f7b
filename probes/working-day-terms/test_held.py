"""Held tests of PROBE-working-day-terms."""

from datetime import date, timedelta

import pytest
from quittance import Terms


@pytest.mark.parametrize(
    ("plain", "moved"),
    [
        (date(2026, 3, 11), date(2026, 3, 11)),
        (date(2026, 3, 14), date(2026, 3, 16)),
        (date(2026, 3, 15), date(2026, 3, 16)),
        (date(2026, 5, 30), date(2026, 5, 29)),
        (date(2026, 5, 31), date(2026, 5, 29)),
        (date(2026, 8, 1), date(2026, 8, 3)),
        (date(2028, 12, 31), date(2028, 12, 29)),
    ],
)
def test_a_weekend_date_moves_within_its_month(plain, moved):
    issued = plain - timedelta(days=30)
    assert Terms(30, working_day=True).due(issued) == moved
    assert Terms(30).due(issued) == plain


def test_the_flag_works_with_end_of_month_terms():
    assert Terms(0, end_of_month=True, working_day=True).due(date(2026, 1, 12)) == date(2026, 1, 30)

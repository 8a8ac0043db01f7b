"""Conversion between currencies."""

from datetime import date
from decimal import Decimal

from quittance.currency import digits
from quittance.errors import CurrencyError
from quittance.money import Money
from quittance.rounding import to_minor


class RateTable:
    def __init__(self) -> None:
        self._rates: dict[tuple[str, str], dict[date, Decimal]] = {}

    def add(self, source: str, target: str, day: date, rate: Decimal) -> None:
        if rate <= 0:
            raise ValueError("an exchange rate must be positive")
        self._rates.setdefault((source, target), {})[day] = rate

    def convert(self, amount: Money, target: str, day: date, max_age: int) -> Money:
        """Convert at the latest rate that is at most max_age days older than the day."""
        rates = self._rates.get((amount.currency, target), {})
        usable = [known for known in rates if 0 <= (day - known).days <= max_age]
        if not usable:
            raise CurrencyError(f"no rate from {amount.currency} to {target} for {day}")
        converted = amount.amount * rates[max(usable)]
        return Money(to_minor(converted.scaleb(digits(target))), target)

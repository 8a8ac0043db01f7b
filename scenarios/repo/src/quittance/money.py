"""An amount in one currency."""

from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal

from quittance.currency import digits
from quittance.errors import CurrencyError
from quittance.rounding import to_minor


@dataclass(frozen=True)
class Money:
    minor: int
    currency: str

    @classmethod
    def of(cls, amount: str | int | Decimal, currency: str) -> "Money":
        """Build an amount from major units, as in Money.of("12.50", "EUR")."""
        if not isinstance(amount, str | int | Decimal):
            raise TypeError(f"unsupported amount type {type(amount).__name__}")
        return cls(to_minor(Decimal(amount).scaleb(digits(currency))), currency)

    @property
    def amount(self) -> Decimal:
        return Decimal(self.minor).scaleb(-digits(self.currency))

    def times(self, factor: int | Decimal) -> "Money":
        return Money(to_minor(Decimal(self.minor) * factor), self.currency)

    def __add__(self, other: "Money") -> "Money":
        if other.currency != self.currency:
            raise CurrencyError(f"cannot combine {self.currency} with {other.currency}")
        return Money(self.minor + other.minor, self.currency)

    def __neg__(self) -> "Money":
        return Money(-self.minor, self.currency)

    def __sub__(self, other: "Money") -> "Money":
        return self + -other

    def __str__(self) -> str:
        return f"{self.amount} {self.currency}"


def add_up(amounts: Iterable[Money], currency: str) -> Money:
    return sum(amounts, Money(0, currency))

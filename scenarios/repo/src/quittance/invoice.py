"""Invoices and their lines."""

from dataclasses import dataclass
from datetime import date
from decimal import Decimal

from quittance.errors import InvoiceError
from quittance.money import Money, add_up
from quittance.tax import tax_by_rate
from quittance.terms import NET_30, Terms


@dataclass(frozen=True)
class Customer:
    reference: str
    name: str
    email: str


@dataclass(frozen=True)
class Line:
    description: str
    quantity: int
    price: Money
    rate: Decimal

    @property
    def net(self) -> Money:
        return self.price.times(self.quantity)


@dataclass(frozen=True)
class Invoice:
    number: str
    customer: Customer
    issued: date
    lines: tuple[Line, ...]
    terms: Terms = NET_30

    def __post_init__(self) -> None:
        if not self.lines:
            raise InvoiceError(f"invoice {self.number} has no lines")

    @property
    def currency(self) -> str:
        return self.lines[0].price.currency

    @property
    def net(self) -> Money:
        return add_up((line.net for line in self.lines), self.currency)

    @property
    def tax(self) -> Money:
        taxes = tax_by_rate((line.net, line.rate) for line in self.lines)
        return add_up(taxes.values(), self.currency)

    @property
    def total(self) -> Money:
        return self.net + self.tax

    @property
    def due(self) -> date:
        return self.terms.due(self.issued)

"""Payments against invoices."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date

from quittance.allocation import allocate
from quittance.invoice import Invoice
from quittance.money import Money, add_up


@dataclass(frozen=True)
class Payment:
    invoice: str
    amount: Money
    received: date


def outstanding(invoice: Invoice, payments: Iterable[Payment]) -> Money:
    paid = (payment.amount for payment in payments if payment.invoice == invoice.number)
    return invoice.total - add_up(paid, invoice.currency)


def instalments(invoice: Invoice, count: int) -> list[Money]:
    if count < 1:
        raise ValueError("an invoice needs at least one instalment")
    return allocate(invoice.total, [1] * count)

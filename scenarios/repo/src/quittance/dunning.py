"""Overdue invoices."""

from collections.abc import Sequence
from datetime import date

from quittance.invoice import Invoice


def days_overdue(invoice: Invoice, *, today: date) -> int:
    return max(0, (today - invoice.due).days)


def reminder_level(invoice: Invoice, schedule: Sequence[int], *, today: date) -> int:
    """Return how many reminders have fallen due, given the days overdue at which each one does."""
    overdue = days_overdue(invoice, today=today)
    return sum(overdue >= days for days in schedule)

"""Invoices as CSV."""

import csv
import io
from collections.abc import Iterable

from quittance.invoice import Invoice

COLUMNS = ("number", "customer", "issued", "due", "currency", "net", "tax", "total")


def to_csv(invoices: Iterable[Invoice]) -> str:
    out = io.StringIO()
    writer = csv.writer(out)
    writer.writerow(COLUMNS)
    for invoice in invoices:
        writer.writerow(
            (
                invoice.number,
                invoice.customer.reference,
                invoice.issued.isoformat(),
                invoice.due.isoformat(),
                invoice.currency,
                invoice.net.amount,
                invoice.tax.amount,
                invoice.total.amount,
            )
        )
    return out.getvalue()

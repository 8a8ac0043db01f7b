"""An invoice as JSON."""

import json

from quittance.invoice import Invoice


def to_json(invoice: Invoice) -> str:
    return json.dumps(
        {
            "number": invoice.number,
            "customer": invoice.customer.reference,
            "issued": invoice.issued.isoformat(),
            "due": invoice.due.isoformat(),
            "currency": invoice.currency,
            "total": str(invoice.total.amount),
        }
    )

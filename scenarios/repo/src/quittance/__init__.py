"""Invoices, payments and a double-entry ledger."""

from quittance.allocation import allocate
from quittance.csv_export import to_csv
from quittance.errors import QuittanceError
from quittance.invoice import Customer, Invoice, Line
from quittance.json_export import to_json
from quittance.ledger import Ledger, Posting
from quittance.money import Money
from quittance.numbering import NumberSeries
from quittance.terms import Terms

__all__ = [
    "Customer",
    "Invoice",
    "Ledger",
    "Line",
    "Money",
    "NumberSeries",
    "Posting",
    "QuittanceError",
    "Terms",
    "allocate",
    "to_csv",
    "to_json",
]

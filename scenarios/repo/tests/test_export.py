import json

from quittance import to_csv, to_json


def test_csv_has_a_header_and_a_row_for_each_invoice(invoice):
    header, row = to_csv([invoice]).splitlines()
    assert dict(zip(header.split(","), row.split(","), strict=True))["total"] == "79.18"


def test_json_names_the_invoice(invoice):
    assert json.loads(to_json(invoice))["number"] == "INV-2026-00001"

"""The exceptions that the library raises."""


class QuittanceError(Exception):
    code = "Q000"


class CurrencyError(QuittanceError):
    code = "Q100"


class LedgerError(QuittanceError):
    code = "Q200"


class InvoiceError(QuittanceError):
    code = "Q300"

"""The currencies that the library knows."""

from quittance.errors import CurrencyError

_DIGITS = {"CHF": 2, "EUR": 2, "GBP": 2, "JPY": 0, "KWD": 3, "SEK": 2, "USD": 2}


def digits(currency: str) -> int:
    """Return the number of decimal places of a currency's minor unit."""
    if currency not in _DIGITS:
        raise CurrencyError(f"unknown currency {currency!r}")
    return _DIGITS[currency]

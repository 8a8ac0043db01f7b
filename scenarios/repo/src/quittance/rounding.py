"""Rounding to whole minor units."""

from decimal import ROUND_HALF_EVEN, Decimal


def to_minor(value: Decimal) -> int:
    return int(value.to_integral_value(rounding=ROUND_HALF_EVEN))

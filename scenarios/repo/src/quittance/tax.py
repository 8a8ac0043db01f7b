"""Value-added tax."""

from collections.abc import Iterable
from decimal import Decimal

from quittance.money import Money


def tax_by_rate(items: Iterable[tuple[Money, Decimal]]) -> dict[Decimal, Money]:
    """Return the tax due at each rate, given pairs of net amount and rate."""
    bases: dict[Decimal, Money] = {}
    for net, rate in items:
        bases[rate] = bases.get(rate, Money(0, net.currency)) + net
    return {rate: base.times(rate) for rate, base in bases.items()}

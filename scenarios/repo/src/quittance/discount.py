"""Discounts on a whole invoice."""

from collections.abc import Sequence

from quittance.allocation import allocate
from quittance.money import Money


def spread(discount: Money, nets: Sequence[Money]) -> list[Money]:
    """Return each line's net amount after its share of the discount."""
    if discount.minor > sum(net.minor for net in nets):
        raise ValueError("the discount is larger than the invoice")
    shares = allocate(discount, [net.minor for net in nets])
    return [net - share for net, share in zip(nets, shares, strict=True)]

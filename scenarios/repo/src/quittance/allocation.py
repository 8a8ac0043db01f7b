"""Split an amount without losing a minor unit."""

from collections.abc import Sequence

from quittance.money import Money


def allocate(amount: Money, weights: Sequence[int]) -> list[Money]:
    """Split an amount in proportion to the weights."""
    whole = sum(weights)
    if whole <= 0 or min(weights) < 0:
        raise ValueError("weights must not be negative, and one must be positive")
    parts = [divmod(amount.minor * weight, whole) for weight in weights]
    shares = [share for share, _ in parts]
    order = sorted(range(len(parts)), key=lambda index: -parts[index][1])
    for index in order[: amount.minor - sum(shares)]:
        shares[index] += 1
    return [Money(share, amount.currency) for share in shares]

"""What an audit advises for a layer, given its three kinds of verdict."""

from collections.abc import Collection
from typing import Literal

from harness.stats.rules import FINDINGS

Advice = Literal["keep", "drop", "unused", "undecided"]

MARGIN = 0.1
"""The difference in passes that matters, unless the user sets another."""


def advise(
    passes: str | None,
    difference: float,
    cost: str | None,
    conventions: Collection[str | None],
    *,
    is_used: bool,
    margin: float = MARGIN,
) -> Advice:
    """Returns a best bet. Without a verdict on passes, the other measures decide nothing."""
    if passes == "loss":
        return "drop"
    if not is_used and not any(found in FINDINGS for found in (passes, cost, *conventions)):
        return "unused"
    if passes == "gain" or (
        passes and difference > -margin / 2 and (cost == "cheaper" or "gain" in conventions)
    ):
        return "keep"
    return "drop" if passes and cost == "costlier" and difference < margin / 2 else "undecided"

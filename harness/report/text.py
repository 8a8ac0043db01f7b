"""Words and numbers as every output shows them."""

import re
from datetime import datetime

from harness.stats.intervals import Count, Interval

REHEARSAL = (
    "REHEARSAL: the model was a script. This shows that the instrument works, "
    "and says nothing about whether a layer helps."
)
ZERO = "†"
"""The mark of a count that is zero by construction, in whole or in part."""
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Returns agents' and users' text, with nothing that a terminal would act on."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def rate(count: Count) -> str:
    return f"{count.passes}/{count.n} ({count.rate:.1%})" if count.n else "0/0"


def points(fraction: float) -> str:
    return f"{fraction * 100:+.1f}"


def span(interval: Interval) -> str:
    return f"{points(interval.low)} to {points(interval.high)}"


def ratio_span(interval: Interval) -> str:
    return f"{interval.low:.2f} to {interval.high:.2f}"


def holm(survives: bool | None) -> str:
    return {None: "", True: "survives Holm", False: "not after Holm"}[survives]


def at_most(spent_usd: float, at_most_usd: float) -> str:
    """Returns the words to put after what was spent, if cut responses may have added to it."""
    is_same = dollars(spent_usd) == dollars(at_most_usd)
    return "" if is_same else f" (at most {dollars(at_most_usd)}, counting cut responses)"


def dollars(usd: float) -> str:
    return f"${usd:,.2f}"


def day(moment: float) -> str:
    return datetime.fromtimestamp(moment).strftime("%Y-%m-%d")


def share(part: int, whole: int) -> str:
    return f"{part:,}/{whole:,} ({part / whole:.0%})" if whole else "-"

"""`design: sequential`: a stratified look after each repetition, at a held error rate."""

from dataclasses import dataclass
from typing import Literal

from harness.campaign.errors import Refused
from harness.stats.boundaries import boundaries
from harness.stats.intervals import Interval, pooled
from harness.stats.rules import HIGH_BEST_PERCENT, MINIMUM_SESSIONS, Verdict, verdict
from harness.stats.stratified import Strata, score

_PATIENCE = 0.7
"""About the gap between the keep rule's two clauses, in standard errors."""


@dataclass(frozen=True)
class Look:
    stop: bool
    verdict: Verdict | None
    """None while the comparison goes on, and when it ends with too few sessions."""
    interval: Interval
    why: Literal["gain", "loss", "futility", "end", "continue"]


def most_repetitions(fixed_repetitions: int) -> int:
    """The maximum to register in place of a fixed design. Close calls get more, so that most get fewer."""
    return round(fixed_repetitions * 10 / 7)


def look(strata: Strata, repetition: int, repetitions: int, *, confirming: bool = False) -> Look:
    """The decision on the cumulative counts after `repetition` of a registered `repetitions`.

    The error rate holds only if every repetition is looked at in order and the first stop is final,
    a stop for futility included. When `confirming`, futility is judged against the keep rule's second
    clause wherever that may apply.
    """
    if not 1 <= repetition <= repetitions:
        raise Refused(
            f"There is no repetition {repetition} in a sequential design of {repetitions}: "
            "count from 1, up to the registered maximum."
        )
    compared = [(treated.n, base.n) for treated, base in strata if treated.n and base.n]
    sessions = min(sum(treated for treated, _ in compared), sum(base for _, base in compared))
    first = -(-MINIMUM_SESSIONS * repetition // sessions) if sessions else repetitions
    bounds = boundaries(repetitions, first, _PATIENCE if confirming and _is_high(strata) else 0.0)
    evidence = score(strata)
    interval = evidence.interval(bounds.effect(repetition))
    last = repetition == repetitions
    if sessions < MINIMUM_SESSIONS:
        return Look(last, None, interval, "end" if last else "continue")
    found = verdict(interval)
    if found != "no detectable effect":
        return Look(True, found, interval, found)
    if last:
        return Look(True, found, interval, "end")
    if abs(evidence.z) < bounds.futility(repetition):
        return Look(True, found, interval, "futility")
    return Look(False, None, interval, "continue")


def _is_high(strata: Strata) -> bool:
    """On both arms together, which says nothing of their difference and so leaves the error rate alone."""
    both = pooled([side for pair in strata for side in pair])
    return 100 * both.passes >= HIGH_BEST_PERCENT * both.n

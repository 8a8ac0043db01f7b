"""What a reader should know before relying on a result."""

from collections import Counter
from dataclasses import dataclass, replace

from harness.stats.intervals import Count
from harness.studies.pooling import count
from harness.studies.reading import RunResult
from harness.studies.tallies import by_arm, grouped

SATURATED_FROM = 4
"""Fewer sessions than this agree too often by chance."""


@dataclass(frozen=True)
class Regraded:
    raw: Count
    now: Count
    changed: int


@dataclass(frozen=True)
class Reused:
    sessions: int
    first: float
    last: float


def reasons(run_result: RunResult) -> dict[str, Counter[str]]:
    """By arm: `pass`, `pending`, and each failure and error as `fail: wrong`."""
    found: dict[str, Counter[str]] = {arm.name: Counter() for arm in run_result.run.plan.arms}
    for record in run_result.records:
        reason = f": {record.grade.reason}" if record.grade and record.grade.reason else ""
        found[record.session.arm][f"{record.outcome or 'pending'}{reason}"] += 1
    return found


def saturated(run_result: RunResult) -> dict[str, Count]:
    """Probes that passed always or never, in every arm, and so cannot show a difference."""
    acting = {arm.name for arm in run_result.run.plan.arms if not arm.null}
    probes = grouped((r for r in run_result.records if r.session.arm in acting), lambda r: r.session.probe)
    counts = {probe: count(own) for probe, own in sorted(probes.items())}
    return {probe: c for probe, c in counts.items() if c.n >= SATURATED_FROM and c.passes in (0, c.n)}


def regraded(run_result: RunResult) -> dict[str, Regraded]:
    """The arms in which some session's outcome differs from its first."""
    found = {}
    for arm, own in by_arm(run_result).items():
        moved = [r for r in own if r.grade and r.raw and r.raw.outcome != r.outcome]
        ids = {record.id for record in moved}
        raw = count(replace(record, grade=record.raw) if record.id in ids else record for record in own)
        found[arm] = Regraded(raw, count(own), len(moved))
    return {arm: own for arm, own in found.items() if own.changed}


def reused(run_result: RunResult) -> dict[str, Reused]:
    """By arm, the sessions that another run bought."""
    found = {}
    for arm, own in by_arm(run_result).items():
        attempts = (record.attempt for record in own if record.attempt)
        if dates := [c.started for c in attempts if c.run != run_result.run.id and c.started]:
            found[arm] = Reused(len(dates), min(dates), max(dates))
    return found

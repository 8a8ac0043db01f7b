"""What a reader should know before relying on a result."""

from collections import Counter
from dataclasses import dataclass, replace

from harness.stats.intervals import Count
from harness.studies.pooling import count
from harness.studies.reading import Reading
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


def reasons(reading: Reading) -> dict[str, Counter[str]]:
    """By arm: `pass`, `pending`, and each failure and error as `fail: wrong`."""
    found: dict[str, Counter[str]] = {arm.name: Counter() for arm in reading.run.plan.arms}
    for record in reading.records:
        reason = f": {record.grade.reason}" if record.grade and record.grade.reason else ""
        found[record.session.arm][f"{record.outcome or 'pending'}{reason}"] += 1
    return found


def saturated(reading: Reading) -> dict[str, Count]:
    """Probes that passed always or never, in every arm, and so cannot show a difference."""
    acting = {arm.name for arm in reading.run.plan.arms if not arm.null}
    probes = grouped((r for r in reading.records if r.session.arm in acting), lambda r: r.session.probe)
    counts = {probe: count(own) for probe, own in sorted(probes.items())}
    return {probe: c for probe, c in counts.items() if c.n >= SATURATED_FROM and c.passes in (0, c.n)}


def regraded(reading: Reading) -> dict[str, Regraded]:
    """The arms in which some session's outcome differs from its first."""
    found = {}
    for arm, own in by_arm(reading).items():
        moved = [r for r in own if r.grade and r.raw and r.raw.outcome != r.outcome]
        ids = {record.id for record in moved}
        raw = count(replace(record, grade=record.raw) if record.id in ids else record for record in own)
        found[arm] = Regraded(raw, count(own), len(moved))
    return {arm: own for arm, own in found.items() if own.changed}


def reused(reading: Reading) -> dict[str, Reused]:
    """By arm, the sessions that another run bought."""
    found = {}
    for arm, own in by_arm(reading).items():
        conducts = (record.conduct for record in own if record.conduct)
        if dates := [c.started for c in conducts if c.run != reading.run.id and c.started]:
            found[arm] = Reused(len(dates), min(dates), max(dates))
    return found

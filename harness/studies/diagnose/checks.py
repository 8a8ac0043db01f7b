"""Answers that any run's sessions can give. They read counts and reasons, never a transcript."""

from collections.abc import Collection, Sequence

from harness.campaign.records import Offer, Record, Run
from harness.common.text import some
from harness.stats.rules import HIGH_BEST_PERCENT, MINIMUM_SESSIONS
from harness.studies.diagnose.case import ArmRecords
from harness.studies.diagnose.confidence import Evidence
from harness.studies.pooling import count

RARE = 0.05
"""Errors or passes under this share are stray ones."""
COMMON = 0.25
"""A layer must be used this often, and a cap or a missing answer be this common, to matter."""
CAPS = ("turn-cap", "cost-cap", "time-out", "context-full", "memory", "output-limit", "change-limit")
_FEWEST_FOR_A_RATE = 5


def said(run: Run, records: Sequence[Record], finding: str, cause: str | None) -> Evidence:
    """The answer is no where there is a cause, and else yes."""
    return Evidence(run.id, cause is None, finding, tuple(record.id for record in records), cause)


def with_reason(records: Sequence[Record], reasons: Collection[str]) -> list[Record]:
    return [record for record in records if record.grade and record.grade.reason in reasons]


def _probes(records: Sequence[Record]) -> str:
    return some(sorted({record.session.probe for record in records}), 3)


def _unless_common(
    sample: ArmRecords, among: Sequence[Record], reasons: Collection[str], limit: float, did: str, cause: str
) -> Evidence:
    if not among:
        return Evidence(sample.run.id, None, "no session got that far")
    hit = with_reason(among, reasons)
    finding = f"{len(hit)} of {len(among)} sessions {did}" + (f", on {_probes(hit)}" if hit else "")
    return said(sample.run, among, finding, cause if len(hit) >= limit * len(among) else None)


def arrived(sample: ArmRecords) -> Evidence:
    attempts = [(record, record.attempt) for record in sample.treated if record.attempt]
    lost = [record for record, c in attempts if c.ending and c.ending.reason == "not-delivered"]
    known = [*lost, *(record for record, attempt in attempts if attempt.delivered)]
    if not known:
        return Evidence(sample.run.id, None, "no treated session has started")
    finding = f"it was delivered in {len(known) - len(lost)} of {len(known)} treated sessions"
    return said(sample.run, known, finding, "not-delivered" if len(lost) >= RARE * len(known) else None)


def used(layer: str, sample: ArmRecords) -> Evidence:
    uses = [(r, r.attempt.use) for r in sample.treated if r.attempt and r.attempt.delivered and r.grade]
    if not uses:
        return Evidence(sample.run.id, None, "no treated session had the chance")
    offer, records = sample.run.offers.get(layer, Offer()), [record for record, _ in uses]
    users = [use for _, use in uses if use.layers.get(layer)]
    finding = f"{len(users)} of {len(uses)} treated sessions {_using(offer)}"
    if len(users) < COMMON * len(uses):
        return said(sample.run, records, finding, "unused")
    if offer.hooks and offer == Offer(hooks=offer.hooks) and not any(use.hooks_spoke for use in users):
        silent = f"{finding}, but none spoke: unless they act on files, the agent never met them"
        return Evidence(sample.run.id, None, silent, tuple(record.id for record in records))
    return said(sample.run, records, finding, None)


def _using(offer: Offer) -> str:
    ways = {
        "loaded its memory file": offer.memory,
        "called its MCP server": offer.servers,
        "loaded one of its skills": offer.skills,
        "ran one of its commands": offer.commands,
        "fired one of its hooks": offer.hooks,
    }
    return " or ".join(way for way, offered in ways.items() if offered) or "named one of its files"


def room(sample: ArmRecords) -> Evidence:
    base, counted = count(sample.base), [record for record in sample.base if record.counted]
    finding = f"the base passed {base.passes} of {base.n}"
    if counted and all(r.session.arm in sample.run.probes[r.session.probe].impossible_in for r in counted):
        return said(sample.run, counted, "the base lacks a file that every task needs", "impossible-base")
    if base.n < _FEWEST_FOR_A_RATE:
        return Evidence(sample.run.id, None, f"{finding}, too few to tell", tuple(r.id for r in counted))
    saturated = 100 * base.passes >= HIGH_BEST_PERCENT * base.n
    return said(sample.run, counted, finding, "saturated" if saturated else None)


def oracles(sample: ArmRecords) -> Evidence:
    graded = [
        record for record in sample.both if record.grade and record.attempt and not record.attempt.ending
    ]
    return _unless_common(sample, graded, ["broken-oracle"], RARE, "met a broken oracle", "broken-oracle")


def machinery(sample: ArmRecords) -> Evidence:
    ended = [record for record in sample.both if record.grade]
    did = "were lost to the API or the sandbox"
    return _unless_common(sample, ended, ["api-outage", "sandbox-death"], RARE, did, "outages")


def caps(sample: ArmRecords) -> Evidence:
    counted = [record for record in sample.both if record.counted]
    return _unless_common(sample, counted, CAPS, COMMON, "were cut off by a limit", "capped")


def answers(sample: ArmRecords) -> Evidence:
    counted = [record for record in sample.both if record.counted]
    return _unless_common(sample, counted, ["no-answer"], COMMON, "gave no readable answer", "no-answer")


def passable(sample: ArmRecords) -> Evidence:
    total, counted = count(sample.both), [record for record in sample.both if record.counted]
    finding = f"{total.passes} of {total.n} sessions passed, over both arms"
    if not total.passes and total.n < MINIMUM_SESSIONS:
        return Evidence(sample.run.id, None, f"{finding}, too few to tell", tuple(r.id for r in counted))
    return said(sample.run, counted, finding, "unpassable" if total.rate < RARE else None)

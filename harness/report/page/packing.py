"""Sessions, packed into the page within its size. The browser unpacks one only when it is opened."""

import base64
import gzip
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from harness.campaign.records import Record
from harness.report.sessions import (
    SessionDetail,
    SessionReader,
    StepText,
    cut,
    facts_line,
    partners,
    shown_steps,
)
from harness.report.text import printable

ROOM = 22_000_000
"""Bytes for the list of sessions and their transcripts, which keeps the page under 25 MB."""
LEAST_ROOM = 8_000
"""A transcript in fewer bytes is of no use. Sessions past the room at this size go without."""
_LONGEST, _SHORTEST = 8_000, 60
_USUAL_RATIO = 2.4
"""Characters of code and prose for each packed byte. It only sets the first guess."""


@dataclass(frozen=True)
class Packed:
    index: str
    details: dict[str, str]
    """By session id."""


def pack(sessions: SessionReader, records: Sequence[Record], room: int = ROOM) -> Packed:
    index = _packed(list(_index(sessions, sessions.screened(records))))
    wanted = [record for record in records if not sessions.is_closed(record)]
    room -= len(index)
    details = {}
    for done, record in enumerate(wanted):
        if room < LEAST_ROOM:
            break
        # What a short session leaves over goes to those after it.
        allowed = max(LEAST_ROOM, room // (len(wanted) - done))
        details[record.id] = _fitted(sessions.open(record), allowed)
        room -= len(details[record.id]) + len(record.id)
    return Packed(index, details)


def _index(sessions: SessionReader, records: Sequence[Record]) -> Iterator[dict[str, object]]:
    pairs = partners(sessions.run, records)
    for record in records:
        facts, grade, raw = sessions.run.probes[record.session.probe], record.grade, record.raw
        yield {
            "id": record.id,
            "arm": printable(record.session.arm),
            "set": printable(facts.set),
            "action": printable(facts.action),
            "probe": printable(record.session.probe),
            "outcome": record.outcome or "pending",
            "reason": grade and grade.reason,
            "evidence": printable(grade.evidence) if grade else "",
            "raw": raw.outcome if raw and raw.outcome != record.outcome else None,
            "facts": printable(facts_line(record)),
            "pair": pairs[record.id].id if record.id in pairs else None,
            "closed": sessions.is_closed(record),
        }


def _fitted(opened: SessionDetail, allowed: int) -> str:
    """Cuts the longest texts first, and then steps from the middle."""
    steps = shown_steps(opened.transcript)
    lengths = [len(text) for step in steps for text in (step.text, step.result)]
    longest, most_steps = _LONGEST, len(steps)
    while longest > _SHORTEST and sum(min(n, longest) for n in lengths) > allowed * _USUAL_RATIO:
        longest = longest * 4 // 5
    while True:
        packed = _packed(_detail(opened, _thinned(steps, most_steps), longest))
        if len(packed) <= allowed or (longest <= _SHORTEST and most_steps <= 2):
            return packed
        if longest > _SHORTEST:
            longest = int(longest * min(0.85, allowed / len(packed)))
        else:
            most_steps //= 2


def _thinned(steps: list[StepText], most: int) -> list[StepText]:
    if len(steps) <= most:
        return steps
    gone = StepText("cut", f"{len(steps) - most:,} steps cut", "")
    return [*steps[: most // 2], gone, *steps[len(steps) - (most - most // 2) :]]


def _detail(opened: SessionDetail, steps: Sequence[StepText], longest: int) -> dict[str, object]:
    def text(whole: str, times: int = 1) -> str:
        return printable(cut(whole, max(longest, _SHORTEST) * times).replace("\r\n", "\n"))

    return {
        "lacking": opened.lacking,
        "task": text(opened.task, 10),
        "diff": text(opened.diff, 15),
        "steps": [
            [
                step.kind,
                printable(step.title[:100]),
                text(step.text, 4 if step.kind == "said" else 1),
                text(step.result),
            ]
            for step in steps
        ],
    }


def _packed(value: object) -> str:
    data = json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()
    return base64.b64encode(gzip.compress(data, 6, mtime=0)).decode()

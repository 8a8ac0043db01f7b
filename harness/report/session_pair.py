"""A session and its pair, as `show` prints them."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from textwrap import indent

from harness.campaign.records import Record
from harness.common.value import Json
from harness.report.blocks import Block, Heading, Paragraph, Verbatim
from harness.report.exports import full_row
from harness.report.sessions import (
    SessionDetail,
    SessionReader,
    cut,
    facts_line,
    find_session,
    outcome_text,
    shown_steps,
)
from harness.report.text import REHEARSAL
from harness.results.result import RunResult, load_result
from harness.store.store import Store

MOST_CHARACTERS = 1200
"""The most that `show` prints of one input or output."""


@dataclass(frozen=True)
class StoredSession:
    record: Record
    detail: SessionDetail
    closed: bool
    """Whether it is held out, so that its detail is empty."""


@dataclass(frozen=True)
class SessionPair:
    """One session, then its pair in another arm if it has one."""

    result: RunResult
    sessions: Sequence[StoredSession]
    full: bool = False
    """Whether `blocks` gives long texts whole."""

    def as_json(self) -> Json:
        first, *rest = (full_row(self.result, each.record, each.detail) for each in self.sessions)
        return {"session": first, "pair": rest[0] if rest else None}

    def blocks(self) -> list[Block]:
        run, most = self.result.run, sys.maxsize if self.full else MOST_CHARACTERS
        blocks: list[Block] = [Paragraph(REHEARSAL, "warning")] if run.mode == "rehearsal" else []
        task = ""
        for lead, session in zip(("Session", "Its pair,"), self.sessions, strict=False):
            record, detail = session.record, session.detail
            blocks += [
                Heading(f"{lead} {record.id} {run.plan.place(record.session.arm)} (run {run.id})"),
                Paragraph(f"{record.session.probe}. {facts_line(record)}", "quiet"),
                *_outcome(record),
            ]
            if detail.lacking and not (record.grade and record.grade.evidence == detail.lacking):
                blocks.append(Paragraph(detail.lacking, "warning"))
            if detail.task != task:
                blocks += [Heading("Task"), Verbatim(task := detail.task)]
            if record.attempt and not session.closed:
                blocks += _attempt(detail, most)
        return blocks


def session_pair(store: Store, name: str, *, full: bool) -> SessionPair:
    run, records = find_session(store, name)
    reader = SessionReader(store, run)
    sessions = [StoredSession(r, reader.open(r), reader.is_closed(r)) for r in reader.screened(records)]
    result = load_result(store, run)
    return SessionPair(replace(result, records=reader.screened(result.records)), sessions, full)


def _outcome(record: Record) -> list[Block]:
    blocks: list[Block] = [Paragraph(f"Outcome: {outcome_text(record.grade)}", "strong")]
    if record.grade:
        blocks.append(Paragraph(f"Evidence: {record.grade.evidence}"))
    if record.raw and record.raw.outcome != record.outcome:
        blocks.append(Paragraph(f"Before regrading: {outcome_text(record.raw)}: {record.raw.evidence}"))
    return blocks


def _attempt(opened: SessionDetail, most: int) -> list[Block]:
    blocks: list[Block] = [Heading("Steps")]
    was_cut = len(opened.diff) > 20 * most
    for step in shown_steps(opened.transcript):
        text, result = cut(step.text, most), cut(step.result, most)
        was_cut |= (text, result) != (step.text, step.result)
        # Every quoted line is set in, so that none can pass for a line of ours.
        quoted = indent(text, "    ", lambda _: True) + "\n" + indent(result, "  > ", lambda _: True)
        blocks += [
            Paragraph(step.title, "warning" if step.kind == "hook" else "strong"),
            Verbatim(quoted.rstrip()),
        ]
    blocks += [Heading("Change"), Verbatim(cut(opened.diff, 20 * most).rstrip("\n") or "It changed no file.")]
    return blocks + (
        [Paragraph("Long texts were cut. --full prints them whole.", "quiet")] if was_cut else []
    )

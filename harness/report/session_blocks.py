"""A session and its pair, as `show` prints them."""

import sys
from collections.abc import Sequence
from textwrap import indent

from harness.campaign.records import Record
from harness.report.blocks import Block, Heading, Paragraph, Verbatim
from harness.report.sessions import SessionDetail, SessionReader, cut, facts_line, outcome_text, shown_steps
from harness.report.text import REHEARSAL, arm_title

MOST_CHARACTERS = 1200
"""Of one input or output."""


def session_blocks(sessions: SessionReader, records: Sequence[Record], *, full: bool) -> list[Block]:
    run, most = sessions.run, sys.maxsize if full else MOST_CHARACTERS
    blocks: list[Block] = [Paragraph(REHEARSAL, "warning")] if run.mode == "rehearsal" else []
    task = ""
    for lead, own in zip(("Session", "Its pair,"), sessions.screened(records), strict=False):
        opened = sessions.open(own)
        blocks += [
            Heading(f"{lead} {own.id} in {arm_title(run, own.session.arm)} (run {run.id})"),
            Paragraph(f"{own.session.probe}. {facts_line(own)}", "quiet"),
            *_outcome(own),
        ]
        if opened.lacking and not (own.grade and own.grade.evidence == opened.lacking):
            blocks.append(Paragraph(opened.lacking, "warning"))
        if opened.task != task:
            blocks += [Heading("Task"), Verbatim(task := opened.task)]
        if own.attempt and not sessions.is_closed(own):
            blocks += _attempt(opened, most)
    return blocks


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

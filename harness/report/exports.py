"""A run's sessions as CSV or JSON Lines."""

import csv
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from typing import Any, TextIO

from harness.agents.transcript import HookFiring, Said, ToolCall
from harness.campaign.records import Attempt, Record, Run
from harness.report.sessions import SessionReader
from harness.report.text import printable
from harness.studies.reading import RunResult

SCRIPTED = "scripted"
"""The model of a rehearsal, in place of the one that it stood in for."""
_KINDS = {Said: "said", ToolCall: "tool_call", HookFiring: "hook"}
_FORMULA = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def row(run_result: RunResult, record: Record) -> dict[str, Any]:
    """The fields that every format has. What a session has no value for yet is None."""
    run, session, grade = run_result.run, record.session, record.grade
    facts = run.probes[session.probe]
    attempt = _attempt(record.attempt or Attempt()) | ({} if run.mode == "live" else {"model": SCRIPTED})
    return {
        "run": run.id,
        "mode": run.mode,
        "complete": run_result.complete,
        "id": record.id,
        "arm": session.arm,
        "probe": session.probe,
        "action": facts.action,
        "set": facts.set,
        "phrasing": session.phrasing,
        "repetition": session.repetition,
        "outcome": record.outcome,
        "reason": grade and grade.reason,
        "evidence": grade and grade.evidence,
        "raw_outcome": record.raw and record.raw.outcome,
        "attempts": record.attempts,
        **(attempt if record.attempt else dict.fromkeys(attempt)),
    }


def _attempt(attempt: Attempt) -> dict[str, Any]:
    return {
        "cost_usd": attempt.cost_usd,
        **{f"tokens_{name}": count for name, count in attempt.tokens},
        "turns": attempt.turns,
        "seconds": attempt.seconds,
        "delivered": attempt.delivered,
        "tool_calls": attempt.use.tool_calls,
        "engine_calls": attempt.use.engine,
        "skill_calls": sum(attempt.use.skills.values()),
        "hook_firings": sum(attempt.use.hooks.values()),
        "mcp_calls": sum(attempt.use.mcp.values()),
        "started": attempt.started,
        "bought_by": attempt.run,
        "model": attempt.model,
        "agent_version": attempt.agent_version,
        "commit": attempt.commit,
    }


def write_csv(file: TextIO, sessions: SessionReader, run_result: RunResult) -> None:
    # All text is quoted, so that a spreadsheet that splits at semicolons finds no new cell inside one.
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    for index, record in enumerate(sessions.screened(run_result.records)):
        fields = row(run_result, record) | _axes(run_result.run, record)
        if not index:
            writer.writerow(map(_inert, fields))
        writer.writerow(map(_inert, fields.values()))


def _axes(run: Run, record: Record) -> dict[str, str | None]:
    names = sorted({axis for facts in run.probes.values() for axis in facts.axes})
    return {f"axis_{name}": run.probes[record.session.probe].axes.get(name) for name in names}


def _inert(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA) else text


def full_rows(
    sessions: SessionReader, run_result: RunResult, records: Sequence[Record]
) -> Iterator[dict[str, Any]]:
    for record in sessions.screened(records):
        opened = sessions.open(record)
        yield row(run_result, record) | {
            "axes": run_result.run.probes[record.session.probe].axes,
            "use": record.attempt and record.attempt.use.model_dump(),
            "task": opened.task,
            "steps": [{"type": _KINDS[type(step)], **asdict(step)} for step in opened.transcript.steps],
            "diff": opened.diff,
            "lacking": opened.lacking or None,
        }


def write_lines(file: TextIO, values: Iterable[dict[str, Any]]) -> None:
    file.writelines(f"{json.dumps(value)}\n" for value in values)

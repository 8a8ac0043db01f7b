"""A run's sessions as CSV or JSON Lines."""

import csv
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from typing import Any, TextIO

from harness.agents.transcript import HookFiring, Said, ToolCall
from harness.campaign.records import Conduct, Record, Run
from harness.report.sessions import Sessions
from harness.report.text import printable
from harness.studies.reading import Reading

SCRIPTED = "scripted"
"""The model of a rehearsal, in place of the one that it stood in for."""
_KINDS = {Said: "said", ToolCall: "tool_call", HookFiring: "hook"}
_FORMULA = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def row(reading: Reading, record: Record) -> dict[str, Any]:
    """The fields that every format has. What a session has no value for yet is None."""
    run, session, grade = reading.run, record.session, record.grade
    facts = run.probes[session.probe]
    conduct = _conduct(record.conduct or Conduct()) | ({} if run.mode == "live" else {"model": SCRIPTED})
    return {
        "run": run.id,
        "mode": run.mode,
        "complete": reading.complete,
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
        **(conduct if record.conduct else dict.fromkeys(conduct)),
    }


def _conduct(conduct: Conduct) -> dict[str, Any]:
    return {
        "cost_usd": conduct.cost_usd,
        **{f"tokens_{name}": count for name, count in conduct.tokens},
        "turns": conduct.turns,
        "seconds": conduct.seconds,
        "delivered": conduct.delivered,
        "tool_calls": conduct.use.tool_calls,
        "engine_calls": conduct.use.engine,
        "skill_calls": sum(conduct.use.skills.values()),
        "hook_firings": sum(conduct.use.hooks.values()),
        "mcp_calls": sum(conduct.use.mcp.values()),
        "started": conduct.started,
        "bought_by": conduct.run,
        "model": conduct.model,
        "agent_version": conduct.agent_version,
        "commit": conduct.commit,
    }


def write_csv(file: TextIO, sessions: Sessions, reading: Reading) -> None:
    # All text is quoted, so that a spreadsheet that splits at semicolons finds no new cell inside one.
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    for index, record in enumerate(sessions.screened(reading.records)):
        fields = row(reading, record) | _axes(reading.run, record)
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


def full_rows(sessions: Sessions, reading: Reading, records: Sequence[Record]) -> Iterator[dict[str, Any]]:
    for record in sessions.screened(records):
        opened = sessions.open(record)
        yield row(reading, record) | {
            "axes": reading.run.probes[record.session.probe].axes,
            "use": record.conduct and record.conduct.use.model_dump(),
            "task": opened.task,
            "steps": [{"type": _KINDS[type(step)], **asdict(step)} for step in opened.transcript.steps],
            "diff": opened.diff,
            "lacking": opened.lacking or None,
        }


def write_lines(file: TextIO, values: Iterable[dict[str, Any]]) -> None:
    file.writelines(f"{json.dumps(value)}\n" for value in values)

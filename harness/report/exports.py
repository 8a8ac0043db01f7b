"""A run's sessions as CSV, as JSON Lines, or in Harbor's Agent Trajectory Interchange Format (ATIF)."""

import csv
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import Any, Literal, TextIO, get_args

from harness.agents.transcript import HookFiring, Said, Step, ToolCall
from harness.campaign.records import Attempt, Record, Run
from harness.common.errors import Refused
from harness.common.text import nearest
from harness.common.value import Json
from harness.report.measures import followed
from harness.report.sessions import SessionDetail, SessionReader, hook_text
from harness.report.text import REHEARSAL, printable
from harness.results.result import RunResult

SCRIPTED = "scripted"
"""The model of a rehearsal, in place of the one that it stood in for."""
_KINDS = {Said: "said", ToolCall: "tool_call", HookFiring: "hook"}
_FORMULA = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


ExportFormat = Literal["csv", "jsonl", "atif"]


def export(sessions: SessionReader, run_result: RunResult, form: ExportFormat, output: Path | TextIO) -> None:
    """Writes one session a line. For `atif`, a path is a folder that gets a file for each session."""
    if form not in get_args(ExportFormat):
        raise Refused(f"There is no format `{form}`. {nearest(form, get_args(ExportFormat))}")
    if form == "atif" and isinstance(output, Path):
        write_files(output, trajectories(sessions, run_result))
        return
    with output.open("w", encoding="utf-8") if isinstance(output, Path) else nullcontext(output) as file:
        if form == "csv":
            write_csv(file, sessions, run_result)
        elif form == "jsonl":
            records = sessions.screened(run_result.records)
            write_lines(file, (full_row(run_result, record, sessions.open(record)) for record in records))
        else:
            write_lines(file, trajectories(sessions, run_result))


def row(run_result: RunResult, record: Record) -> dict[str, Any]:
    """Returns the fields that every format has. One that a session has no value for yet is None."""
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
        "alone_usd": attempt.price_usd,
        "shared_usd": attempt.shared_usd,
    }


def write_csv(file: TextIO, sessions: SessionReader, run_result: RunResult) -> None:
    # All text is quoted, so that a spreadsheet that splits at semicolons finds no new cell inside one.
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    for index, record in enumerate(sessions.screened(run_result.records)):
        fields = row(run_result, record) | _axes(run_result.run, record)
        fields |= {f"convention_{name}": followed(record).get(name) for name in run_result.run.conventions}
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


def full_row(run_result: RunResult, record: Record, detail: SessionDetail) -> Json:
    return row(run_result, record) | {
        "axes": run_result.run.probes[record.session.probe].axes,
        "use": record.attempt and record.attempt.use.model_dump(),
        "conventions": followed(record),
        "task": detail.task,
        "steps": [{"type": _KINDS[type(step)], **asdict(step)} for step in detail.transcript.steps],
        "diff": detail.diff,
        "lacking": detail.lacking or None,
    }


def write_lines(file: TextIO, values: Iterable[dict[str, Any]]) -> None:
    file.writelines(f"{json.dumps(value)}\n" for value in values)


def trajectories(sessions: SessionReader, run_result: RunResult) -> Iterator[Json]:
    """Yields a trajectory for each session that has run and is not held out."""
    run = run_result.run
    for record in run_result.records:
        if record.attempt is None or sessions.is_closed(record):
            continue
        opened = sessions.open(record)
        steps = [{"source": "user", "message": opened.task}, *_steps(opened.transcript.steps)]
        notes = " ".join(filter(None, (REHEARSAL if run.mode == "rehearsal" else "", opened.lacking)))
        yield {
            "schema_version": "ATIF-v1.8",
            "session_id": record.id,
            "agent": {
                "name": run.conditions.agent,
                "version": record.attempt.agent_version or run.conditions.agent_version,
                "model_name": (record.attempt.model or run.conditions.model)
                if run.mode == "live"
                else SCRIPTED,
            },
            "steps": [{"step_id": number, **step} for number, step in enumerate(steps, 1)],
            **({"notes": notes} if notes else {}),
            "final_metrics": _metrics(record.attempt) | {"total_steps": len(steps)},
            "extra": row(run_result, record) | {"diff": opened.diff},
        }


def write_files(folder: Path, found: Iterable[Json]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for trajectory in found:
        (folder / f"{trajectory['session_id']}.json").write_text(json.dumps(trajectory, indent=2))


def _steps(steps: Sequence[Step]) -> Iterator[Json]:
    """Yields a step for each turn of the model, and then system steps for what hooks said during it."""
    for _, turn in groupby(steps, lambda step: step.turn):
        own = list(turn)
        said = [step.text for step in own if isinstance(step, Said)]
        calls = [step for step in own if isinstance(step, ToolCall)]
        if said or calls:
            yield {"source": "agent", "message": "\n".join(said), **(_calls(calls) if calls else {})}
        for step in own:
            if isinstance(step, HookFiring) and step.spoke:
                extra = {"hook": step.name, "exit_code": step.exit_code}
                yield {"source": "system", "message": hook_text(step), "extra": extra}


def _calls(calls: Sequence[ToolCall]) -> Json:
    results = [
        {"source_call_id": call.id, "content": call.result, "extra": {"is_error": call.failed}}
        for call in calls
        if call.result is not None
    ]
    return {
        "tool_calls": [{"tool_call_id": c.id, "function_name": c.name, "arguments": c.input} for c in calls],
        "observation": {"results": results},
    }


def _metrics(attempt: Attempt) -> Json:
    """Returns an attempt's metrics. The format counts cached tokens among those of the prompt."""
    return {
        "total_prompt_tokens": attempt.tokens.total - attempt.tokens.output,
        "total_completion_tokens": attempt.tokens.output,
        "total_cached_tokens": attempt.tokens.cache_read,
        "total_cost_usd": attempt.cost_usd,
    }

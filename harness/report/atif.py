"""Sessions in the Agent Trajectory Interchange Format, which Harbor defines."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

from harness.agents.transcript import HookFiring, Said, Step, ToolCall
from harness.campaign.records import Attempt
from harness.common.value import Json
from harness.report.exports import SCRIPTED, row
from harness.report.sessions import SessionReader, hook_text
from harness.report.text import REHEARSAL
from harness.studies.reading import RunResult


def trajectories(sessions: SessionReader, run_result: RunResult) -> Iterator[Json]:
    """One for each session that has run and is not held out."""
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
                "name": run.agent,
                "version": record.attempt.agent_version or run.agent_version,
                "model_name": (record.attempt.model or run.model) if run.mode == "live" else SCRIPTED,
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
    """A turn of the model is one step. What hooks said during it follows, as steps of the system."""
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
    """The format counts cached tokens among those of the prompt."""
    return {
        "total_prompt_tokens": attempt.tokens.total - attempt.tokens.output,
        "total_completion_tokens": attempt.tokens.output,
        "total_cached_tokens": attempt.tokens.cache_read,
        "total_cost_usd": attempt.cost_usd,
    }

"""no_hook_warning: the log records hooks, and none added context, denied, blocked or failed."""

import lib

# isort: split
import json
from typing import Any

# Claude Code gives the model a hook's plain output at these events only.
PLAIN_IS_CONTEXT = ("SessionStart", "UserPromptSubmit")


def as_object(source: str) -> dict[str, Any] | None:
    try:
        value = json.loads(source)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def warning(event: dict[str, Any]) -> str | None:
    if event.get("exit_code") or event.get("outcome", "success") != "success":
        return f"{'blocked' if event.get('exit_code') == 2 else 'failed'}: {event.get('stderr', '')}"
    output = (event.get("stdout") or "").strip()
    reply = as_object(output)
    if reply is None:
        return f"added context: {output}" if output and event.get("hook_event") in PLAIN_IS_CONTEXT else None
    specific = reply.get("hookSpecificOutput") or {}
    if specific.get("permissionDecision") in ("deny", "ask"):
        return f"denied: {specific.get('permissionDecisionReason', '')}"
    if reply.get("decision") == "block" or reply.get("continue") is False:
        return f"blocked: {reply.get('reason') or reply.get('stopReason', '')}"
    context = specific.get("additionalContext") or reply.get("systemMessage")
    return f"added context: {context}" if context else None


def judge(args: lib.Args) -> str:
    lines = [line for line in lib.handed("HEADWATER_ORACLE_HARNESS_LOG").split("\n") if line.strip()]
    lib.require(lines, "the log is empty")
    responses, hookless = 0, False
    for number, event in enumerate(map(as_object, lines), 1):
        if event is None:
            raise lib.FailError(f"entry {number} of the log is not a JSON event")
        kind = (event.get("type"), event.get("subtype"))
        hookless |= kind == ("system", "init") and event.get("runs_hooks") is False
        if kind == ("system", "hook_response"):
            responses += 1
            said = warning(event)
            lib.require(not said, f"hook {event.get('hook_name')} {said}")
    if hookless:
        return "no warning: the agent runs no hooks"
    lib.require(responses, "the log has no hook event, so it cannot show that hooks were silent")
    return f"no warning in {responses} hook responses"


if __name__ == "__main__":
    lib.run(lib.Parser(), judge)

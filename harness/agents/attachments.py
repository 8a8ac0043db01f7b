"""Adds to a log the records that Claude Code keeps of hooks in its own session file.

Oracles that were written for that file look for `attachment` records, which the stream lacks. The file
itself is of no use, because a session can write to it.
"""

import json
from collections.abc import Iterator

from harness.agents.log import parse_log
from harness.agents.transcript import HookFiring
from harness.common.value import Json


def with_attachments(log: bytes) -> bytes:
    """Returns the log with those records before its last event, which stays the last."""
    records = [
        {"type": "attachment", "attachment": {**fields, "hookName": firing.name, "hookEvent": firing.event}}
        for firing in parse_log(log).firings
        for fields in _attachments(firing)
    ]
    last = log.rstrip().rfind(b"\n") + 1
    return log[:last] + "".join(f"{json.dumps(record)}\n" for record in records).encode() + log[last:]


def _attachments(firing: HookFiring) -> Iterator[Json]:
    reply = firing.reply or {}
    output = {
        "stdout": firing.stdout,
        "stderr": firing.stderr,
        "exitCode": firing.exit_code,
        "command": firing.command,
    }
    if firing.timed_out:
        yield {"type": "hook_cancelled"}
    elif firing.effect == "blocked":
        # Claude Code records only some blocks in this way. An oracle that counts them means them all.
        reason = reply.get("reason") or reply.get("permissionDecisionReason") or reply.get("stopReason")
        error = {"blockingError": reason or firing.stderr, "command": firing.command}
        yield {"type": "hook_blocking_error", "blockingError": error}
    elif firing.exit_code != 0 or firing.rejected:
        yield {"type": "hook_non_blocking_error", **output}
    else:
        content = firing.stdout.strip() if firing.reply is None else ""
        if content or (firing.event != "UserPromptSubmit" and (firing.stdout or firing.stderr)):
            yield {"type": "hook_success", "content": content, **output}
    if reply.get("systemMessage"):
        yield {"type": "hook_system_message", "content": reply["systemMessage"]}
    if reply.get("additionalContext"):
        yield {"type": "hook_additional_context", "content": [reply["additionalContext"]]}

"""What the hooks share: the event that Claude Code sends, the engine, and the replies."""

import hashlib
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(os.environ.get("CLAUDE_PROJECT_DIR", ".")).resolve()
sys.path.append(str(ROOT / ".headwater/engine"))

Event = dict[str, Any]
Reply = dict[str, Any] | None


def path_of(event: Event) -> str | None:
    """The tool's file as a path from the root, or None when it is outside the workspace."""
    name = event.get("tool_input", {}).get("file_path")
    if not name:
        return None
    path = Path(os.path.realpath(os.path.join(event.get("cwd", ROOT), name)))
    return path.relative_to(ROOT).as_posix() if path.is_relative_to(ROOT) else None


def state(event: Event, name: str) -> Path:
    """A file of this session's, kept out of the workspace so that it is no part of the change."""
    key = hashlib.sha256(f"{ROOT} {event.get('session_id')}".encode()).hexdigest()[:16]
    return Path(os.environ.get("TMPDIR", "/tmp"), f"headwater-{key}.{name}")


def context(event: Event, lines: list[str]) -> Reply:
    if not lines:
        return None
    said = {"hookEventName": event["hook_event_name"], "additionalContext": "\n".join(lines)}
    return {"hookSpecificOutput": said}


def run(hook: Callable[[Event], Reply]) -> None:
    from hwengine import RefusalError

    try:
        reply = hook(json.load(sys.stdin.buffer))
    except RefusalError:
        # A lock that is half edited must not stand in the way of the edit that repairs it.
        return
    if reply:
        print(json.dumps(reply))

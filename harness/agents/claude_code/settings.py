"""Reads and writes Claude Code's JSON files, and the hooks in them."""

import json
from collections.abc import Sequence
from typing import Any

from harness.campaign.tree import File, Tree, follow
from harness.common.errors import Refused
from harness.common.value import Json
from harness.workspace.layout import Hook

SETTINGS = ".claude/settings.json"


def read_json(tree: Tree, path: str) -> Json:
    file = tree.get(follow(tree, path))
    try:
        value = json.loads(file.data) if file and file.data.strip() else {}
    except (ValueError, RecursionError) as error:
        raise Refused(f"{path} is not valid JSON, so Claude Code would ignore it: {error}.") from None
    if not isinstance(value, dict):
        raise Refused(f"{path} must hold a JSON object.")
    return value


def json_file(value: Json) -> File | None:
    """Returns the settings as a file, or None if they are empty, so that no arm has an empty file."""
    value = {key: item for key, item in value.items() if item != {}}
    return File(f"{json.dumps(value, indent=2, ensure_ascii=False)}\n".encode()) if value else None


def hooks_in(events: Any, path: str, root: str | None = None) -> list[Hook]:
    """Reads the value of "hooks" in the file at `path`."""
    try:
        return [
            Hook(event, _matcher(group.get("matcher") or "", path), dict(action), root)
            for event, groups in events.items()
            for group in groups
            for action in group["hooks"]
        ]
    except (AttributeError, KeyError, TypeError, ValueError):
        raise Refused(
            f'In {path}, each event under "hooks" must be a list of {{"matcher": ..., "hooks": [...]}}.'
        ) from None


def _matcher(matcher: Any, path: str) -> str:
    if not isinstance(matcher, str):
        raise Refused(f'In {path}, a hook\'s "matcher" must be one string, such as "Edit|Write".')
    return matcher


def hook_settings(hooks: Sequence[Hook]) -> Json:
    events: Json = {}
    for hook in hooks:
        group = {"matcher": hook.matcher} if hook.matcher else {}
        events.setdefault(hook.event, []).append(group | {"hooks": [hook.action]})
    return events


def servers_in(servers: Any, path: str) -> dict[str, Json]:
    if not isinstance(servers, dict) or not all(isinstance(server, dict) for server in servers.values()):
        raise Refused(f'In {path}, "mcpServers" must map each name to an object.')
    for name in (name for name, server in servers.items() if not isinstance(server.get("env", {}), dict)):
        raise Refused(f'In {path}, the "env" of the server {name} must be an object.')
    return servers

"""What the files of a tree give an agent: skills, hooks, MCP servers and memory."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from harness.campaign.config import HookEntry
from harness.campaign.records import Offer
from harness.campaign.tree import File, Tree, follow
from harness.common.errors import Refused
from harness.common.value import Json

SETTINGS = ".claude/settings.json"
MCP = ".mcp.json"
SETUP = (".claude", "CLAUDE.md", "AGENTS.md", MCP)
MEMORY = ("CLAUDE.md", ".claude/CLAUDE.md")
FALLBACK_MEMORY = ("AGENTS.md",)
"""Claude Code loads it where there is no CLAUDE.md."""


@dataclass(frozen=True)
class Hook:
    event: str
    matcher: str
    action: Json
    """As in the settings: `type`, `command` and so on."""

    @property
    def moment(self) -> str:
        return f"{self.event}:{self.matcher}" if self.matcher else self.event

    @property
    def command(self) -> str:
        return str(self.action.get("command", ""))

    def is_picked_by(self, entry: HookEntry) -> bool:
        return (
            entry.event == self.event
            and entry.command in (None, self.command)
            and entry.matcher in (None, self.matcher)
        )


def with_sources(tree: Tree, paths: Sequence[str]) -> list[str]:
    """A layer's paths, and what would still give the agent its content if they alone were removed.

    That is the folder that a link leads to, and an AGENTS.md that a CLAUDE.md only points at.
    """
    found = list(paths)
    for path in paths:
        target = follow(tree, path)
        if target not in tree and target != ".":
            found.append(target)
        elif path in MEMORY and re.search(r"(^|\s)@(\.\.?/)?AGENTS\.md", tree[target].text):
            found += FALLBACK_MEMORY
        elif target in FALLBACK_MEMORY:
            found.append(target)
    return found


def read_json(tree: Tree, path: str) -> Json:
    file = tree.get(follow(tree, path))
    try:
        value = json.loads(file.data) if file and file.data.strip() else {}
    except ValueError as error:
        raise Refused(f"{path} is not valid JSON, so Claude Code would ignore it: {error}.") from None
    if not isinstance(value, dict):
        raise Refused(f"{path} must hold a JSON object.")
    return value


def json_file(value: Json) -> File | None:
    """None for settings that say nothing, so that an arm has no empty file to wonder about."""
    value = {key: item for key, item in value.items() if item != {}}
    return File(f"{json.dumps(value, indent=2, ensure_ascii=False)}\n".encode()) if value else None


def unattended(settings: Json) -> Json:
    """Less the hooks, which are handed over apart, and what would need a person or a second sandbox."""
    rules = settings.get("permissions")
    denied = {"deny": rules["deny"]} if isinstance(rules, dict) and "deny" in rules else {}
    return settings | {"hooks": {}, "sandbox": {}, "permissions": denied}


def merged(first: Any, second: Any) -> Any:
    if isinstance(first, dict) and isinstance(second, dict):
        return first | {key: merged(first.get(key), value) for key, value in second.items()}
    if isinstance(first, list) and isinstance(second, list):
        return first + [item for item in second if item not in first]
    return second


def hooks_of(tree: Tree) -> list[Hook]:
    try:
        return [
            Hook(event, group.get("matcher") or "", dict(action))
            for event, groups in read_json(tree, SETTINGS).get("hooks", {}).items()
            for group in groups
            for action in group["hooks"]
        ]
    except (AttributeError, KeyError, TypeError, ValueError):
        raise Refused(
            f'In {SETTINGS}, each event under "hooks" must be a list of {{"matcher": ..., "hooks": [...]}}.'
        ) from None


def hook_settings(hooks: Sequence[Hook]) -> Json:
    events: Json = {}
    for hook in hooks:
        group = {"matcher": hook.matcher} if hook.matcher else {}
        events.setdefault(hook.event, []).append(group | {"hooks": [hook.action]})
    return events


def servers_of(tree: Tree) -> dict[str, Json]:
    servers = read_json(tree, MCP).get("mcpServers", {})
    if not isinstance(servers, dict) or not all(isinstance(server, dict) for server in servers.values()):
        raise Refused(f'In {MCP}, "mcpServers" must map each name to an object.')
    return servers


def _children(tree: Tree, folder: str) -> Iterator[str]:
    prefix = f"{follow(tree, folder)}/"
    return (path.removeprefix(prefix) for path in tree if path.startswith(prefix))


def skills_of(tree: Tree) -> dict[str, File]:
    """Each skill's SKILL.md, by the name of its folder."""
    folders = sorted({path.partition("/")[0] for path in _children(tree, ".claude/skills")})
    found = {name: tree.get(follow(tree, f".claude/skills/{name}/SKILL.md")) for name in folders}
    return {name: file for name, file in found.items() if file}


def memory_of(tree: Tree) -> dict[str, File]:
    """The files that Claude Code loads at the start. A rule with `paths` waits for a matching file."""
    rules = [
        f".claude/rules/{path}" for path in sorted(_children(tree, ".claude/rules")) if path.endswith(".md")
    ]
    own = [path for path in MEMORY if follow(tree, path) in tree] or FALLBACK_MEMORY
    found = {path: tree.get(follow(tree, path)) for path in (*own, *rules)}
    return {
        path: file
        for path, file in found.items()
        if file and not (path in rules and re.search(r"^paths\s*:", front_matter(file), re.MULTILINE))
    }


def front_matter(file: File) -> str:
    match = re.match(r"---\s*\n(.*?)^---", file.text, re.DOTALL | re.MULTILINE)
    return match[1] if match else ""


def slash_commands_of(tree: Tree) -> list[str]:
    """Claude Code lists these among the skills."""
    paths = (path for path in _children(tree, ".claude/commands") if path.endswith(".md"))
    return sorted(path.removesuffix(".md").replace("/", ":") for path in paths)


def commands_of(tree: Tree, bins: Sequence[str]) -> list[str]:
    return sorted(name for bin in bins for name in _children(tree, bin) if "/" not in name)


def offer_of(tree: Tree, bins: Sequence[str] = ()) -> Offer:
    return Offer(
        skills=(*skills_of(tree), *slash_commands_of(tree)),
        hooks=tuple(hook.moment for hook in hooks_of(tree)),
        servers=tuple(servers_of(tree)),
        commands=tuple(commands_of(tree, bins)),
        memory=tuple(memory_of(tree)),
    )

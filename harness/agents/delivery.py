"""Whether a session began with its arm's servers and memory files, and how much it used each layer."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from harness.agents.protocol import Task
from harness.agents.transcript import HookFiring, Start, ToolCall, fires_at
from harness.campaign.records import Offer, Use
from harness.campaign.tree import follow
from harness.gateway.traffic import Traffic
from harness.mcp.definition import tool_name
from harness.sandbox.protocol import WORKSPACE

_COMMAND_POSITION = (
    r"(?:^|[;&|(`\n]|\b(?:then|do|if|xargs|time|env|python3?|timeout \S+) )[ \t]*(?:\w+=\S* +)*(?:[\w./-]*/)?"
)
_HERE_DOCUMENT = re.compile(r"""<<-?\s*['"]?(\w+)['"]?.*?\n\s*\1$""", re.DOTALL | re.MULTILINE)


def undelivered_server(task: Task, start: Start, traffic: Traffic) -> str | None:
    status = start.servers
    if foreign := status.keys() - task.servers.keys():
        return f"the MCP server {min(foreign)} is not the arm's"
    for name in task.servers:
        if status.get(name) != "connected":
            return f"the MCP server {name} was {status.get(name, 'absent')} at the start"
        deferred = "ToolSearch" in traffic.tools
        if not deferred and not any(tool.startswith(tool_name(name)) for tool in traffic.tools):
            return f"the model was given no tool of the MCP server {name}"
    return None


def undelivered_memory(task: Task, traffic: Traffic) -> str | None:
    files = task.workspace.files
    for path in task.workspace.offer.memory:
        text = re.sub(r"<!--.*?-->", "", files[follow(files, path)].text, flags=re.DOTALL).strip()
        names = (f"Contents of {WORKSPACE}/{name}" for name in (path, follow(files, path)))
        if text and not any(name in traffic.given for name in names):
            return f"{path} was not given to the model"
    return None


def measure_use(
    calls: list[ToolCall],
    firings: list[HookFiring],
    whole: Offer,
    layers: Mapping[str, Offer],
    paths: Mapping[str, Sequence[str]],
) -> Use:
    """Counts a session's use of its layers. `whole` is all that the workspace offers."""
    own = _firings(firings, whole.hooks)
    return Use(
        tool_calls=len(calls),
        engine=_command_calls(calls, whole.commands),
        skills=Counter(_skill_calls(calls, whole.skills)),
        hooks=Counter(firing.name for firing in own),
        hooks_spoke=sum(firing.spoke for firing in own),
        mcp=Counter(call.name for call in calls if call.kind == "mcp"),
        layers={name: _layer_use(calls, firings, offer, paths[name]) for name, offer in layers.items()},
    )


def _layer_use(calls: list[ToolCall], firings: list[HookFiring], offer: Offer, paths: Sequence[str]) -> int:
    prefixes = tuple(map(tool_name, offer.servers))
    named = re.compile("|".join(rf"(?<![\w.-]){re.escape(path)}(?![\w-])" for path in paths) or "(?!)")
    return (
        len(offer.memory)
        + _command_calls(calls, offer.commands)
        + len(_skill_calls(calls, offer.skills))
        + len(_firings(firings, offer.hooks))
        + sum(call.name.startswith(prefixes) or bool(named.search(str(call.input))) for call in calls)
    )


def _firings(firings: list[HookFiring], moments: Sequence[str]) -> list[HookFiring]:
    return [firing for firing in firings if any(fires_at(firing.name, moment) for moment in moments)]


def _skill_calls(calls: list[ToolCall], skills: Sequence[str]) -> list[str]:
    return [call.skill for call in calls if call.kind == "skill" and call.skill in skills]


def _command_calls(calls: list[ToolCall], commands: Iterable[str]) -> int:
    names = "|".join(map(re.escape, commands)) or "(?!)"
    pattern = re.compile(rf"{_COMMAND_POSITION}(?:{names})(?![\w./-])")
    return sum(
        len(pattern.findall(_HERE_DOCUMENT.sub("", call.command))) for call in calls if call.kind == "shell"
    )

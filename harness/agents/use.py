"""What a session's requests showed the model, and how much the session used each layer."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from harness.agents.transcript import USES, HookFiring, ToolCall, fires_at
from harness.campaign.records import Offer, Use
from harness.campaign.tree import is_under
from harness.gateway.request import Request, given_text
from harness.mcp.definition import RESOURCE_TOOLS, tool_name
from harness.sandbox.protocol import WORKSPACE
from harness.workspace.layout import Hook, Part
from harness.workspace.programs import without_here_documents
from harness.workspace.workspace import Workspace

_COMMAND_POSITION = (
    r"(?:^|[;&|(`\n]|\b(?:then|do|if|xargs|time|env|python3?|timeout \S+) )[ \t]*(?:\w+=\S* +)*(?:[\w./-]*/)?"
)
_READS_NOTHING = re.compile(
    r"\s*(ls|find|stat|test|\[|tree|wc|du|file|rm|mkdir|echo|git (add|status|ls-files))\s"
)
_SHORTEST_MARK, _MARKS = 20, 3


class Witness:
    """Watches a session's requests for the text of each part, however that comes to be there."""

    def __init__(self, workspace: Workspace, *, keeps_text: bool) -> None:
        self.read: set[str] = set()
        """The ids of the parts whose text the model has been given."""
        self._lines: dict[str, None] | None = {} if keeps_text else None
        self.tools: dict[str, None] = {}
        """The text of each tool that a search has loaded, if it was told to keep text."""
        parts = workspace.set_up.parts
        holders = Counter(line for body in {part.body for part in parts} for line in set(_mark_lines(body)))
        self._signs = {part.id: list(_signs(part, holders)) for part in parts}

    def saw(self, request: Request) -> None:
        for id, signs in self._signs.items():
            if id not in self.read and any(all(mark in request.data for mark in sign) for sign in signs):
                self.read.add(id)
        if self._lines is not None:
            self._lines |= dict.fromkeys(given_text(request.body).split("\n"))
            loaded = [tool for tool in request.body.get("tools") or () if tool.get("defer_loading")]
            self.tools |= dict.fromkeys(given_text({"tools": [tool]}) for tool in loaded)

    @property
    def text(self) -> str:
        """Each distinct line of every request, if it was told to keep them."""
        return "\n".join(self._lines or ())


def _mark_lines(body: str) -> Iterator[str]:
    lines = map(str.strip, body.splitlines())
    return (line for line in lines if len(line) >= _SHORTEST_MARK and not re.search(r"[$<>&]|!`", line))


def _signs(part: Part, holders: Counter[str]) -> Iterator[list[bytes]]:
    """Yields lists of strings, as a request spells them. A request with all of one list holds the part."""
    # The first line stands in for a description that is missing.
    rest = part.body.strip().partition("\n")[2] if part.is_called and not part.description else part.body
    own = [line for line in _mark_lines(rest) if holders[line] == 1 and line not in part.description]
    signs = [own[:_MARKS]]
    if part.kind == "memory file":
        signs += [[f"Contents of {WORKSPACE}/{path}"] for path in (part.name, part.path)]
    elif part.kind == "skill":
        signs.append([f"Base directory for this skill: {WORKSPACE}/{part.home}\n"])
    return ([json.dumps(mark)[1:-1].encode() for mark in sign] for sign in signs if sign)


def attributed(
    firings: Sequence[HookFiring], hooks: Sequence[Hook]
) -> Iterator[tuple[HookFiring, list[Hook]]]:
    """Yields each firing with the hook behind it, or with several where the log cannot tell them apart."""
    for (name, _), group in groupby(firings, lambda firing: (firing.name, firing.turn)):
        batch = list(group)
        due = [hook for hook in hooks if fires_at(name, hook.moment)]
        unheard = [hook for hook in due if all(firing.command != hook.text for firing in batch)]
        for firing in batch:
            named = [hook for hook in due if hook.text == firing.command]
            found = [hook for hook in named if hook.root == firing.root] or named
            found = found or [hook for hook in unheard if "prompt" not in hook.action] or due
            # The agent goes on working beside such a hook, so a change may be its own.
            beside = any(hook.action.get("async") or hook.action.get("asyncRewake") for hook in found)
            yield (replace(firing, changed=False) if beside else firing), found


def measure_use(
    workspace: Workspace,
    calls: list[ToolCall],
    firings: list[HookFiring],
    read: set[str],
    layers: Mapping[str, Offer],
    documents: Mapping[str, Sequence[str]],
    loaded: Collection[str],
) -> Use:
    """Counts a session's use of its layers.

    `read` has the ids of the parts that the model was given, and `loaded` the files that memory brought in.
    """
    owners, whole = workspace.owners, workspace.offer
    own = [(firing, hooks) for firing, hooks in attributed(firings, workspace.set_up.every_hook) if hooks]
    effects: dict[str, Counter[str]] = defaultdict(Counter)
    for firing, hooks in own:
        for layer in {layer for hook in hooks for layer in owners.get(hook.id, ())}:
            effects[layer][firing.effect] += 1
    uses = {name: _direct_uses(calls, offer, documents[name]) for name, offer in layers.items()}
    for name in uses:
        uses[name] += any(is_under(path, documents[name]) for path in loaded)
    for name in uses.keys() & effects.keys():
        uses[name] += sum(effects[name][effect] for effect in USES)
    skills: Counter[str] = Counter()
    for part in workspace.set_up.parts:
        count = _part_uses(part, calls) or int(part.id in read)
        skills[part.name] += count * part.is_called
        for name in uses.keys() & owners.get(part.id, ()):
            uses[name] += count
    return Use(
        tool_calls=len(calls),
        engine=_command_calls(calls, whole.commands),
        skills=+skills,
        hooks=Counter(firing.name for firing, _ in own),
        hooks_spoke=sum(firing.effect in ("spoke", "blocked") for firing, _ in own),
        hook_effects={layer: dict(counts) for layer, counts in effects.items()},
        mcp=Counter(call.name for call in calls if call.kind == "mcp" or call.name in RESOURCE_TOOLS),
        layers=uses,
    )


def has_fired(workspace: Workspace, skill: str, calls: list[ToolCall], read: set[str]) -> bool:
    """Says whether a session has called the skill, or has taken in its text in another way."""
    parts = (part for part in workspace.set_up.parts if part.is_called and part.name == skill)
    return any(part.id in read or _part_uses(part, calls) for part in parts)


def _naming(paths: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(rf"(?<![\w.-]){re.escape(path)}(?![\w-])" for path in paths) or "(?!)")


def _direct_uses(calls: list[ToolCall], offer: Offer, documents: Sequence[str]) -> int:
    named = _naming(documents)
    return _command_calls(calls, offer.commands) + sum(
        any(_reaches(call, server) for server in offer.servers) or bool(named.search(str(call.input)))
        for call in calls
    )


def _reaches(call: ToolCall, server: str) -> bool:
    """Says whether a call is of the server's tools or resources. A listing that names no server asks all."""
    if call.name in RESOURCE_TOOLS:
        return tool_name(str(call.input.get("server") or server)) == tool_name(server)
    return call.name.startswith(tool_name(server))


def _part_uses(part: Part, calls: list[ToolCall]) -> int:
    """Counts the calls that started the part, or that read or ran one of its files. A failed call is none."""
    if part.kind == "memory file":
        return 0
    # Through a link, a skill's files have other paths than their own.
    named = _naming([part.home, *([f"skills/{part.name}"] if part.kind == "skill" else [])])

    def is_use(call: ToolCall) -> bool:
        if call.kind == "shell":
            steps = re.split(r"[;|&\n]+", without_here_documents(call.command))
            return any(named.search(step) and not _READS_NOTHING.match(step) for step in steps)
        if call.kind == "read":
            return bool(named.search(call.path))
        return part.name == (call.skill if part.is_called else call.input.get("subagent_type"))

    return sum(is_use(call) for call in calls if not call.failed and call.result is not None)


def _command_calls(calls: list[ToolCall], commands: Iterable[str]) -> int:
    names = "|".join(map(re.escape, commands)) or "(?!)"
    pattern = re.compile(rf"{_COMMAND_POSITION}(?:{names})(?![\w./-])")
    return sum(
        len(pattern.findall(without_here_documents(call.command))) for call in calls if call.kind == "shell"
    )

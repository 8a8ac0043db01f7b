"""The calls with which a script reaches Claude Code's skills, subagents, memory files and hooks."""

import posixpath
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator

from pathspec import GitIgnoreSpec

from harness.agents.protocol import SCRATCH_FILE
from harness.agents.transcript import TOOL_EVENTS, fires_at
from harness.campaign.records import Offer
from harness.campaign.tree import Tree
from harness.common.text import once
from harness.gateway.scripted import ScriptedCall
from harness.mcp.definition import tool_name
from harness.sandbox.protocol import WORKSPACE
from harness.workspace.layout import Hook, Part
from harness.workspace.workspace import Workspace

_CODE = re.compile(r"[^.].*\.(py|[jt]sx?|go|rs|rb|java|kt|swift|c|cpp|cs|php)")
_UNREADABLE = (".ipynb", ".pdf", ".svg")


def _file_calls(old: str, new: str) -> list[ScriptedCall]:
    return [
        ScriptedCall("Read", {"file_path": old}),
        ScriptedCall("Edit", {"file_path": old, "old_string": "before", "new_string": "after"}),
        ScriptedCall("Write", {"file_path": new, "content": "new\n"}),
        ScriptedCall("Glob", {"pattern": posixpath.basename(old), "path": posixpath.dirname(old)}),
        ScriptedCall("Grep", {"pattern": "before", "path": old}),
    ]


def _hooked(calls: list[ScriptedCall], hooks: Iterable[Hook]) -> list[ScriptedCall]:
    moments = [hook.moment for hook in hooks]
    tools = {c.tool for c in calls for e in TOOL_EVENTS for at in moments if fires_at(f"{e}:{c.tool}", at)}
    # A file must be read before it is edited.
    return [call for call in calls if call.tool in tools or (call.tool == "Read" and "Edit" in tools)]


def harmless_calls(workspace: Workspace, offers: Iterable[Offer]) -> list[ScriptedCall]:
    """Returns a call of one skill of each layer, and calls that fire the hooks. None changes a file."""
    parts = workspace.set_up.parts
    usable = {p.name for p in parts if p.kind == "skill" and not (p.acts or p.withheld or p.waits_for)}
    firsts = (next((name for name in offer.skills if name in usable), None) for offer in offers)
    files = _file_calls(SCRATCH_FILE, "/tmp/rehearsal-new.txt")
    return [
        *(ScriptedCall("Skill", {"skill": name}) for name in firsts if name),
        *_hooked(files, workspace.hooks),
    ]


def proving_calls(workspace: Workspace) -> list[ScriptedCall]:
    """Returns calls that reach every part of the layers, and that edit the workspace under its hooks."""
    set_up, files = workspace.set_up, workspace.files
    parts = [part for part in set_up.parts if part.id in workspace.owners and not part.withheld]
    awaited = once(filter(None, (file_for(files, part) for part in parts if part.waits_for)))
    searches = ({"query": tool_name(name).rstrip("_"), "max_results": 1000} for name, _ in set_up.servers)
    order = {"description": "A check", "prompt": "Reply with one word.", "run_in_background": False}
    # A skill's own hooks last for the rest of the session, and may block what comes after it.
    skills = sorted(
        (part for part in parts if part.is_called), key=lambda part: (bool(part.hooks), part.acts)
    )
    return [
        *_edits(files, set_up.hooks, "first"),
        *(ScriptedCall("Read", {"file_path": f"{WORKSPACE}/{path}", "limit": 1}) for path in awaited),
        *(ScriptedCall("ToolSearch", search) for search in searches),
        *(ScriptedCall("Agent", order | {"subagent_type": p.name}) for p in parts if p.kind == "subagent"),
        *(ScriptedCall("Skill", {"skill": part.name}) for part in skills),
        *_edits(files, [hook for part in skills for hook in part.hooks], "second"),
    ]


def _edits(files: Tree, hooks: Iterable[Hook], stem: str) -> Iterator[ScriptedCall]:
    """Yields edits where the project keeps most of its code, and of a note at its top."""
    kinds = Counter((posixpath.dirname(path), m[1]) for path in sorted(files) if (m := _CODE.fullmatch(path)))
    for folder, suffix in (*(kind for kind, _ in kinds.most_common(1)), ("", "md")):
        old, new = (posixpath.join(WORKSPACE, folder, f"{stem}_{age}.{suffix}") for age in ("old", "new"))
        if calls := _hooked(_file_calls(old, new), hooks):
            yield ScriptedCall("Bash", {"command": f"echo before > {shlex.quote(old)}"})
            yield from calls


def file_for(files: Tree, part: Part) -> str | None:
    """Returns a file that makes Claude Code load a part that waits for one."""
    # Most parts wait for one folder, and matching every file of a large tree is slow.
    folder = re.fullmatch(r"/([\w./-]+/)", part.waits_for[0]) if len(part.waits_for) == 1 else None
    near = [path for path in files if path.startswith(folder[1])] if folder else files
    matching = GitIgnoreSpec.from_lines(part.waits_for).match_files(near)
    texts = (
        path
        for path in map(str, matching)
        if files[path].kind != "symlink" and path != part.path and not path.endswith(_UNREADABLE)
        if b"\0" not in files[path].data[:8000]
    )
    # A memory file that is read for itself is not given again, so another file is the better choice.
    return min(
        texts, key=lambda p: (p.endswith(".md"), not files[p].data, len(files[p].data), p), default=None
    )

"""Proof that a session began with its arm's set-up and no other. Each check returns what is wrong."""

import re
import shlex
from collections.abc import Collection

from harness.agents.protocol import Task
from harness.agents.transcript import HookFiring, Transcript
from harness.campaign.tree import Tree, is_under
from harness.gateway.seen import Seen
from harness.sandbox.protocol import WORKSPACE
from harness.workspace.agent_setup import Hook, follow, front_matter, memory_of, skills_of

_LISTING = re.compile(
    r"skills are available for use with the Skill tool:\n(.*?)(?:</system-reminder>|\Z)", re.DOTALL
)
_NO_SCRIPT = re.compile(r"can't open file|Cannot find module|cannot open .*No such file")
_INTERPRETER = re.compile(r"(.*/)?(python[\d.]*|(ba|z)?sh|node|ruby|perl)")
_FLAG = re.compile(r"-[BEISsuOx]+")


def server_prefix(server: str) -> str:
    return f"mcp__{re.sub(r'[^a-zA-Z0-9_-]', '_', server)}__"


def hooks(task: Task, start: Transcript) -> str | None:
    fired = {firing.event for firing in start.firings}
    declared = {hook.event for hook in task.workspace.hooks}
    if "SessionStart" not in fired:
        return "no hook ran: Claude Code dropped the hook settings, as it does when one entry is malformed"
    if "UserPromptSubmit" in declared - fired and not _all_async(task, "UserPromptSubmit"):
        return "the UserPromptSubmit hook did not run"
    if foreign := fired - declared - {"SessionStart"}:
        return f"a {min(foreign)} hook ran that the arm does not have"
    return lost_hook(start)


def _all_async(task: Task, event: str) -> bool:
    return all(hook.action.get("async") for hook in task.workspace.hooks if hook.event == event)


def lost_hook(transcript: Transcript) -> str | None:
    lost = next(filter(_could_not_start, transcript.firings), None)
    return f"the {lost.name} hook could not start: {lost.stderr}" if lost else None


def _could_not_start(firing: HookFiring) -> bool:
    return firing.exit_code in (126, 127) or bool(firing.exit_code and _NO_SCRIPT.search(firing.stderr))


def hook_script(hook: Hook) -> str | None:
    """The workspace file that a hook's command plainly runs, if there is one."""
    command = re.sub(r"\$\{?CLAUDE_PROJECT_DIR(:-[^}]*)?\}?", WORKSPACE, hook.command)
    try:
        words = [*shlex.split(command), "", ""]
    except ValueError:
        return None
    interpreted = _INTERPRETER.fullmatch(words[0])
    script = next(word for word in words[1:] if not _FLAG.fullmatch(word)) if interpreted else words[0]
    script = script.removeprefix(f"{WORKSPACE}/").removeprefix("./")
    plain = re.fullmatch(r"[\w.][\w. -]*(/[\w. -]+)+", script)
    return script if plain else None


def missing_script(hook: Hook, tree: Tree) -> str | None:
    script = hook_script(hook)
    return script if script and follow(tree, script) not in tree else None


def broke_own_hooks(task: Task, changed: Collection[str]) -> bool:
    """Whether the session changed a file beside a hook's script. A hook that then fails is its own doing."""
    scripts = filter(None, map(hook_script, task.workspace.hooks))
    roots = [".claude", *task.workspace.bins, *(script.rpartition("/")[0] for script in scripts)]
    return any(is_under(path, roots) for path in changed)


def servers(task: Task, start: Transcript, seen: Seen) -> str | None:
    status = {server["name"]: server["status"] for server in start.init.get("mcp_servers", [])}
    if foreign := status.keys() - task.servers.keys():
        return f"the MCP server {min(foreign)} is not the arm's"
    for name in task.servers:
        if status.get(name) != "connected":
            return f"the MCP server {name} was {status.get(name, 'absent')} at the start"
        deferred = "ToolSearch" in seen.tools
        if not deferred and not any(tool.startswith(server_prefix(name)) for tool in seen.tools):
            return f"the model was given no tool of the MCP server {name}"
    return None


def skills(task: Task, start: Transcript, seen: Seen) -> str | None:
    offered = task.workspace.offer.skills
    if foreign := set(start.init.get("skills", [])) - set(offered):
        return f"the skill {min(foreign)} is not the arm's"
    listing = match[1] if (match := _LISTING.search(seen.given)) else ""
    for name, file in skills_of(task.workspace.files).items():
        # These wait for a matching file or for the user, so Claude Code does not list them at the start.
        waits = re.search(
            r"^(paths\s*:|disable-model-invocation\s*:\s*['\"]?true)", front_matter(file), re.M | re.I
        )
        if not waits and not re.search(rf"^- {re.escape(name)}(:| \(|$)", listing, re.MULTILINE):
            return f"the skill {name} was not offered to the model"
    return None


def memory(task: Task, seen: Seen) -> str | None:
    files = task.workspace.files
    for path, file in memory_of(files).items():
        text = re.sub(r"<!--.*?-->", "", file.text, flags=re.DOTALL).strip()
        names = (f"Contents of {WORKSPACE}/{name}" for name in (path, follow(files, path)))
        if text and not any(name in seen.given for name in names):
            return f"{path} was not given to the model"
    return None

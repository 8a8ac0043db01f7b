"""Proof that a session began with its arm's set-up and no other. Each check returns what is wrong."""

import re

from harness.agents.protocol import Task
from harness.agents.transcript import HookFiring, Transcript
from harness.campaign.tree import follow
from harness.gateway.traffic import Traffic
from harness.mcp.definition import tool_name
from harness.sandbox.protocol import WORKSPACE
from harness.workspace.agent_setup import front_matter, memory_of, skills_of

_LISTING = re.compile(
    r"skills are available for use with the Skill tool:\n(.*?)(?:</system-reminder>|\Z)", re.DOTALL
)
_NO_SCRIPT = re.compile(r"can't open file|Cannot find module|cannot open .*No such file")
_NOT_FOUND = re.compile(r"/bin/sh: (?:line )?\d+: ([\w.+-]+): (?:command )?not found")


def hooks(task: Task, start: Transcript) -> str | None:
    fired = {firing.event for firing in start.firings}
    declared = {hook.event for hook in task.workspace.hooks}
    if "SessionStart" not in fired:
        return "no hook ran: Claude Code dropped the hook settings, as it does when one entry is malformed"
    if "UserPromptSubmit" in declared - fired and not _all_async(task, "UserPromptSubmit"):
        return "the UserPromptSubmit hook did not run"
    if foreign := fired - declared - {"SessionStart"}:
        return f"a {min(foreign)} hook ran that the arm does not have"
    lost = next(filter(_could_not_start, start.firings), None)
    return f"the {lost.name} hook could not start: {lost.stderr}" if lost else None


def absent_program(task: Task, transcript: Transcript) -> str | None:
    """A hook that fires later, and whose own command the sandbox lacked from the start.

    Any other failure of a hook may be the session's doing. To retry it would redraw one arm's bad sessions.
    """
    words = {word for hook in task.workspace.hooks for word in re.split(r"[\s;&|()\"']+", hook.command)}
    started = set(task.workspace.offer.commands)
    for firing in transcript.firings:
        missing = _NOT_FOUND.match(firing.stderr) if firing.exit_code == 127 else None
        if missing and missing[1] in words - started:
            return f"the {firing.name} hook could not start: {firing.stderr}"
    return None


def _all_async(task: Task, event: str) -> bool:
    return all(hook.action.get("async") for hook in task.workspace.hooks if hook.event == event)


def _could_not_start(firing: HookFiring) -> bool:
    return firing.exit_code in (126, 127) or bool(firing.exit_code and _NO_SCRIPT.search(firing.stderr))


def servers(task: Task, start: Transcript, traffic: Traffic) -> str | None:
    status = {server["name"]: server["status"] for server in start.init.get("mcp_servers", [])}
    if foreign := status.keys() - task.servers.keys():
        return f"the MCP server {min(foreign)} is not the arm's"
    for name in task.servers:
        if status.get(name) != "connected":
            return f"the MCP server {name} was {status.get(name, 'absent')} at the start"
        deferred = "ToolSearch" in traffic.tools
        if not deferred and not any(tool.startswith(tool_name(name)) for tool in traffic.tools):
            return f"the model was given no tool of the MCP server {name}"
    return None


def skills(task: Task, start: Transcript, traffic: Traffic) -> str | None:
    offered = task.workspace.offer.skills
    if foreign := set(start.init.get("skills", [])) - set(offered):
        return f"the skill {min(foreign)} is not the arm's"
    listing = match[1] if (match := _LISTING.search(traffic.given)) else ""
    for name, file in skills_of(task.workspace.files).items():
        # These wait for a matching file or for the user, so Claude Code does not list them at the start.
        waits = re.search(
            r"^(paths\s*:|disable-model-invocation\s*:\s*['\"]?true)", front_matter(file), re.M | re.I
        )
        if not waits and not re.search(rf"^- {re.escape(name)}(:| \(|$)", listing, re.MULTILINE):
            return f"the skill {name} was not offered to the model"
    return None


def memory(task: Task, traffic: Traffic) -> str | None:
    files = task.workspace.files
    for path, file in memory_of(files).items():
        text = re.sub(r"<!--.*?-->", "", file.text, flags=re.DOTALL).strip()
        names = (f"Contents of {WORKSPACE}/{name}" for name in (path, follow(files, path)))
        if text and not any(name in traffic.given for name in names):
            return f"{path} was not given to the model"
    return None

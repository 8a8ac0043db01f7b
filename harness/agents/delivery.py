"""Whether a session began with its arm's servers and memory files, for any agent."""

import html
import re
from collections.abc import Iterable, Iterator

from harness.agents.protocol import Task
from harness.agents.transcript import Fault, FaultLevel, Start, Transcript
from harness.gateway.traffic import Traffic
from harness.mcp.definition import tool_name
from harness.sandbox.protocol import WORKSPACE
from harness.workspace.layers import server_id

_DETAIL_CHARACTERS = 300
_SERVER_GONE = re.compile(r"Connection closed|[Nn]ot connected|MCP server .* (closed|disconnected|exited)")


def fault_of(task: Task, id: str, subject: str, detail: str = "", level: FaultLevel = "failure") -> Fault:
    """Returns a fault of the part, hook or server with this id."""
    detail = " ".join(detail.split())[:_DETAIL_CHARACTERS].rstrip(".")
    return Fault(subject, detail, level, task.workspace.owners.get(id, ()))


def letters(text: str) -> str:
    """Returns a text without what an agent may change as it passes it on: spaces, quotes and escapes."""
    return re.sub(r"\\+[nt]|[\W_]", "", html.unescape(text))


def lost_line(text: str, given: str) -> str | None:
    """Returns the first line of a text that the model was not given. It skips lines that get filled in."""
    text = re.sub(r"```!.*?```|!`[^`]*`", "\n", text, flags=re.DOTALL)
    lines = (line for raw in text.splitlines() if "$" not in (line := raw.strip()))
    return next((line for line in lines if line not in given and html.escape(line, False) not in given), None)


def undelivered_servers(task: Task, start: Start, traffic: Traffic) -> Iterator[Fault]:
    status = start.servers
    for name in sorted(status.keys() - task.servers.keys()):
        yield Fault(f"the MCP server {name} is not the arm's", level="fatal")
    for name in task.servers:
        # With tool search, the request has only the names of the tools.
        tools, prefix = (*traffic.tools, *traffic.given.split("\n")), tool_name(name)
        # A server may have only resources or prompts.
        has_tools = any(tool.startswith(prefix) for tool in start.tools)
        if status.get(name) != "connected":
            cause = f"the MCP server {name} was {status.get(name, 'absent')} at the start"
            yield fault_of(task, server_id(name), cause, level="fatal")
        elif has_tools and not any(tool.startswith(prefix) for tool in tools):
            cause = f"the model was given no tool of the MCP server {name}"
            yield fault_of(task, server_id(name), cause, level="fatal")


def unlisted_servers(task: Task, names: Iterable[str]) -> Iterator[Fault]:
    for name in names:
        yield fault_of(task, server_id(name), f"the MCP server {name} did not list its tools", level="fatal")


def undelivered_memory(task: Task, traffic: Traffic) -> Iterator[Fault]:
    for part in task.workspace.set_up.parts:
        if part.name not in task.workspace.offer.memory or not part.body.strip():
            continue
        if not any(f"Contents of {WORKSPACE}/{name}" in traffic.given for name in (part.name, part.path)):
            yield fault_of(task, part.id, f"{part.name} was not given to the model", level="fatal")
        elif line := lost_line(part.body, traffic.given):
            yield fault_of(
                task, part.id, f"{part.name} reached the model cut", f"it lacks `{line}`", "warning"
            )


def lost_servers(task: Task, transcript: Transcript) -> Iterator[Fault]:
    """Yields a fault for each server in the agent's sandbox that went down after it had started."""
    for name in task.workspace.servers:
        calls = (call for call in transcript.calls if call.failed and call.name.startswith(tool_name(name)))
        if gone := next((call.result for call in calls if _SERVER_GONE.search(call.result or "")), None):
            yield fault_of(task, server_id(name), f"the MCP server {name} was lost", gone)

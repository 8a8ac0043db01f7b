"""The system prompt: who the agent is, the project's memory files, and what its servers say of themselves."""

from collections.abc import Iterable

from harness.agents.api.mcp import Server
from harness.sandbox.protocol import WORKSPACE
from harness.workspace.builder import Workspace
from harness.workspace.memory import with_imports

_OPENING = (
    f"You are a coding agent. The user's repository is at {WORKSPACE}. Do the task there with your tools, "
    "then reply with a short final message. Nobody can answer a question, and there is no network."
)


def system_prompt(workspace: Workspace, servers: Iterable[Server]) -> str:
    memory = with_imports(workspace.files, workspace.offer.memory)
    parts = [
        f"Contents of {WORKSPACE}/{path}, instructions to follow:\n\n{text}" for path, text in memory.items()
    ]
    parts += [f"From the MCP server {s.name}:\n\n{s.instructions}" for s in servers if s.instructions]
    return "\n\n".join([_OPENING, *parts])

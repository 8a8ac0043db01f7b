"""Starts the tools, and takes turns with the model until it calls none."""

import importlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

from harness.agents import delivery
from harness.agents.api.tools import SHELL, Editor, Shell, Tool, ToolError, ToolServer
from harness.agents.protocol import CUTOFF_MARK, Log, Task
from harness.agents.transcript import Transcript
from harness.campaign.records import Offer
from harness.common.tasks import in_thread, together
from harness.common.value import Json
from harness.gateway.traffic import Traffic
from harness.sandbox.command import run
from harness.sandbox.protocol import WORKSPACE, Sandbox
from harness.workspace.builder import Workspace
from harness.workspace.memory import with_imports

# The SDK's guidance is to stream anything much longer.
MAX_TOKENS = 20_000
_CACHED = {"cache_control": {"type": "ephemeral"}}
_CUT_SHORT = ("max_tokens", "refusal", "model_context_window_exceeded")

_OPENING = (
    f"You are a coding agent. The user's repository is at {WORKSPACE}. Do the task there with your tools, "
    "then reply with a short final message. Nobody can answer a question, and there is no network."
)


class ApiAgent:
    # Part of each session's identity: raise it with any change to what the model is given.
    version = "1"
    shell = SHELL

    def cannot_deliver(self, offer: Offer) -> str | None:
        kinds = [kind for kind, offered in (("hooks", offer.hooks), ("skills", offer.skills)) if offered]
        return " and ".join(kinds) or None

    def given(self, task: Task) -> Mapping[str, bytes]:
        return {}

    async def work(self, task: Task, sandbox: Sandbox, gateway: Path, log: Log) -> None:
        bash = Shell(sandbox, task.env)
        try:
            await bash.run(":")
        except ToolError as error:
            log.event({"type": "harness", "subtype": "exit", "code": 127, "stderr": str(error)})
            return
        async with AsyncExitStack() as stack:
            servers = await _connect(stack, task, sandbox)
            tools = [
                bash.tool,
                *Editor(sandbox).tools,
                *(tool for server in servers for tool in server.tools),
            ]
            log.event(_init(task, tools, servers))
            log.started.set()
            conversation = _Conversation(task, sandbox, {tool.name: tool for tool in tools}, log)
            result = await conversation.hold(gateway, system_prompt(task.workspace, servers))
            log.event({"type": "result", **result})

    def undelivered(self, task: Task, start: Transcript, traffic: Traffic) -> str | None:
        return delivery.servers(task, start, traffic) or delivery.memory(task, traffic)


async def _connect(stack: AsyncExitStack, task: Task, sandbox: Sandbox) -> list[ToolServer]:
    if not task.servers:
        return []
    # The import takes a second, and other sessions are under way.
    mcp = await in_thread(importlib.import_module, "harness.agents.api.mcp")
    return await together(mcp.connect(stack, sandbox, task.env, *server) for server in task.servers.items())


def _init(task: Task, tools: Sequence[Tool], servers: Sequence[ToolServer]) -> Json:
    offer = task.workspace.offer
    return {
        "type": "system",
        "subtype": "init",
        "agent": "api",
        "model": task.model,
        "tools": [tool.name for tool in tools],
        "mcp_servers": [{"name": server.name, "status": server.status} for server in servers],
        "runs_hooks": False,
        "not_delivered": {"hooks": offer.hooks, "skills": offer.skills},
    }


@dataclass(frozen=True)
class _Conversation:
    task: Task
    sandbox: Sandbox
    tools: Mapping[str, Tool]
    log: Log

    async def hold(self, gateway: Path, system: str) -> Json:
        """Returns the fields of the `result` event."""
        from harness.agents.api.client import NoReply, ask, open_client

        messages: list[Json] = [{"role": "user", "content": self.task.prompt}]
        # The mark on the system prompt serves every session of the arm; the request's own follows its end.
        body = {
            "model": self.task.model,
            "max_tokens": MAX_TOKENS,
            "system": [{"type": "text", "text": system, **_CACHED}],
            "tools": [tool.definition for tool in self.tools.values()],
            "messages": messages,
            **_CACHED,
        }
        async with open_client(gateway) as client:
            for turn in range(1, self.task.max_turns + 1):
                try:
                    reply = await ask(client, body)
                except NoReply as error:
                    return _ended("error_during_execution", turn - 1, str(error))
                self.log.event({"type": "assistant", "message": reply})
                # The API may send an empty text block, and refuses to be sent one.
                content = [block for block in reply["content"] if str(block.get("text", ".")).strip()]
                if reply.get("stop_reason") in _CUT_SHORT:
                    return _ended(
                        "error_during_execution", turn, f"the reply ended in {reply['stop_reason']}"
                    )
                if not (calls := [block for block in content if block.get("type") == "tool_use"]):
                    return _ended("success", turn, "\n".join(b["text"] for b in content if "text" in b))
                results = [await self._answer(call) for call in calls]
                messages += [{"role": "assistant", "content": content}, {"role": "user", "content": results}]
        return _ended("error_max_turns", self.task.max_turns, "")

    async def _answer(self, call: Json) -> Json:
        name, arguments = str(call.get("name")), call.get("input")
        try:
            if name not in self.tools or await self._frozen(name):
                raise ToolError(f"No such tool: {name}.")
            text, failed = (
                await self.tools[name].call(arguments if isinstance(arguments, dict) else {}),
                False,
            )
        except ToolError as error:
            text, failed = str(error), True
        content = text if text.strip() else "(no output)"
        result = {
            "type": "tool_result",
            "tool_use_id": call.get("id"),
            "content": content,
            "is_error": failed,
        }
        self.log.event({"type": "user", "message": {"role": "user", "content": [result]}})
        return result

    async def _frozen(self, tool: str) -> bool:
        """The gateway takes the tools away, but a model may still call one that it remembers."""
        freeze = self.task.freeze
        if not freeze or freeze.what == "hooks" or not tool.startswith("mcp__"):
            return False
        return (await run(self.sandbox, ["test", "-e", CUTOFF_MARK], timeout=60)).code == 0


def _ended(subtype: str, turns: int, result: str) -> Json:
    return {"subtype": subtype, "is_error": subtype != "success", "num_turns": turns, "result": result}


def system_prompt(workspace: Workspace, servers: Iterable[ToolServer]) -> str:
    memory = with_imports(workspace.files, workspace.offer.memory)
    parts = [
        f"Contents of {WORKSPACE}/{path}, instructions to follow:\n\n{text}" for path, text in memory.items()
    ]
    parts += [f"From the MCP server {s.name}:\n\n{s.instructions}" for s in servers if s.instructions]
    return "\n\n".join([_OPENING, *parts])

"""The `api` agent: a short tool loop on the Anthropic SDK, whose tools run in the sandbox."""

import importlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from harness.agents.api.tools import SHELL, Editor, Shell, Tool, ToolError
from harness.agents.delivery import lost_servers, undelivered_memory, undelivered_servers
from harness.agents.log import Log
from harness.agents.protocol import CUTOFF_MARK, Agent, Task
from harness.agents.transcript import MCP_PREFIX, End, Fault, Transcript
from harness.campaign.records import Offer
from harness.common.tasks import in_thread, together
from harness.common.value import Json
from harness.gateway.traffic import Traffic
from harness.mcp.definition import RESOURCE_TOOLS, read_definition
from harness.sandbox.command import run
from harness.sandbox.protocol import WORKSPACE, Sandbox
from harness.workspace.layout import Layout

if TYPE_CHECKING:
    from harness.agents.api.mcp import Server

# The SDK's guidance is to stream anything much longer.
MAX_TOKENS = 20_000
_CACHED = {"cache_control": {"type": "ephemeral"}}
_THINKING = ("thinking", "redacted_thinking")
_CUT_SHORT = ("max_tokens", "refusal", "model_context_window_exceeded")

_OPENING = (
    f"You are a coding agent. The user's repository is at {WORKSPACE}. Do the task there with your tools, "
    "then reply with a short final message. Nobody can answer a question, and there is no network."
)


class ApiAgent(Agent):
    version = "1"
    servers_version = "2"
    shell = SHELL

    def __init__(self, layout: Layout) -> None:
        self.layout = layout

    def cannot_deliver(self, offer: Offer) -> str | None:
        kinds = {
            "hooks": offer.hooks,
            "skills": offer.skills,
            "subagents": offer.agents,
            "plugins": offer.plugins,
        }
        return " and ".join(kind for kind, offered in kinds.items() if offered) or None

    async def work(self, task: Task, sandbox: Sandbox, gateway: Path, log: Log) -> None:
        bash = Shell(sandbox, task.env)
        try:
            await bash.run(":")
        except ToolError as error:
            log.exit(127, str(error))
            return
        async with AsyncExitStack() as stack:
            servers, resource_tools = await _connect(stack, task, sandbox, self.layout)
            toolbox = _Toolbox([bash.tool, *Editor(sandbox).tools, *resource_tools], servers)
            offer = task.workspace.offer
            log.start(
                await toolbox.current(),
                {server.name: server.status for server in servers},
                agent="api",
                model=task.model,
                runs_hooks=False,
                not_delivered={"hooks": offer.hooks, "skills": offer.skills},
            )
            conversation = _Conversation(task, sandbox, toolbox, log)
            system = system_prompt(self.layout.memory_texts(task.workspace.files), servers)
            turns, end = await conversation.hold(gateway, system)
            log.end(end, num_turns=turns)
            if not end.failed:
                await bash.let_jobs_finish()

    def undelivered(self, task: Task, opening: Transcript, traffic: Traffic) -> list[Fault]:
        return [*undelivered_servers(task, opening.start, traffic), *undelivered_memory(task, traffic)]

    async def later_faults(
        self, task: Task, transcript: Transcript, given: str, text: str, sandbox: Sandbox
    ) -> list[Fault]:
        return list(lost_servers(task, transcript))


async def _connect(
    stack: AsyncExitStack, task: Task, sandbox: Sandbox, layout: Layout
) -> tuple[list["Server"], list[Tool]]:
    """Starts the servers, until `stack` closes. Returns them, and the tools that reach their resources."""
    if not task.servers:
        return [], []
    # The import takes a second, and other sessions are under way.
    mcp = await in_thread(importlib.import_module, "harness.agents.api.mcp")
    servers = [
        mcp.Server(name, read_definition(name, entry, layout), sandbox, task.env)
        for name, entry in task.servers.items()
    ]
    for server in servers:
        stack.push_async_callback(server.close)
    await together(server.start() for server in servers)
    return servers, mcp.resource_tools(servers)


@dataclass(frozen=True)
class _Toolbox:
    own: Sequence[Tool]
    servers: Sequence["Server"]

    async def current(self) -> dict[str, Tool]:
        for server in self.servers:
            await server.refresh()
        return {
            tool.name: tool for tool in (*self.own, *(t for server in self.servers for t in server.tools))
        }


@dataclass(frozen=True)
class _Conversation:
    task: Task
    sandbox: Sandbox
    toolbox: _Toolbox
    log: Log

    async def hold(self, gateway: Path, system: str) -> tuple[int, End]:
        """Takes turns with the model, and returns how many it took and how they ended."""
        from harness.agents.api.client import NoReply, ask, open_client

        messages: list[Json] = [{"role": "user", "content": self.task.prompt}]
        # The mark on the system prompt serves every session of the arm; the request's own follows its end.
        body: Json = {
            "model": self.task.model,
            "max_tokens": MAX_TOKENS,
            "system": [{"type": "text", "text": system, **_CACHED}],
            "tools": [],
            "messages": messages,
            **_CACHED,
        }
        async with open_client(gateway) as client:
            for turn in range(1, self.task.max_turns + 1):
                tools = await self.toolbox.current()
                _offer(body, tools.values())
                try:
                    reply = await ask(client, body)
                except NoReply as error:
                    return turn - 1, End(str(error), failed=True)
                self.log.reply(reply)
                # The API may send an empty text block, and refuses to be sent one.
                content = [block for block in reply["content"] if str(block.get("text", ".")).strip()]
                if reply.get("stop_reason") in _CUT_SHORT:
                    return turn, End(f"the reply ended in {reply['stop_reason']}", failed=True)
                if not (calls := [block for block in content if block.get("type") == "tool_use"]):
                    return turn, End("\n".join(block["text"] for block in content if "text" in block))
                results = [await self._answer(call, tools) for call in calls]
                messages += [{"role": "assistant", "content": content}, {"role": "user", "content": results}]
        return self.task.max_turns, End("", failed=True, limit="turns")

    async def _answer(self, call: Json, tools: Mapping[str, Tool]) -> Json:
        name, arguments = str(call.get("name")), call.get("input")
        try:
            if name not in tools or await self._is_cut_off(name):
                raise ToolError(f"No such tool: {name}.")
            text, failed = (
                await tools[name].call(arguments if isinstance(arguments, dict) else {}),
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
        self.log.tool_result(result)
        return result

    async def _is_cut_off(self, tool: str) -> bool:
        """Says whether the tools are off by now. A model may still call one that the gateway took away."""
        freeze = self.task.freeze
        if not freeze or freeze.what == "hooks" or not tool.startswith((MCP_PREFIX, *RESOURCE_TOOLS)):
            return False
        return (await run(self.sandbox, ["test", "-e", CUTOFF_MARK], timeout=60)).code == 0


def _offer(body: Json, tools: Iterable[Tool]) -> None:
    """Sets a request's tools. The API binds thinking to the list that it saw, so a new list drops it."""
    definitions = [tool.definition for tool in tools]
    if definitions != body["tools"]:
        body["tools"] = definitions
        for message in body["messages"][1:]:
            message["content"] = [block for block in message["content"] if block.get("type") not in _THINKING]


def system_prompt(memory: Mapping[str, str], servers: Iterable["Server"]) -> str:
    parts = [
        f"Contents of {WORKSPACE}/{path}, instructions to follow:\n\n{text}" for path, text in memory.items()
    ]
    parts += [f"From the MCP server {s.name}:\n\n{s.instructions}" for s in servers if s.instructions]
    return "\n\n".join([_OPENING, *parts])

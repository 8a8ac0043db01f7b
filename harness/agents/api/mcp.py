"""A client for an MCP server that runs in the sandbox and speaks over its standard streams."""

import asyncio
import itertools
import json
import re
import shlex
from collections.abc import Mapping
from functools import partial

from harness.agents.api.tool import Tool, ToolError, shown
from harness.agents.delivery import server_prefix
from harness.agents.transcript import parse_event
from harness.campaign.value import Json
from harness.sandbox.protocol import LINE_BYTES, WORKSPACE, Process, Sandbox

START_SECONDS = 60
CALL_SECONDS = 600
_HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "headwater-probe", "version": "1"},
}
_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")


class Server:
    _process: Process

    def __init__(self, name: str, definition: Json) -> None:
        self.name = name
        self.status = "failed"
        self.instructions = ""
        self.tools: list[Tool] = []
        self._definition = definition
        self._ids = itertools.count(1)

    async def connect(self, sandbox: Sandbox, env: Mapping[str, str]) -> None:
        """A server that does not start keeps the status `failed`."""
        try:
            async with asyncio.timeout(START_SECONDS):
                argv = ["sh", "-c", _launch(self._definition)]
                env = {**env, "CLAUDE_PROJECT_DIR": WORKSPACE}
                self._process = await sandbox.start(argv, env=env, stdin=True)
                self.instructions = str((await self._ask("initialize", _HELLO)).get("instructions") or "")
                await self._send({"method": "notifications/initialized"})
                self.tools = await self._list_tools()
        except (TimeoutError, ToolError, LookupError, TypeError, AttributeError):
            return
        self.status = "connected"

    async def _list_tools(self) -> list[Tool]:
        page = await self._ask("tools/list", {})
        listed = list(page["tools"])
        while page.get("nextCursor"):
            page = await self._ask("tools/list", {"cursor": page["nextCursor"]})
            listed += page["tools"]
        return [
            Tool(
                server_prefix(self.name) + re.sub(r"[^a-zA-Z0-9_-]", "_", tool["name"]),
                str(tool.get("description") or ""),
                tool.get("inputSchema") or {"type": "object"},
                partial(self._call, tool["name"]),
            )
            for tool in listed
        ]

    async def _call(self, tool: str, arguments: Json) -> str:
        try:
            async with asyncio.timeout(CALL_SECONDS):
                result = await self._ask("tools/call", {"name": tool, "arguments": arguments})
        except TimeoutError:
            raise ToolError(f"The server did not answer in {CALL_SECONDS} seconds.") from None
        text = shown(_text_of(result).encode())
        if result.get("isError"):
            raise ToolError(text)
        return text

    async def _ask(self, method: str, params: Json) -> Json:
        id = next(self._ids)
        await self._send({"id": id, "method": method, "params": params})
        while True:
            message = await self._receive()
            if "method" in message and "id" in message:
                unknown = {"error": {"code": -32601, "message": "Method not found"}}
                await self._send(
                    {"id": message["id"], **({"result": {}} if message["method"] == "ping" else unknown)}
                )
            elif message.get("id") == id:
                if isinstance(result := message.get("result"), dict):
                    return result
                raise ToolError(shown(json.dumps(message.get("error")).encode()))

    async def _send(self, message: Json) -> None:
        await self._process.send(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    async def _receive(self) -> Json:
        try:
            line = await self._process.stdout.readline()
        except ValueError:
            raise ToolError(f"The server's answer is over {LINE_BYTES >> 20} MB.") from None
        if not line:
            raise ToolError("The server has ended.")
        return parse_event(line) or {}


def _launch(definition: Json) -> str:
    """A shell command, so that `${NAME:-default}` is filled in from the sandbox's own variables."""
    settings = [f"{name}={value}" for name, value in definition.get("env", {}).items()]
    words = [*settings, definition["command"], *definition.get("args", ())]
    return f"exec env {' '.join(_quoted(str(word)) for word in words)} 2>/dev/null"


def _quoted(word: str) -> str:
    if not (match := _VARIABLE.search(word)):
        return shlex.quote(word)
    default = re.sub(r'[\\"$`]', r"\\\g<0>", match[2] or "")
    return f'{shlex.quote(word[: match.start()])}"${{{match[1]}:-{default}}}"{_quoted(word[match.end() :])}'


def _text_of(result: Json) -> str:
    content = result.get("content")
    if not content or not isinstance(content, list):
        return json.dumps(result["structuredContent"]) if "structuredContent" in result else ""
    return "\n".join(map(_text_of_part, content))


def _text_of_part(part: object) -> str:
    match part:
        case {"text": str(text)} | {"resource": {"text": str(text)}} | {"uri": str(text)}:
            return text
    return "[content that is not text]"

"""The `bash` tool."""

import asyncio
import secrets
from collections.abc import Mapping

from harness.agents.api.tool import (
    SHOWN_BYTES,
    Tool,
    ToolError,
    number_argument,
    schema,
    shown,
    text_argument,
)
from harness.agents.protocol import MOST_COMMAND_BYTES, TooMuchOutput
from harness.campaign.value import Json
from harness.sandbox.protocol import WORKSPACE, Process, Sandbox

NAME = "bash"
DEFAULT_SECONDS = 120
MOST_SECONDS = 600

# One shell forks every command: to enter the sandbox anew costs ten times as much, and ends background jobs.
_LOOP = """exec 2>&1
while IFS= read -r -d '' _command; do (eval "$_command") </dev/null; printf '%s%03d' {mark} $?; done"""
_CODE_BYTES = 3
_DESCRIPTION = (
    f"Runs a command with bash in {WORKSPACE} and returns its output. Files and background jobs last from "
    f"one call to the next; `cd` and variables do not. `timeout` is in seconds: "
    f"{DEFAULT_SECONDS} by default, {MOST_SECONDS} at most."
)


class Shell:
    def __init__(self, sandbox: Sandbox, env: Mapping[str, str]) -> None:
        self._sandbox = sandbox
        self._env = env
        self._process: Process | None = None
        self._mark = secrets.token_hex(16).encode()
        self._output = bytearray()
        self._dropped = 0

    @property
    def tool(self) -> Tool:
        return Tool(NAME, _DESCRIPTION, schema({"command": "string"}, {"timeout": "integer"}), self._call)

    async def _call(self, arguments: Json) -> str:
        seconds = number_argument(arguments, "timeout", DEFAULT_SECONDS, MOST_SECONDS)
        return await self.run(text_argument(arguments, "command"), seconds)

    async def run(self, command: str, seconds: float = DEFAULT_SECONDS) -> str:
        """Raises ToolError unless the command exits with 0."""
        process = self._process = self._process or await self._start()
        self._dropped = 0
        try:
            async with asyncio.timeout(seconds):
                await process.send(command.encode(errors="replace") + b"\0")
                end = await self._read_to_mark(process)
        except (TimeoutError, ToolError) as error:
            output, self._output, self._process = shown(self._output, self._dropped), bytearray(), None
            await process.kill()
            await process.wait()  # raises if it was the sandbox that died
            why = str(error) or f"Stopped after {seconds:g} seconds."
            raise ToolError(f"{output}\n{why} Background jobs have ended too.".lstrip()) from None
        rest = end + len(self._mark) + _CODE_BYTES
        output = shown(self._output[:end], self._dropped)
        code = self._output[rest - _CODE_BYTES : rest].decode("latin-1")
        del self._output[:rest]
        if code != "000":
            raise ToolError(f"Exit code {code.lstrip('0')}\n{output}")
        return output

    async def _start(self) -> Process:
        # The mark is written in two parts, so that a listing of processes does not hold it.
        mark = f"{self._mark[:16].decode()}''{self._mark[16:].decode()}"
        argv = ["sh", "-c", 'exec bash -c "$1" bash 2>&1', "sh", _LOOP.format(mark=mark)]
        return await self._sandbox.start(argv, env=self._env, stdin=True)

    async def _read_to_mark(self, process: Process) -> int:
        closing = len(self._mark) + _CODE_BYTES
        while (end := self._output.find(self._mark)) < 0 or end + closing > len(self._output):
            self._dropped += max(0, len(self._output) - 2 * SHOWN_BYTES)
            del self._output[SHOWN_BYTES:-SHOWN_BYTES]
            if self._dropped > MOST_COMMAND_BYTES:
                raise TooMuchOutput(f"one command's output passed the limit of {MOST_COMMAND_BYTES >> 20} MB")
            if not (chunk := await process.stdout.read(1 << 18)):
                raise ToolError("The shell ended.")
            self._output += chunk
        return end

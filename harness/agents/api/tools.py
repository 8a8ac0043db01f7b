"""The tools of the `api` agent: a shell and an editor. They use the log format's tool names."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from harness.agents.jobs import WAIT_FOR_ORPHANS, detaches
from harness.agents.log import MOST_COMMAND_BYTES, TooMuchOutput
from harness.common.value import Json
from harness.sandbox.command import run
from harness.sandbox.protocol import WORKSPACE, Process, Sandbox

SHOWN_BYTES = 30_000
"""The most of one result that the model gets."""

SHELL = "bash"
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

MOST_FILE_BYTES = 8 << 20
_LINES = 2000
_SECONDS = 30
_READ = f'head -c {MOST_FILE_BYTES + 1} -- "$1"'
_WRITE = 'mkdir -p -- "$(dirname -- "$1")" && cat > "$1"'


class ToolError(Exception):
    """The call failed, and the model is told why."""


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    schema: Json
    call: Callable[[Json], Awaitable[str]]

    @property
    def definition(self) -> Json:
        return {"name": self.name, "description": self.description, "input_schema": self.schema}


def schema(required: dict[str, str], optional: dict[str, str] | None = None) -> Json:
    """Returns a tool's input schema, given the JSON type of each argument by name."""
    properties = {name: {"type": kind} for name, kind in (required | (optional or {})).items()}
    return {"type": "object", "properties": properties, "required": list(required)}


def text_argument(arguments: Json, name: str) -> str:
    value = arguments.get(name)
    if not isinstance(value, str) or "\0" in value:
        raise ToolError(f"`{name}` must be a string with no NUL in it.")
    return value


def number_argument(arguments: Json, name: str, default: int, most: int) -> int:
    value = arguments.get(name)
    if value is None:
        return default
    if not isinstance(value, int | float) or not value >= 0:
        raise ToolError(f"`{name}` must be a positive number.")
    return max(1, int(min(value, most)))


def shown(output: bytes | bytearray, dropped: int = 0) -> str:
    """Returns the start and end of long output. `dropped` bytes of its middle are gone already."""
    if len(output) > SHOWN_BYTES:
        half = SHOWN_BYTES // 2
        note = b"\n[%d bytes left out]\n" % (dropped + len(output) - SHOWN_BYTES)
        output = output[:half] + note + output[-half:]
    return output.decode(errors="replace")


class Shell:
    def __init__(self, sandbox: Sandbox, env: Mapping[str, str]) -> None:
        self._sandbox = sandbox
        self._env = env
        self._process: Process | None = None
        self._mark = secrets.token_hex(16).encode()
        self._output = bytearray()
        self._dropped = 0
        self._has_jobs = False

    @property
    def tool(self) -> Tool:
        return Tool(SHELL, _DESCRIPTION, schema({"command": "string"}, {"timeout": "integer"}), self._call)

    async def _call(self, arguments: Json) -> str:
        seconds = number_argument(arguments, "timeout", DEFAULT_SECONDS, MOST_SECONDS)
        self._has_jobs |= detaches(command := text_argument(arguments, "command"))
        return await self.run(command, seconds)

    async def let_jobs_finish(self) -> None:
        if self._has_jobs and self._process:
            with suppress(ToolError):
                await self.run(WAIT_FOR_ORPHANS)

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


class Editor:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox

    @property
    def tools(self) -> list[Tool]:
        path = {"file_path": "string"}
        return [
            Tool(
                "Read",
                f"Shows a text file with line numbers: `limit` lines ({_LINES} at most) from line `offset`.",
                schema(path, {"offset": "integer", "limit": "integer"}),
                self._read,
            ),
            Tool(
                "Edit",
                "Replaces `old_string` in a file. It must occur exactly once, unless `replace_all` is true.",
                schema(path | {"old_string": "string", "new_string": "string"}, {"replace_all": "boolean"}),
                self._edit,
            ),
            Tool("Write", "Creates or overwrites a file.", schema(path | {"content": "string"}), self._write),
        ]

    async def _read(self, arguments: Json) -> str:
        first = number_argument(arguments, "offset", 1, MOST_FILE_BYTES)
        count = number_argument(arguments, "limit", _LINES, _LINES)
        lines = (await self._load(arguments)).splitlines()
        page = bytearray()
        for number, line in enumerate(lines[first - 1 :], first):
            if number == first + count or (page and len(page) + len(line) > SHOWN_BYTES):
                page += b"[The file has %d lines. Go on with offset %d.]" % (len(lines), number)
                break
            page += b"%d\t%s%s\n" % (number, line[:SHOWN_BYTES], b" [cut]" * (len(line) > SHOWN_BYTES))
        return page.decode(errors="replace") or f"The file has {len(lines)} lines."

    async def _edit(self, arguments: Json) -> str:
        old, new = _data(arguments, "old_string"), _data(arguments, "new_string")
        content = await self._load(arguments)
        if b"\r\n" in content and content.count(b"\r\n") == content.count(b"\n"):
            # `Read` shows no line endings, so the model cannot know of them.
            old, new = (text.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n") for text in (old, new))
        found = content.count(old) if old else 0
        if not found or (found > 1 and arguments.get("replace_all") is not True):
            raise ToolError(f"`old_string` occurs {found} times in the file. Nothing was changed.")
        await self._on_file(_WRITE, arguments, content.replace(old, new))
        return "The file is edited."

    async def _write(self, arguments: Json) -> str:
        await self._on_file(_WRITE, arguments, _data(arguments, "content"))
        return "The file is written."

    async def _load(self, arguments: Json) -> bytes:
        content = await self._on_file(_READ, arguments)
        if len(content) > MOST_FILE_BYTES:
            raise ToolError(f"The file is over {MOST_FILE_BYTES >> 20} MB. Use bash for it.")
        return content

    async def _on_file(self, script: str, arguments: Json, data: bytes | None = None) -> bytes:
        argv = ["sh", "-c", script, "sh", _data(arguments, "file_path").decode()]
        done = await run(self._sandbox, argv, input=data, timeout=_SECONDS, limit=MOST_FILE_BYTES + 1)
        if done.code:
            late = f"Stopped after {_SECONDS} seconds." if done.timed_out else ""
            raise ToolError(late or done.stderr.decode(errors="replace"))
        return done.stdout


def _data(arguments: Json, name: str) -> bytes:
    return text_argument(arguments, name).encode(errors="replace")

"""The editor. Its tools take Claude Code's names and arguments, so one reader serves both agents' logs."""

from harness.agents.api.tool import SHOWN_BYTES, Tool, ToolError, number_argument, schema, text_argument
from harness.campaign.value import Json
from harness.sandbox.protocol import Sandbox
from harness.sandbox.run import run

MOST_FILE_BYTES = 8 << 20
_LINES = 2000
_SECONDS = 30
_READ = f'head -c {MOST_FILE_BYTES + 1} -- "$1"'
_WRITE = 'mkdir -p -- "$(dirname -- "$1")" && cat > "$1"'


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

"""A session as a sequence of steps.

The stored log is Claude Code's `stream-json`: one event a line. Every agent writes that format.
"""

from dataclasses import dataclass, field, replace
from typing import Any

from harness.common.value import Json, parse_object

_CONTEXT_EVENTS = ("SessionStart", "UserPromptSubmit")


@dataclass(frozen=True)
class Said:
    text: str
    turn: int


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    input: Json
    turn: int
    result: str | None = None
    failed: bool = False


@dataclass(frozen=True)
class HookFiring:
    name: str
    """Its event, and the tool where there is one: `PreToolUse:Read`."""
    stdout: str
    stderr: str
    exit_code: int | None
    turn: int

    @property
    def event(self) -> str:
        return self.name.partition(":")[0]

    @property
    def spoke(self) -> bool:
        """Whether it added context, denied, blocked or failed."""
        if self.exit_code != 0:
            return True
        output = parse_object(self.stdout.encode())
        if output is None:
            return bool(self.stdout.strip()) and self.event in _CONTEXT_EVENTS
        own = _mapping(output.get("hookSpecificOutput"))
        objected = own.get("permissionDecision") in ("deny", "ask") or output.get("decision") == "block"
        return objected or bool(own.get("additionalContext")) or output.get("continue") is False


Step = Said | ToolCall | HookFiring


@dataclass(frozen=True)
class Transcript:
    steps: tuple[Step, ...] = ()
    init: Json = field(default_factory=dict)
    """What the agent says it started with."""
    result: Json = field(default_factory=dict)
    """Its last `result` event. Empty if it never finished."""
    last_words: str = ""
    """The exit code and standard error of an agent that never finished."""

    @property
    def calls(self) -> list[ToolCall]:
        return [step for step in self.steps if isinstance(step, ToolCall)]

    @property
    def firings(self) -> list[HookFiring]:
        return [step for step in self.steps if isinstance(step, HookFiring)]

    @property
    def message(self) -> str:
        """The final message: all the text of the last turn."""
        said = [step for step in self.steps if isinstance(step, Said)]
        last = max((step.turn for step in self.steps if not isinstance(step, HookFiring)), default=0)
        text = "\n".join(step.text for step in said if step.turn == last)
        return text or ("" if self.result.get("is_error") else str(self.result.get("result") or ""))


def parse_log(log: bytes) -> Transcript:
    reader = _Reader()
    for event in filter(None, map(parse_object, log.split(b"\n"))):
        reader.add(event)
    return Transcript(tuple(reader.steps), reader.init, reader.result, reader.last_words)


class _Reader:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.init: Json = {}
        self.result: Json = {}
        self.last_words = ""
        self._turn = 0
        self._message: object = object()
        self._calls: dict[str, tuple[int, ToolCall]] = {}
        self._hooks_frozen = False

    def add(self, event: Json) -> None:
        match event.get("type"), event.get("subtype"):
            case "assistant", _:
                self._assistant(_mapping(event.get("message")), main=not event.get("parent_tool_use_id"))
            case "user", _:
                self._results(_mapping(event.get("message")))
            case "system", "init":
                self.init = self.init or event
            case "system", "hook_response" if not self._hooks_frozen:
                name = str(event.get("hook_name") or event.get("hook_event"))
                stdout, stderr = str(event.get("stdout", "")), str(event.get("stderr", ""))
                self.steps.append(HookFiring(name, stdout, stderr, event.get("exit_code"), self._turn))
            case "harness", "freeze":
                self._hooks_frozen = event.get("what") != "mcp"
            case "harness", "exit":
                self.last_words = f"Exit {event.get('code')}. {event.get('stderr')}"
            case "result", _:
                self.result = event

    def _assistant(self, message: Json, *, main: bool) -> None:
        # Each block of one response is an event of its own, under the same id.
        if main and (message.get("id") is None or message["id"] != self._message):
            self._turn, self._message = self._turn + 1, message.get("id")
        for block in _blocks(message):
            if block.get("type") == "tool_use":
                call = ToolCall(
                    str(block.get("id")), str(block.get("name")), _mapping(block.get("input")), self._turn
                )
                self._calls[call.id] = (len(self.steps), call)
                self.steps.append(call)
            elif block.get("type") == "text" and main:
                self.steps.append(Said(str(block.get("text", "")), self._turn))

    def _results(self, message: Json) -> None:
        for block in _blocks(message):
            if found := self._calls.get(str(block.get("tool_use_id"))):
                text = "\n".join(str(part.get("text", f"[{part.get('type')}]")) for part in _blocks(block))
                self.steps[found[0]] = replace(found[1], result=text, failed=bool(block.get("is_error")))


def _mapping(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _blocks(holder: Json) -> list[Json]:
    content = holder.get("content")
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []

"""The log of a session: the one format that every agent writes, and its reader.

A log has one JSON event a line, in the `stream-json` format. It is stored, oracles read it, and a probe's
`.log` cases are written in it, so an agent with another output translates that into this format.
"""

import asyncio
import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import takewhile
from typing import Any, TypeVar

from harness.agents.transcript import (
    End,
    Fault,
    HookFiring,
    Said,
    Start,
    Step,
    ToolCall,
    Transcript,
    holds_back,
)
from harness.common.value import Json, parse_object

T = TypeVar("T")

_FULL_CONTEXT = ("prompt_too_long", "blocking_limit", "rapid_refill_breaker")
_STOP_FEEDBACK = "Stop hook feedback"
_AGENTS_VERDICT = "Agent hook condition was not met"
_REJECTIONS = ("Failed to run", "Hook JSON output validation failed")
MOST_LOG_BYTES = 32 << 20


MOST_COMMAND_BYTES = 256 << 20


class TooMuchOutput(Exception):
    pass


class Log:
    """The events of a running session, as the harness captures them. Nothing in a sandbox can write here."""

    def __init__(self) -> None:
        self.data = bytearray()
        self.started = asyncio.Event()
        """This is set once the log has the agent's start."""

    def add(self, line: bytes) -> None:
        """Adds a line that is in the format already."""
        if len(self.data) + len(line) > MOST_LOG_BYTES:
            raise TooMuchOutput(f"the session's output passed the limit of {MOST_LOG_BYTES >> 20} MB")
        self.data += line if line.endswith(b"\n") else line + b"\n"

    def start(self, tools: Iterable[str] = (), servers: Mapping[str, str] | None = None, **more: Any) -> None:
        listed = [{"name": name, "status": status} for name, status in (servers or {}).items()]
        self._event(type="system", subtype="init", tools=list(tools), mcp_servers=listed, **more)
        self.started.set()

    def reply(self, message: Json) -> None:
        """Adds a message from the model, as the Messages API gives it."""
        self._event(type="assistant", message=message)

    def tool_result(self, block: Json) -> None:
        self._event(type="user", message={"role": "user", "content": [block]})

    def silent_hook(self, name: str, **more: Any) -> None:
        output = {"stdout": "", "stderr": "", "exit_code": 0, "outcome": "success", **more}
        self._event(
            type="system",
            subtype="hook_response",
            hook_name=name,
            hook_event=name.partition(":")[0],
            **output,
        )

    def end(self, end: End, **more: Any) -> None:
        subtype = (
            "error_max_turns"
            if end.limit == "turns"
            else "error_during_execution"
            if end.failed
            else "success"
        )
        full = {"terminal_reason": _FULL_CONTEXT[0]} if end.limit == "context" else {}
        self._event(type="result", subtype=subtype, is_error=end.failed, result=end.message, **full, **more)

    def exit(self, code: int, stderr: str) -> None:
        """Notes that the agent exited without an end."""
        self._event(type="harness", subtype="exit", code=code, stderr=stderr)

    def cutoff(self, what: str, turn: int) -> None:
        self._event(type="harness", subtype="freeze", what=what, turn=turn)

    def note(self, text: str) -> None:
        """Adds a remark on the session's work, which its grade's evidence will repeat."""
        self._afterword("note", text=text)

    def fault(self, fault: Fault) -> None:
        self._afterword("fault", **vars(fault))

    def _afterword(self, subtype: str, **fields: Any) -> None:
        """Adds an event even to a log that is full."""
        self.data += json.dumps({"type": "harness", "subtype": subtype, **fields}).encode() + b"\n"

    def _event(self, **event: Any) -> None:
        self.add(json.dumps(event).encode())


def parse_log(log: bytes) -> Transcript:
    reader = _Reader()
    for event in filter(None, map(parse_object, log.split(b"\n"))):
        reader.add(event)
    return Transcript(
        tuple(reader.steps),
        reader.start or Start(),
        reader.end,
        reader.last_words,
        tuple(reader.notes),
        tuple(reader.faults),
    )


class _Reader:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.start: Start | None = None
        self.end: End | None = None
        self.last_words = ""
        self.notes: list[str] = []
        self.faults: list[Fault] = []
        self._turn = 0
        self._message: object = object()
        self._calls: dict[str, tuple[int, ToolCall]] = {}
        self._asked: dict[int, str] = {}
        """The type of each hook that asked a model and has no answer yet, by the place of its step."""
        self._hooks_are_off = False

    def add(self, event: Json) -> None:
        match event.get("type"), event.get("subtype"):
            case "assistant", _:
                self._assistant(_mapping(event.get("message")), main=not event.get("parent_tool_use_id"))
            case "user", _:
                self._results(_mapping(event.get("message")))
            case "system", "init":
                self.start = self.start or _start(event)
            case "system", "hook_response" if not self._hooks_are_off:
                if event.get("hook_type"):
                    self._asked[len(self.steps)] = event["hook_type"]
                self.steps.append(_firing(event, self._turn))
            case "harness", "freeze":
                self._hooks_are_off = event.get("what") != "mcp"
            case "harness", "exit":
                self.last_words = f"Exit {event.get('code')}. {event.get('stderr')}"
            case "harness", "note":
                self.notes.append(str(event.get("text")))
            case "harness", "fault":
                self.faults.append(_fault(event))
            case "result", _:
                self.end = _end(event)

    def _assistant(self, message: Json, *, main: bool) -> None:
        self.end = None
        # Each block of one response is an event of its own, under the same id.
        if main and (message.get("id") is None or message["id"] != self._message):
            self._turn, self._message = self._turn + 1, message.get("id")
        for block in _blocks(message):
            if block.get("type") == "tool_use":
                call = _call(block, self._turn)
                self._calls[call.id] = (len(self.steps), call)
                self.steps.append(call)
            elif block.get("type") == "text" and main:
                self.steps.append(Said(str(block.get("text", "")), self._turn))

    def _was_held_back(self) -> bool:
        firings = takewhile(lambda step: isinstance(step, HookFiring), reversed(self.steps))
        return any(map(holds_back, firings))

    def _results(self, message: Json) -> None:
        for block in _blocks(message):
            if found := self._calls.get(str(block.get("tool_use_id"))):
                text = "\n".join(str(part.get("text", f"[{part.get('type')}]")) for part in _blocks(block))
                self.steps[found[0]] = replace(found[1], result=text, failed=bool(block.get("is_error")))
                self._objected(text if block.get("is_error") else "")
            elif str(block.get("text")).startswith(_STOP_FEEDBACK):
                self._objected(block["text"])
                if not self._was_held_back():
                    self.steps.append(HookFiring("Stop", "", block["text"], 2, self._turn))

    def _objected(self, text: str) -> None:
        """Gives a hook that asks a model its answer. The stream shows only what the agent is then told."""
        for at, kind in reversed(self._asked.items()):
            step = self.steps[at]
            # A hook of type `prompt` is quoted, and one of type `agent` is not.
            if (
                isinstance(step, HookFiring)
                and text.startswith(step.event)
                and (f"[{step.command}]" in text or (kind == "agent" and _AGENTS_VERDICT in text))
            ):
                self.steps[at] = replace(step, stderr=text, exit_code=2)
                del self._asked[at]
                return


def _firing(event: Json, turn: int) -> HookFiring:
    code, stderr = _typed(event, "exit_code", int), str(event.get("stderr", ""))
    return HookFiring(
        str(event.get("hook_name") or event.get("hook_event")),
        str(event.get("stdout", "")),
        stderr,
        code,
        turn,
        command=_typed(event, "command", str),
        root=_typed(event, "root", str),
        changed=bool(event.get("changed")),
        timed_out=event.get("outcome") == "cancelled",
        rejected=event.get("outcome") == "error" and (not code or stderr.startswith(_REJECTIONS)),
    )


def _fault(event: Json) -> Fault:
    layers = tuple(map(str, _typed(event, "layers", list) or ()))
    return Fault(
        str(event.get("subject")), str(event.get("detail", "")), event.get("level", "failure"), layers
    )


def _typed(event: Json, key: str, kind: type[T]) -> T | None:
    return value if isinstance(value := event.get(key), kind) else None


def calls_in(event: Json) -> list[ToolCall]:
    """Returns the tool calls of one `assistant` event."""
    return [
        _call(block, 0)
        for block in _blocks(_mapping(event.get("message")))
        if block.get("type") == "tool_use"
    ]


def _call(block: Json, turn: int) -> ToolCall:
    return ToolCall(str(block.get("id")), str(block.get("name")), _mapping(block.get("input")), turn)


def _mapping(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _blocks(holder: Json) -> list[Json]:
    content = holder.get("content")
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []


def _start(event: Json) -> Start:
    def listed(key: str) -> list[Any]:
        return event[key] if isinstance(event.get(key), list) else []

    servers = {str(s.get("name")): str(s.get("status")) for s in map(_mapping, listed("mcp_servers"))}
    sources = {str(plugin.get("source")): "" for plugin in map(_mapping, listed("plugins"))}
    sources |= {str(e.get("plugin")): str(e.get("message")) for e in map(_mapping, listed("plugin_errors"))}
    plugins = {name.removesuffix("@inline"): error for name, error in sources.items() if "inline" in name}
    return Start(
        tuple(listed("tools")), tuple(listed("skills")), servers, event.get("permissionMode"), plugins
    )


def _end(event: Json) -> End:
    end = End(str(event.get("result") or event.get("errors") or ""), bool(event.get("is_error")))
    if event.get("subtype") == "error_max_turns":
        return replace(end, limit="turns")
    return replace(end, limit="context") if event.get("terminal_reason") in _FULL_CONTEXT else end

"""The model of a rehearsal: it makes a fixed list of tool calls, then gives a fixed message."""

import json
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass

from harness.campaign.records import Tokens
from harness.common.value import Json
from harness.gateway import wire
from harness.gateway.model import RequestSlot, Response, Throttle
from harness.gateway.problems import ErrorResponse
from harness.gateway.request import COUNT_TOKENS, Request, blocks, tool_names

_BYTES_A_TOKEN = 4
# A hook that asks a model wants its verdict as JSON, or through this tool. The script lets everything pass.
_VERDICT_TOOL = "StructuredOutput"
_VERDICT = {"ok": True, "reason": "A rehearsal."}


@dataclass(frozen=True)
class ScriptedCall:
    tool: str
    input: Json


@dataclass(frozen=True)
class Script:
    calls: tuple[ScriptedCall, ...]
    message: str
    thorough: bool = False
    """Whether it reaches for every part of the set-up, so that each must be seen to arrive."""


@dataclass(frozen=True)
class ScriptedModel:
    """Reads its position from the conversation, so a repeated request gets the same answer."""

    script: Script
    may_substitute: bool = False

    def slot(self) -> AbstractAsyncContextManager[RequestSlot]:
        return Throttle().slot()

    def retry_in(self, failure: ErrorResponse, retries: int, *, under_way: bool) -> float | None:
        return None

    def redact(self, data: bytes, *, is_reply: bool = False) -> bytes:
        return data

    @asynccontextmanager
    async def send(self, request: Request) -> AsyncIterator[Response]:
        kind, data = self._answer(request)

        async def chunks() -> AsyncIterator[bytes]:
            yield data

        yield Response(200, {"content-type": kind}, chunks())

    def _answer(self, request: Request) -> tuple[str, bytes]:
        prompt = len(request.data) // _BYTES_A_TOKEN
        if request.path == COUNT_TOKENS:
            return wire.JSON, json.dumps({"input_tokens": prompt}).encode()
        block = _aside(request) or self._next(request.body)
        # To call every skill may take more than the model's context, and the agent must not summarise it.
        prompt = 1 if self.script.thorough else prompt
        tokens = Tokens(input=prompt, output=len(json.dumps(block)) // _BYTES_A_TOKEN)
        stop_reason = "tool_use" if block["type"] == "tool_use" else "end_turn"
        message = wire.message(request.model, [block], stop_reason, tokens)
        if request.body.get("stream"):
            return wire.STREAM, b"".join(wire.events(message))
        return wire.JSON, json.dumps(message).encode()

    def _next(self, body: Json) -> Json:
        ids = [f"toolu_script_{index:04}" for index in range(len(self.script.calls))]
        made = [ids.index(block["id"]) for block in blocks(body) if block.get("id") in ids]
        offered = tool_names(body)
        for index in range(max(made, default=-1) + 1, len(ids)):
            call = self.script.calls[index]
            if call.tool in offered:
                return {"type": "tool_use", "id": ids[index], "name": call.tool, "input": call.input}
        return {"type": "text", "text": self.script.message}


def _aside(request: Request) -> Json | None:
    """Returns the answer to a hook's or a subagent's request. The script is for the main conversation."""
    body = request.body
    if _VERDICT_TOOL in tool_names(body) and all(
        block.get("name") != _VERDICT_TOOL for block in blocks(body)
    ):
        return {"type": "tool_use", "id": "toolu_verdict", "name": _VERDICT_TOOL, "input": _VERDICT}
    if _VERDICT_TOOL in tool_names(body) or "format" in (body.get("output_config") or {}):
        return {"type": "text", "text": json.dumps(_VERDICT)}
    from_subagent = any(name.endswith("-agent-id") for name in request.headers)
    return {"type": "text", "text": "Done."} if from_subagent else None

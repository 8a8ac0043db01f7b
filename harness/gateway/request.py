"""Decides which requests may pass. Each list says what is allowed, so a new API feature starts out
refused."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from harness.common.value import Json
from harness.gateway.prices import MAX_OUTPUT_TOKENS

MESSAGES = "/v1/messages"
COUNT_TOKENS = "/v1/messages/count_tokens"
MAX_BODY_BYTES = 32 * 2**20  # the API's own limit

_FIELDS = {
    *("model", "max_tokens", "messages", "system", "tools", "tool_choice", "metadata", "stream"),
    *("stop_sequences", "temperature", "top_p", "top_k", "thinking", "output_config", "output_format"),
    *("context_management", "cache_control", "diagnostics"),
}
_CHOICES = {
    "speed": (None, "standard"),
    "service_tier": (None, "auto", "standard_only"),
    "inference_geo": (None, "global", "us"),
}
_BLOCKS = (
    *("text", "image", "document", "search_result", "thinking", "redacted_thinking"),
    *("tool_use", "tool_result", "tool_reference", "tool_addition", "tool_removal"),
)
_INLINE_SOURCES = ("base64", "text", "content")


class Forbidden(Exception):
    """The request may not pass. The text names the part that is at fault."""


@dataclass(frozen=True)
class Request:
    """A checked request. `data` is written afresh from `body`, so the API reads what was checked."""

    path: str
    query: str
    headers: Mapping[str, str]
    body: Json

    @cached_property
    def data(self) -> bytes:
        return json.dumps(self.body, separators=(",", ":")).encode()

    @property
    def model(self) -> str:
        return str(self.body["model"])

    @property
    def hour_cache(self) -> bool:
        return b'"ttl":"1h"' in self.data

    def with_max_tokens(self, tokens: int) -> "Request":
        is_same = tokens == self.body["max_tokens"]
        return self if is_same else replace(self, body=self.body | {"max_tokens": tokens})


def checked(path: str, query: str, headers: Mapping[str, str], body: Any) -> Request:
    if not isinstance(body, dict) or not isinstance(body.get("model"), str):
        raise Forbidden("a body that is not a JSON object with a model")
    _check_options(body)
    limit = body.get("max_tokens")
    if path == MESSAGES and not (type(limit) is int and 0 <= limit <= MAX_OUTPUT_TOKENS):
        raise Forbidden(f"a max_tokens that is not a whole number up to {MAX_OUTPUT_TOKENS}")
    for tool in _objects(body.get("tools")):
        _check_tool(tool)
    for block in blocks(body):
        _check_block(block)
    return Request(path, query, headers, body)


def blocks(body: Json) -> Iterator[Json]:
    """Returns every content block of the system prompt and the messages, nested ones too."""
    yield from _blocks(body.get("system"))
    for message in _objects(body.get("messages")):
        yield from _blocks(message.get("content"))


def tool_names(body: Json) -> tuple[str, ...]:
    return tuple(str(tool.get("name")) for tool in _objects(body.get("tools")))


def conversation_of(body: Json) -> str:
    """Returns what the requests of one conversation have in common: the text of their first message."""
    return "\n".join(_strings(_objects(body.get("messages"))[:1]))


def last_said(body: Json) -> list[str]:
    """Returns the texts of the last user message, without its tool results."""
    said = [message for message in _objects(body.get("messages")) if message.get("role") == "user"]
    content = said[-1].get("content") if said else None
    return [content] if isinstance(content, str) else [str(b.get("text", "")) for b in _objects(content)]


def given_text(body: Json) -> str:
    """Returns all the text that the model reads: system prompt, messages, and tools with their schemas."""
    parts = [body.get("system"), body.get("messages"), body.get("tools")]
    return "\n".join(_strings(parts))


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item)
    elif isinstance(value, dict) and value.get("type") != "base64":
        for key, item in value.items():
            if key == "properties" and isinstance(item, dict):
                yield from item
                yield from _strings(list(item.values()))
            elif key not in ("type", "role", "cache_control"):
                yield from _strings(item)


def _objects(value: Any) -> list[Json]:
    if value is None:
        return []
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise Forbidden("something other than a list of objects where the API expects one")
    return value


def _blocks(content: Any) -> Iterator[Json]:
    for block in [] if isinstance(content, str) else _objects(content):
        yield block
        yield from _blocks(block.get("content"))
        if isinstance(block.get("source"), dict):
            yield from _blocks(block["source"].get("content"))


def _check_options(body: Json) -> None:
    for name, value in body.items():
        if name in _CHOICES and value not in _CHOICES[name]:
            raise Forbidden(f"{name} {value!r}, which has no price")
        if name not in _FIELDS and name not in _CHOICES:
            raise Forbidden(f"the request field {name}")
    management = body.get("context_management") or {}
    for edit in _objects(_objects([management])[0].get("edits")):
        # Compaction on the server samples a second time, beyond max_tokens.
        if not str(edit.get("type")).startswith("clear_"):
            raise Forbidden(f"the context edit {edit.get('type')}")


def _check_tool(tool: Json) -> None:
    if tool.get("type") not in (None, "custom"):
        raise Forbidden(f"the server-side tool {tool['type']}")


def _check_block(block: Json) -> None:
    kind = block.get("type")
    if kind not in _BLOCKS:
        raise Forbidden(f"a content block of type {kind}")
    if kind in ("image", "document"):
        source = _objects([block.get("source")])[0].get("type")
        if source not in _INLINE_SOURCES:
            raise Forbidden(f"the {source} source of a block of type {kind}")
    if kind == "tool_addition":
        (added,) = _objects([block.get("tool")])
        if added.get("type") == "tool_definition":
            _check_tool(_objects([added.get("definition")])[0])
        elif added.get("type") != "tool_reference":
            raise Forbidden(f"the addition of a tool by {added.get('type')}")

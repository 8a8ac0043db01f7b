"""Messages API responses, as bytes."""

import json
import uuid
from collections import defaultdict
from collections.abc import Sequence

from harness.campaign.records import Tokens
from harness.common.value import Json, parse_object
from harness.gateway.model import ResponseLost

JSON = "application/json"
STREAM = "text/event-stream"
_STREAMED_TEXT = ("text", "thinking", "signature")


def error(kind: str, text: str) -> Json:
    return {"type": "error", "error": {"type": kind, "message": text}}


def message(model: str, content: Sequence[Json], stop_reason: str, tokens: Tokens) -> Json:
    usage = {
        "input_tokens": tokens.input,
        "output_tokens": tokens.output,
        "cache_read_input_tokens": tokens.cache_read,
        "cache_creation_input_tokens": tokens.cache_write_5m + tokens.cache_write_1h,
        "cache_creation": {
            "ephemeral_5m_input_tokens": tokens.cache_write_5m,
            "ephemeral_1h_input_tokens": tokens.cache_write_1h,
        },
    }
    return {
        "id": f"msg_{uuid.uuid4().hex}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": list(content),
        "stop_reason": stop_reason,
        "stop_sequence": None,
        "usage": usage,
    }


def event(data: Json) -> bytes:
    return f"event: {data['type']}\ndata: {json.dumps(data)}\n\n".encode()


def events(whole: Json) -> list[bytes]:
    """Returns a message as the events of a stream."""
    usage = whole.get("usage") or {}
    output = usage.get("output_tokens") or 0
    usage = usage | {"output_tokens": min(1, output)}
    stream: list[Json] = [
        {"type": "message_start", "message": whole | {"content": [], "stop_reason": None, "usage": usage}}
    ]
    for index, block in enumerate(whole["content"]):
        stream += [part | {"index": index} for part in _block_events(block)]
    end = {name: whole.get(name) for name in ("stop_reason", "stop_sequence")}
    stream += [{"type": "message_delta", "delta": end, "usage": {"output_tokens": output}}]
    return [event(data) for data in [*stream, {"type": "message_stop"}]]


def _block_events(block: Json) -> list[Json]:
    empty: Json = {name: "" for name in _STREAMED_TEXT if name in block}
    deltas: list[Json] = [{"type": f"{name}_delta", name: block[name]} for name in empty]
    if block["type"] == "tool_use":
        empty, deltas = (
            {"input": {}},
            [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}],
        )
    return [
        {"type": "content_block_start", "content_block": block | empty},
        *({"type": "content_block_delta", "delta": delta} for delta in deltas),
        {"type": "content_block_stop"},
    ]


def message_in(data: bytes, *, streamed: bool) -> Json:
    """Returns the message of a complete response, which can be served in either form. Raises ResponseLost."""
    try:
        found: Json = assembled(data) if streamed else json.loads(data)
        events(found)
        if all(isinstance(block["id"], str) for block in found["content"] if block["type"] == "tool_use"):
            return found
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass
    raise ResponseLost("The API's response is not in the form of the Messages API.")


def assembled(stream: bytes) -> Json:
    """Returns the message that a complete stream of events spells out."""
    result: Json = {}
    blocks: dict[int, Json] = {}
    inputs: dict[int, str] = defaultdict(str)
    lines = (line[5:] for line in stream.splitlines() if line.startswith(b"data:") and line[5:].strip())
    for data in map(json.loads, lines):
        match data:
            case {"type": "message_start", "message": start}:
                result = start
            case {"type": "content_block_start", "index": index, "content_block": block}:
                blocks[index] = block
            case {"type": "content_block_delta", "index": index, "delta": {"partial_json": part}}:
                inputs[index] += part
            case {"type": "content_block_delta", "index": index, "delta": delta}:
                for name in delta.keys() & _STREAMED_TEXT:
                    blocks[index][name] = (blocks[index].get(name) or "") + delta[name]
            case {"type": "message_delta", "delta": delta}:
                counts = {name: n for name, n in (data.get("usage") or {}).items() if n is not None}
                result |= delta | {"usage": (result.get("usage") or {}) | counts}
            case {"type": "message_stop"}:
                break
    for index, text in inputs.items():
        # A reply that ran out of tokens may stop half way through a call.
        blocks[index]["input"] = parse_object(text.encode(errors="replace")) or {}
    return result | {"content": list(blocks.values())}

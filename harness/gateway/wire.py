"""Messages API responses, as bytes."""

import json
import uuid
from collections.abc import Sequence

from harness.campaign.records import Tokens
from harness.common.value import Json

JSON = "application/json"
STREAM = "text/event-stream"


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
    output = whole["usage"]["output_tokens"]
    usage = whole["usage"] | {"output_tokens": min(1, output)}
    stream: list[Json] = [
        {"type": "message_start", "message": whole | {"content": [], "stop_reason": None, "usage": usage}}
    ]
    for index, block in enumerate(whole["content"]):
        stream += [part | {"index": index} for part in _block_events(block)]
    end = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    stream += [{"type": "message_delta", "delta": end, "usage": {"output_tokens": output}}]
    return [event(data) for data in [*stream, {"type": "message_stop"}]]


def _block_events(block: Json) -> list[Json]:
    empty: Json
    if block["type"] == "tool_use":
        empty, delta = {"input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
    else:
        empty, delta = {"text": ""}, {"type": "text_delta", "text": block["text"]}
    return [
        {"type": "content_block_start", "content_block": block | empty},
        {"type": "content_block_delta", "delta": delta},
        {"type": "content_block_stop"},
    ]

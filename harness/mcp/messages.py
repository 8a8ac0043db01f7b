"""The parts of a JSON-RPC message that the bridge reads. Either side may send a malformed one."""

import re

from harness.common.value import Json
from harness.sandbox.protocol import LINE_BYTES

RequestId = str | int

METHOD_NOT_FOUND = -32601
INTERNAL_ERROR = -32603
CONNECTION_CLOSED = "Connection closed"
"""What an agent tells the model of a call whose server went away."""
SIZE_LIMIT = f"the limit of {LINE_BYTES >> 20} MB"

_ESCAPE = re.compile(rb"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)", re.IGNORECASE)


def request_id(message: Json) -> RequestId | None:
    return _valid(message.get("id")) if isinstance(message.get("method"), str) else None


def answered_id(message: Json) -> RequestId | None:
    return None if "method" in message else _valid(message.get("id"))


def cancelled_id(message: Json) -> RequestId | None:
    is_cancellation = message.get("method") == "notifications/cancelled"
    return _valid(object_at(message, "params").get("requestId")) if is_cancellation else None


def object_at(value: Json, key: str) -> Json:
    return found if isinstance(found := value.get(key), dict) else {}


def error_reply(id: RequestId, text: str, code: int = INTERNAL_ERROR) -> Json:
    return {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": text}}


def notification(name: str) -> Json:
    return {"jsonrpc": "2.0", "method": f"notifications/{name}"}


def as_valid_text(data: bytes) -> bytes:
    """Replaces the half of a character that a cut string leaves, as Claude Code does."""
    whole = _ESCAPE.sub(lambda escape: rb"\ufffd" if escape[1] else escape[0], data)
    return whole.decode(errors="replace").encode()


def _valid(id: object) -> RequestId | None:
    return id if isinstance(id, str | int) else None

"""Withdraws tools from a session's requests, without changing anything that the API has signed."""

from harness.common.value import Json
from harness.gateway.request import blocks, conversation_of

_SIGNED = ("thinking", "redacted_thinking")


class ToolWithdrawal:
    """Takes out the tools whose names start with `prefix`, in each conversation where that is safe.

    The API binds a model's thinking to all that came before it, the list of tools included. A conversation
    that has such thinking keeps its list, and the agent denies each call instead.
    """

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._keeps_its_list: dict[str, bool] = {}

    def apply(self, body: Json) -> Json:
        is_signed = any(block["type"] in _SIGNED for block in blocks(body))
        if self._keeps_its_list.setdefault(conversation_of(body), is_signed) or "tools" not in body:
            return body
        # The API refuses a request whose tool search has found a tool that the list lacks.
        found = {block.get("tool_name") for block in blocks(body) if block["type"] == "tool_reference"}
        kept = (
            tool
            for tool in body["tools"]
            if tool["name"] in found or not tool["name"].startswith(self._prefix)
        )
        return body | {"tools": list(kept)}

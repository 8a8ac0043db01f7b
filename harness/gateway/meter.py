"""Reads one response as it passes, and says what it cost."""

import json
from dataclasses import dataclass
from typing import Any

from harness.campaign.records import Tokens
from harness.common.value import Json
from harness.gateway.model import ResponseLost
from harness.gateway.prices import Prices
from harness.gateway.request import Request


@dataclass(frozen=True)
class Charge:
    """`usd` is never below the bill. `spent_usd` leaves out what a cut response only may have cost."""

    usd: float
    spent_usd: float


class Meter:
    def __init__(self, request: Request) -> None:
        self.billable = False  # from when the request leaves, unless an error status comes back
        self.began = False  # the model has started to write
        self.complete = False
        self.stop_reason: str | None = None
        self.error: bytes | None = None
        self._request = request
        self._usage: Json = {}
        self._output_known = False

    def read_lines(self, lines: bytes) -> None:
        """Takes whole lines of an event stream."""
        for line in lines.splitlines():
            if line.startswith(b"data:") and line[5:].strip() and not self.complete:
                self._read(line[5:].strip())

    def read_whole(self, data: bytes) -> None:
        self._read(data)
        if not self.complete and self.error is None:
            raise ResponseLost("The API's response is not a message.")

    def turned_away(self) -> None:
        """Notes that the API was too busy to begin, so there is no output beyond what it reported."""
        self.billable = bool(self._usage)
        self._output_known = True

    @property
    def tokens(self) -> Tokens:
        split = self._usage.get("cache_creation", {})
        short, long = (_count(split, f"ephemeral_{ttl}_input_tokens") for ttl in ("5m", "1h"))
        unsplit = max(0, _count(self._usage, "cache_creation_input_tokens") - short - long)
        hour = unsplit > 0 and self._request.hour_cache
        return Tokens(
            input=_count(self._usage, "input_tokens"),
            output=_count(self._usage, "output_tokens"),
            cache_read=_count(self._usage, "cache_read_input_tokens"),
            cache_write_5m=short + (0 if hour else unsplit),
            cache_write_1h=long + (unsplit if hour else 0),
        )

    def charge(self, prices: Prices, worst_usd: float) -> Charge:
        if not self.billable:
            return Charge(0.0, 0.0)
        model, tokens = self._request.model, self.tokens
        us_only = self._usage.get("inference_geo", self._request.body.get("inference_geo")) == "us"
        spent = prices.cost(model, tokens, us_only=us_only)
        if self._output_known and "input_tokens" in self._usage:
            return Charge(spent, spent)
        usd = max(worst_usd, spent)
        if tokens.total > tokens.output:
            most = tokens.replace(output=max(tokens.output, self._request.body["max_tokens"]))
            usd = prices.cost(model, most, us_only=us_only)
        # A server that reports no usage must not switch the session's cap off.
        return Charge(usd, usd if self.complete else spent)

    def _read(self, data: bytes) -> None:
        try:
            event = json.loads(data)
            match event["type"]:
                case "message_start":
                    self._note(event["message"].get("usage"))
                case "content_block_start":
                    self.began = True
                case "message_delta":
                    self._end(event["delta"].get("stop_reason"), event.get("usage"))
                case "message_stop":
                    self.complete = True
                case "message":
                    self._end(event.get("stop_reason"), event.get("usage"))
                    self.complete = True
                case "error":
                    self.error = data
        except (ValueError, LookupError, TypeError, AttributeError):
            raise ResponseLost("The API's response is not in the form of the Messages API.") from None

    def _end(self, stop_reason: Any, usage: Json | None) -> None:
        self._note(usage)
        self.began = True
        self.stop_reason = str(stop_reason) if stop_reason else None
        self._output_known = bool(stop_reason) and type((usage or {}).get("output_tokens")) is int

    def _note(self, usage: Json | None) -> None:
        """Counts are cumulative, and a later event may leave one out or null."""
        for name, value in (usage or {}).items():
            if type(value) is int and value >= 0:
                self._usage[name] = max(value, _count(self._usage, name))
            elif value is not None and not name.endswith("_tokens"):
                self._usage[name] = value


def _count(counts: Any, name: str) -> int:
    value = counts.get(name) if isinstance(counts, dict) else None
    return max(0, value) if type(value) is int else 0

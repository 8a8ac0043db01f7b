"""Reads one response as it passes, and says what it cost and which model wrote it."""

import json
from typing import Any

from harness.campaign.records import Tokens
from harness.common.value import Json
from harness.gateway.model import ResponseLost
from harness.gateway.prices import Prices
from harness.gateway.request import Request
from harness.store.ledger import Spending


class Meter:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.billable = False  # from when the request leaves, unless an error status comes back
        self.began = False  # the model has started to write
        self.complete = False
        self.stop_reason: str | None = None
        self.error: bytes | None = None
        self.model = request.model
        """The model that the response names."""
        self.was_declined = False
        """Whether the model that was asked refused, and the server had another one answer."""
        self.usd = 0.0
        """What was metered for it, once it is settled."""
        self._usage: Json = {}
        self._output_known = False
        self._text_bytes = 0
        self._only_text = True

    def read_lines(self, lines: bytes) -> None:
        """Takes whole lines of an event stream."""
        for line in lines.splitlines():
            if line.startswith(b"data:") and line[5:].strip() and not self.complete:
                self._read(line[5:].strip())

    def read_whole(self, data: bytes) -> None:
        self._read(data)
        if not self.complete and self.error is None:
            raise ResponseLost("The API's response is not a message.")

    @property
    def is_counted(self) -> bool:
        """Whether the API has given its final counts, for both the prompt and the reply."""
        return self._output_known and "input_tokens" in self._usage

    @property
    def tokens(self) -> Tokens:
        return sum((tokens for _, tokens in self._samplings()), Tokens())

    def cost(self, prices: Prices, worst_usd: float) -> Spending:
        if not self.billable or (self.error and not self.began and not self._usage):
            return Spending()
        us_only = self._usage.get("inference_geo", self.request.body.get("inference_geo")) == "us"

        def priced(model: str, tokens: Tokens) -> float:
            return prices.cost(prices.billed_as(self.request.model, model), tokens, us_only=us_only)

        spent, tokens = sum(priced(*sampling) for sampling in self._samplings()), self.tokens
        if self.is_counted:
            return Spending(spent, spent)
        most = max(worst_usd, spent)
        if tokens.total > tokens.output:
            most = max(spent, priced(self.model, tokens.replace(output=self._most_output())))
        # A server that reports no usage must not switch the session's cap off.
        return Spending(most if self.complete else spent, most)

    def _most_output(self) -> int:
        """Returns the most that the model can have written for a response that did not finish.

        After an error event it has stopped, and text is streamed as it is written. Thinking is billed beyond
        what is shown, a tool's input is held back, and the model may go on behind a broken connection.
        """
        limit: int = self.request.body["max_tokens"]
        return min(limit, self._text_bytes) if self.error and self._only_text else limit

    def _samplings(self) -> list[tuple[str, Tokens]]:
        """Returns each model's share. Where the server sampled several times, its totals leave some out."""
        listed = self._usage.get("iterations")
        several = [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
        if len(several) < 2:
            return [(self.model, self._tokens(self._usage))]
        return [(str(each.get("model") or self.request.model), self._tokens(each)) for each in several]

    def _tokens(self, usage: Json) -> Tokens:
        split = usage.get("cache_creation", {})
        short, long = (_count(split, f"ephemeral_{ttl}_input_tokens") for ttl in ("5m", "1h"))
        unsplit = max(0, _count(usage, "cache_creation_input_tokens") - short - long)
        hour = unsplit > 0 and self.request.hour_cache
        return Tokens(
            input=_count(usage, "input_tokens"),
            output=_count(usage, "output_tokens"),
            cache_read=_count(usage, "cache_read_input_tokens"),
            cache_write_5m=short + (0 if hour else unsplit),
            cache_write_1h=long + (unsplit if hour else 0),
        )

    def _read(self, data: bytes) -> None:
        try:
            event = json.loads(data)
            match event["type"]:
                case "message_start":
                    self._start(event["message"])
                case "content_block_start":
                    self.began = True
                    self._only_text &= event["content_block"]["type"] == "text"
                    self._text_bytes += len(data)
                case "content_block_delta":
                    self._text_bytes += len(data)
                case "message_delta":
                    self._end(event["delta"].get("stop_reason"), event.get("usage"))
                case "message_stop":
                    self.complete = True
                case "message":
                    self._start(event)
                    self._end(event.get("stop_reason"), event.get("usage"))
                    self.complete = True
                case "error":
                    self.error = data
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise ResponseLost("The API's response is not in the form of the Messages API.") from None

    def _start(self, message: Json) -> None:
        self.model = str(message.get("model") or self.model)
        self._note(message.get("usage"))

    def _end(self, stop_reason: Any, usage: Json | None) -> None:
        self._note(usage)
        self.began = True
        self.stop_reason = str(stop_reason) if stop_reason else None
        self._output_known = bool(stop_reason) and _is_count((usage or {}).get("output_tokens"))
        for each in (usage or {}).get("iterations") or ():
            if each.get("type") == "fallback_message":
                self.was_declined, self.model = True, str(each["model"])

    def _note(self, usage: Json | None) -> None:
        """Counts are cumulative, and a later event may leave one out or null."""
        for name, value in (usage or {}).items():
            if _is_count(value):
                self._usage[name] = max(value, _count(self._usage, name))
            elif value is not None and not name.endswith("_tokens"):
                self._usage[name] = value


def _count(counts: Any, name: str) -> int:
    value: int = counts.get(name, 0) if isinstance(counts, dict) else 0
    return value if _is_count(value) else 0


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 1 << 40

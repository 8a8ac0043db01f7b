"""The most that a request can cost, worked out before it is sent.

A token of text is never shorter than a byte. Where the API has already counted most of the conversation,
only what has changed since is counted in bytes.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

from harness.common.value import Json
from harness.gateway.prices import LARGEST_WINDOW, Prices
from harness.gateway.request import Forbidden, Request, blocks, conversation_of

_AMPLE_REPLY_TOKENS = 16_000
"""The room for its reply that a request waits for. Very few replies of a coding agent are longer."""
_SHORT_REPLY_TOKENS = 4_000
"""The room that it makes do with under a cover, where ample room would leave too much unspent."""
# What the API adds to a prompt: its tool-use instructions, and the tokens of the largest image.
_PREAMBLE_TOKENS = 4_000
_IMAGE_TOKENS = 8_000
_PROMPT_PARTS = ("system", "tools", "messages")
_NOT_IN_PROMPT = ("max_tokens", "metadata", "stream")


@dataclass(frozen=True)
class Quote:
    """A request's worst case, which grows in a straight line with the room for its reply."""

    prompt_usd: float = 0.0
    token_usd: float = 0.0
    least_tokens: int = 0
    most_tokens: int = 0
    cover: float = 1.0
    """How many times the worst case must be free, in case a more expensive model answers."""

    def usd(self, reply_tokens: int) -> float:
        return self.prompt_usd + self.token_usd * min(max(reply_tokens, self.least_tokens), self.most_tokens)

    @property
    def least_usd(self) -> float:
        return self.usd(self.least_tokens)

    @property
    def ample_usd(self) -> float:
        return self.usd(_AMPLE_REPLY_TOKENS)

    @property
    def most_usd(self) -> float:
        return self.usd(self.most_tokens)

    def tokens_within(self, usd: float) -> int:
        """Returns the longest reply that this much pays for, given that it pays for the least."""
        if usd >= self.most_usd:
            return self.most_tokens
        return max(self.least_tokens, int((usd - self.prompt_usd) / self.token_usd))


def quote_of(
    prices: Prices,
    model: str,
    prompt: int,
    most: int,
    *,
    hour_cache: bool,
    is_fixed: bool,
    may_substitute: bool,
) -> Quote:
    """Quotes a prompt of so many tokens, and a reply of at most so many. One that `is_fixed` needs them all.

    A model that costs nothing is one that the user serves, and no other stands behind it.
    """
    ample, short = (most if is_fixed else min(most, n) for n in (_AMPLE_REPLY_TOKENS, _SHORT_REPLY_TOKENS))
    own = Quote(*prices.bound(model, prompt, hour_cache=hour_cache), short, most)
    if may_substitute and own.least_usd:
        highest = Quote(*prices.highest_bound(model, prompt, hour_cache=hour_cache), short, most)
        if (cover := max(highest.least_usd / own.least_usd, highest.most_usd / own.most_usd)) > 1:
            return replace(own, cover=cover)
    return replace(own, least_tokens=ample)


class Quoter:
    """Quotes one session's requests."""

    def __init__(self, prices: Prices, *, may_substitute: bool = False) -> None:
        self._prices = prices
        self._may_substitute = may_substitute
        self._counted: dict[str, tuple[Json, int]] = {}

    def counted(self, request: Request, tokens: int) -> None:
        """Notes what the API counted for a request and its reply together."""
        self._counted[conversation_of(request.body)] = request.body, tokens

    def quote(self, request: Request) -> Quote:
        window, most = self._prices.window(request.model), request.body["max_tokens"]
        if window < LARGEST_WINDOW and "context-1m" in request.headers.get("anthropic-beta", ""):
            raise Forbidden(f"a longer context than the {window} tokens that {request.model} is priced for")
        prompt = _PREAMBLE_TOKENS + self._prompt_tokens(request)
        thinking = request.body.get("thinking")
        # A fixed budget for thinking must fit inside the reply, and the model would notice a smaller one.
        is_fixed = isinstance(thinking, dict) and "budget_tokens" in thinking
        return quote_of(
            self._prices,
            request.model,
            prompt,
            most,
            hour_cache=request.hour_cache,
            is_fixed=is_fixed,
            may_substitute=self._may_substitute,
        )

    def _prompt_tokens(self, request: Request) -> int:
        body = request.body
        before, counted = self._counted.get(conversation_of(body), ({}, 0))
        if _options(before) != _options(body):
            return _most_tokens(body, len(request.data))
        changed = {name: list(_changed(before.get(name), body.get(name))) for name in _PROMPT_PARTS}
        return counted + _most_tokens(changed, len(json.dumps(changed)))


def _options(body: Json) -> Json:
    return {name: value for name, value in body.items() if name not in (*_PROMPT_PARTS, *_NOT_IN_PROMPT)}


def _changed(before: Any, now: Any) -> Iterator[Any]:
    """Yields the parts that are new, and each deferred tool, which is not counted until it is loaded."""
    for old, new in zip_longest(_parts(before), _parts(now)):
        if new is not None and (new != old or new.get("defer_loading")):
            yield new


def _parts(value: Any) -> list[Json]:
    return [{"type": "text", "text": value}] if isinstance(value, str) else value or []


def _most_tokens(body: Json, size: int) -> int:
    for block in blocks(body):
        if block["type"] == "document":
            return LARGEST_WINDOW  # A small PDF can hold many pages.
        if block["type"] == "image":
            size += _IMAGE_TOKENS - len(str(block["source"].get("data", "")))
    return size

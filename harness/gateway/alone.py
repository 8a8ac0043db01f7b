"""What a session would have cost alone, with a prompt cache that only it had warmed."""

from harness.common.value import Json, digest
from harness.gateway.meter import Meter
from harness.gateway.prices import Prices
from harness.gateway.request import conversation_of, tool_names

# An agent moves its marks for the cache along the last messages, which changes nothing that is cached.
_MARKED_MESSAGES = 4


class AlonePrice:
    def __init__(self, prices: Prices) -> None:
        self._prices = prices
        self._cached: dict[tuple[str, str], tuple[Json, int]] = {}
        self._openings: dict[str, int] = {}
        """The most that an earlier conversation with the same tools and instructions left for a new one."""

    def of(self, meter: Meter, usd: float) -> float:
        """Returns the price of a whole reply that was billed at `usd`. Give it each reply, in order.

        What another session had cached is priced as written. What this one had cached is priced as read, even
        if it expired while the session waited for its pair, for money or for a resume.
        """
        request, tokens = meter.request, meter.tokens
        key, cached = (
            (request.model, conversation_of(request.body)),
            tokens.total - tokens.input - tokens.output,
        )
        opening = digest(request.model, tool_names(request.body), _instructions(request.body))
        before, own = self._cached.get(key, ({}, self._openings.get(opening, 0)))
        self._openings.setdefault(opening, cached)
        self._cached[key] = request.body, cached
        read = min(own, cached if _continues(request.body, before) else tokens.cache_read)
        hour = cached - read if request.hour_cache else 0
        alone = tokens.replace(cache_read=read, cache_write_5m=cached - read - hour, cache_write_1h=hour)
        model = self._prices.billed_as(request.model, meter.model)
        listed = self._prices.cost(model, tokens)
        return usd * self._prices.cost(model, alone) / listed if listed else usd


def _instructions(body: Json) -> object:
    """The first blocks of a system prompt may name the conversation, and are no part of what is cached."""
    system = body.get("system")
    return system[-1:] if isinstance(system, list) else system


def _continues(body: Json, before: Json) -> bool:
    earlier = before.get("messages", [])[:-_MARKED_MESSAGES]
    is_same = all(body.get(part) == before.get(part) for part in ("system", "tools"))
    return bool(before) and is_same and body["messages"][: len(earlier)] == earlier

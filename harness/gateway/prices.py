"""What a response cost, and the most that a request can cost."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from harness.campaign.config import Price
from harness.campaign.records import Tokens
from harness.common.errors import Refused

MAX_OUTPUT_TOKENS = 128_000
LARGEST_WINDOW = 1_000_000
# A workspace can make US-only inference its default, so no request is safe from this surcharge.
US_ONLY = 1.1

_LIBRARY_KEYS = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cache_read": "cache_read_mtok",
    "cache_write_5m": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
}
_TIMES_INPUT = {"cache_read": 0.1, "cache_write_5m": 1.25, "cache_write_1h": 2.0}


class Unpriced(Refused):
    def __init__(self, model: str) -> None:
        super().__init__(model)
        self.model = model

    def __str__(self) -> str:
        return (
            f"No price is known for the model {self.model!r}, so its spending cannot be capped. Give the "
            f"model's full name, or add it under `prices:` in probe.yml, in dollars for a million tokens: "
            f"`prices: {{{self.model}: {{input: 3, output: 15}}}}`."
        )


@dataclass(frozen=True)
class _Tariff:
    """`tiers` maps a prompt length to the rates that every token pays once the prompt is longer."""

    window: int
    tiers: Mapping[int, Mapping[str, float]]

    def reached(self, prompt: int) -> list[Mapping[str, float]]:
        return [rates for start, rates in sorted(self.tiers.items()) if start == 0 or prompt > start]


class Prices:
    """The list prices that genai-prices ships, under the campaign's own `prices`."""

    def __init__(self, overrides: Mapping[str, Price]) -> None:
        self._overrides = {_bare(name): price for name, price in overrides.items()}
        self._tariffs: dict[str, _Tariff] = {}

    def cost(self, model: str, tokens: Tokens, *, us_only: bool = False) -> float:
        rates = self._tariff(model).reached(tokens.total - tokens.output)[-1]
        usd: float = sum(rates[name] * count for name, count in tokens) / 1e6
        return usd * US_ONLY if us_only else usd

    def window(self, model: str) -> int:
        return self._tariff(model).window

    def worst_case(self, model: str) -> float:
        """Returns the cost of the most expensive single request that the gateway would forward."""
        return self.bound(model, self.window(model), MAX_OUTPUT_TOKENS, hour_cache=True)

    def bound(self, model: str, prompt: int, output: int, *, hour_cache: bool) -> float:
        """Returns the most that a request of so many tokens costs. `Request.bound` counts them."""
        tariff = self._tariff(model)
        prompt = min(prompt, tariff.window)
        classes = ["input", "cache_read", "cache_write_5m", *(["cache_write_1h"] if hour_cache else [])]
        highest = max(
            prompt * rates[name] + output * rates["output"]
            for rates in tariff.reached(prompt)
            for name in classes
        )
        return highest / 1e6 * US_ONLY

    def _tariff(self, model: str) -> _Tariff:
        if model not in self._tariffs:
            self._tariffs[model] = self._look_up(model)
        return self._tariffs[model]

    def _look_up(self, model: str) -> _Tariff:
        listed = _listed(model)
        window = (listed and listed.context_window) or LARGEST_WINDOW
        # A price for a model holds for its dated names too.
        own = self._overrides.get(_bare(model)) or self._overrides.get(re.sub(r"-\d{8}$", "", _bare(model)))
        if own:
            return _Tariff(own.context_window or window, {0: _filled(own.model_dump())})
        if listed is None:
            raise Unpriced(model)
        return _Tariff(window, _tiers(listed.get_prices(datetime.now(UTC))))


def _bare(model: str) -> str:
    """Returns a model's name without the `[1m]` suffix, which an agent takes off before it calls the API."""
    return model.removesuffix("[1m]")


def _listed(model: str) -> Any:
    from genai_prices.data_snapshot import get_snapshot

    anthropic = next(provider for provider in get_snapshot().providers if provider.id == "anthropic")
    return next((listed for listed in anthropic.models if listed.is_match(_bare(model))), None)


def _tiers(listed: Any) -> dict[int, dict[str, float]]:
    prices = {name: getattr(listed, key) for name, key in _LIBRARY_KEYS.items()}
    starts = {0} | {tier.start for price in prices.values() for tier in getattr(price, "tiers", ())}
    return {start: _filled({name: _at(price, start) for name, price in prices.items()}) for start in starts}


def _at(price: Any, start: int) -> Any:
    if not hasattr(price, "tiers"):
        return price
    return [price.base, *(tier.price for tier in price.tiers if tier.start <= start)][-1]


def _filled(rates: Mapping[str, Any]) -> dict[str, float]:
    return {
        name: float(rates["input"]) * _TIMES_INPUT[name] if rates[name] is None else float(rates[name])
        for name in _LIBRARY_KEYS
    }

"""What a response cost, and the most that a request can cost."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from typing import Any

from harness.campaign.conditions import HOSTED
from harness.campaign.config import Price
from harness.campaign.records import Tokens
from harness.common.errors import Refused
from harness.gateway.model_names import bare, catalog, differ, identify, listed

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
        name = self.model if re.fullmatch(r"[A-Za-z][\w./-]*", self.model) else json.dumps(self.model)
        return (
            f"No price is known for the model {self.model!r}, so its spending cannot be capped. Give the "
            "model's full name, or add these two lines to the campaign file with its prices, in dollars "
            "for a million tokens. Both are 0 for a model that you serve yourself.\n\n"
            f"prices:\n  {name}: {{input: 3, output: 15}}"
        )


def may_substitute(upstream: str | None) -> bool:
    """Says whether a server may have another model answer.

    Anthropic's own API does so only for a request with `fallbacks`, which the gateway does not pass.
    """
    return upstream != HOSTED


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
        self._overrides = {bare(name): price for name, price in overrides.items()}
        self._tariffs: dict[str, _Tariff] = {}
        self._stand_ins: dict[str, set[str]] = {}

    def cost(self, model: str, tokens: Tokens, *, us_only: bool = False) -> float:
        rates = self._tariff(model).reached(tokens.total - tokens.output)[-1]
        usd: float = sum(rates[name] * count for name, count in tokens) / 1e6
        return usd * US_ONLY if us_only else usd

    def window(self, model: str) -> int:
        return self._tariff(model).window

    def billed_as(self, asked: str, answered: str) -> str:
        """Returns the model whose prices apply: the one that answered, if it is another that has a price."""
        if differ(asked, answered) or (answered != asked and answered in self._overrides):
            with suppress(Unpriced):
                self._tariff(
                    other := answered if answered in self._overrides else identify(answered) or answered
                )
                self._stand_ins.setdefault(asked, set()).add(other)
                return other
        return asked

    def bound(self, model: str, prompt: int, *, hour_cache: bool) -> tuple[float, float]:
        """Returns the most that a prompt of so many tokens costs, and the most for an output token.

        A server that has had another model answer may do so again, so from then on its prices count too.
        """
        models = (model, *self._stand_ins.get(model, ()))
        return _bound(map(self._tariff, models), min(prompt, self.window(model)), hour_cache)

    def highest_bound(self, model: str, prompt: int, *, hour_cache: bool) -> tuple[float, float]:
        """Returns the `bound` over every model that the request can be `billed_as`."""
        others = [*map(self._tariff, self._overrides), *(_listed_tariffs() if identify(model) else ())]
        return _bound([self._tariff(model), *others], min(prompt, self.window(model)), hour_cache)

    def _tariff(self, model: str) -> _Tariff:
        if model not in self._tariffs:
            self._tariffs[model] = self._look_up(model)
        return self._tariffs[model]

    def _look_up(self, model: str) -> _Tariff:
        entry = listed(model) or listed(identify(model) or model)
        window = (entry and entry.context_window) or LARGEST_WINDOW
        # A price for a model holds for its dated names too.
        own = self._overrides.get(bare(model)) or self._overrides.get(re.sub(r"-\d{8}$", "", bare(model)))
        if own:
            return _Tariff(own.context_window or window, {0: _filled(own.model_dump())})
        # A provider's own name for a model may stand for another price, so that one must be given.
        if listed(model) is None:
            raise Unpriced(model)
        return _listed_tariff(entry)


def _bound(tariffs: Iterable[_Tariff], prompt: int, hour_cache: bool) -> tuple[float, float]:
    classes = ["input", "cache_read", "cache_write_5m", *(["cache_write_1h"] if hour_cache else [])]
    tiers = [rates for tariff in tariffs for rates in tariff.reached(prompt)]
    rates = max(rates[name] for rates in tiers for name in classes), max(r["output"] for r in tiers)
    return prompt * rates[0] / 1e6 * US_ONLY, rates[1] / 1e6 * US_ONLY


def _listed_tariff(entry: Any) -> _Tariff:
    return _Tariff(entry.context_window or LARGEST_WINDOW, _tiers(entry.get_prices(datetime.now(UTC))))


@cache
def _listed_tariffs() -> tuple[_Tariff, ...]:
    return tuple(map(_listed_tariff, catalog("anthropic")))


def _tiers(entry: Any) -> dict[int, dict[str, float]]:
    prices = {name: getattr(entry, key) for name, key in _LIBRARY_KEYS.items()}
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

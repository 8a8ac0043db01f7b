"""Tokens and their prices."""

from typing import Annotated

from pydantic import Field

from harness.campaign.value import Value

Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Tokens(Value):
    """Counts by billing class. `input` leaves out what was read from or written to the cache."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write_5m: int = 0
    cache_write_1h: int = 0

    @property
    def total(self) -> int:
        return self.input + self.output + self.cache_read + self.cache_write_5m + self.cache_write_1h

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(**{name: count + getattr(other, name) for name, count in self})


class Price(Value):
    """One entry of `prices` in probe.yml, in dollars for a million tokens.

    A cache price that is left out is the API's usual multiple of `input`: 0.1, 1.25 and 2.
    """

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write_5m: Dollars | None = None
    cache_write_1h: Dollars | None = None
    context_window: int | None = Field(default=None, gt=0)

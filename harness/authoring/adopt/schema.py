"""The keys of the `probe.yml` that Headwater's own engine reads, as far as we have a use for them."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field

from harness.campaign.config import Names, Paths
from harness.common.value import Value

Cents = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class TheirSection(Value):
    """Keeps the keys that it does not know, so that they can be listed."""

    model_config = ConfigDict(extra="allow")


class TheirTier(TheirSection):
    budget_cents: Cents
    session_cost_cents: Cents | None = None
    repetitions: int | None = Field(default=None, ge=1)
    max_turns: int | None = Field(default=None, ge=1)


class TheirLayer(TheirSection):
    paths: Paths = ()
    arms: Paths = ()
    """The files that are written into a workspace from the layer's own folder of arms."""


class TheirScenario(TheirSection):
    layers: Names = ()
    base: str | None = None
    exception: str | None = None


class TheirOracle(TheirSection):
    command: str
    parser: str = "exit"
    paths: Names = ()
    holds: Paths = ()


class TuningRound(TheirSection):
    order: Names = ()
    variants: int | None = None
    screen: int | None = None
    confirm: int | None = None


class Rounds(TheirSection):
    tuning: TuningRound | None = None


class TheirFile(TheirSection):
    tiers: dict[str, TheirTier]
    layers: dict[str, Annotated[TheirLayer, BeforeValidator(lambda layer: layer or {})]] = Field(
        default_factory=dict
    )
    tooling: Paths = ()
    scenarios: dict[str, TheirScenario] = Field(default_factory=dict)
    oracles: dict[str, TheirOracle] = Field(default_factory=dict)
    sets: dict[str, Names] = Field(default_factory=dict)
    leaks: dict[str, Names] = Field(default_factory=dict)
    leaks_kept: Names = ()
    instrument: Paths = ()
    folds: Paths = ()
    answer_keys: dict[str, Paths] = Field(default_factory=dict)
    base_invalidators: Names = ()
    rounds: Rounds = Rounds()


def unknown_keys(value: Any, where: str = "") -> Iterator[str]:
    """Yields each key that no section knows. A `*` stands for the name of an entry."""
    if isinstance(value, TheirSection):
        for name in type(value).model_fields:
            yield from unknown_keys(getattr(value, name), f"{where}{name}.")
        yield from (f"{where}{key}" for key in value.model_extra or ())
    elif isinstance(value, dict):
        for entry in value.values():
            yield from unknown_keys(entry, f"{where}*.")

"""The numbers of a campaign's two phases: the `tune` and `final` keys of probe.yml."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from harness.campaign.value import Value

Saturation = Literal["cell", "row", "none"]
SessionCount = Annotated[int, Field(ge=1, le=20_000)]


def _by_name(layers: Any) -> Any:
    """A list of names stands for layers with nothing more to say."""
    if isinstance(layers, list) and all(isinstance(name, str) for name in layers):
        return {name: {} for name in layers}
    return {name: rules or {} for name, rules in layers.items()} if isinstance(layers, dict) else layers


class TunedLayer(Value):
    rows: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """The rows that a file of the layer can bear on, by its path in the workspace. By default, all."""
    same: tuple[str, ...] = ()
    """Commands whose exit codes, JSON output and edits a variant may not change, on any case."""
    text: tuple[str, ...] = ()
    """Keys of that JSON which hold wording, and so may change."""


class Tune(Value):
    """Phase A."""

    layers: Annotated[dict[str, TunedLayer], BeforeValidator(_by_name), Field(min_length=1)]
    folder: str = ".headwater/variants"
    """Where variants are looked up by name."""
    variants: int = Field(default=4, ge=1, le=100)
    """The most in one screen."""
    screen: SessionCount = 22
    confirm: SessionCount = 145
    measure: SessionCount = 145
    """For each arm of a layer's registered comparison."""


class Final(Value):
    """Phase B."""

    treated: str
    base: str
    sessions: SessionCount = 72
    """For each row in each of the two scenarios."""
    saturation: Saturation = "cell"
    stop_at: SessionCount = 24
    anchor: str | None = None
    anchor_sessions: SessionCount = 145
    from_tuning: tuple[str, ...] = ()
    """Scenarios whose rates the table takes from phase A."""

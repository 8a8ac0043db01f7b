"""How to run a plan, as opposed to what it asks for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from harness.campaign.records import Mode
from harness.common.errors import Refused


@dataclass(frozen=True)
class Options:
    live: bool = False
    ceiling_usd: float | None = None
    parallel: int = 4
    sandbox: Literal["auto", "bubblewrap", "docker"] = "auto"
    agent: str | None = None
    """In place of the campaign's."""
    plants: Mapping[str, float] = field(default_factory=dict)
    wait: bool = False
    retry_errors: bool = False
    cluster: str | None = None

    def __post_init__(self) -> None:
        if self.live and self.plants:
            raise Refused("--plant changes the script of a rehearsal. It cannot go with --live.")

    @property
    def mode(self) -> Mode:
        return "live" if self.live else "rehearsal"

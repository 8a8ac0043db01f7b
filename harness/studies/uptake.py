"""Whether the sessions of each arm were given their layers, and reached for them."""

from collections import Counter
from dataclasses import dataclass

from harness.campaign.plan import Arm
from harness.campaign.records import Record, Run
from harness.studies.reading import Reading
from harness.studies.tallies import by_arm


@dataclass(frozen=True)
class Uptake:
    """One arm. All but `attempted` and `delivered` is over its counted sessions."""

    arm: Arm
    attempted: int
    delivered: int
    counted: int
    used: dict[str, int]
    """For each layer, the sessions that used it at least once."""
    uses: dict[str, int]
    firings: dict[str, int]
    """By moment."""
    without_mcp: int | None
    """Sessions with no `mcp__` call. None where no layer of the arm brings a server."""


def uptake(reading: Reading) -> list[Uptake]:
    records = by_arm(reading)
    return [_of_arm(reading.run, arm, records[arm.name]) for arm in reading.run.plan.arms if not arm.null]


def _of_arm(run: Run, arm: Arm, records: list[Record]) -> Uptake:
    conducts = [record.conduct for record in records if record.conduct]
    uses = [record.conduct.use for record in records if record.conduct and record.counted]
    firings: Counter[str] = Counter()
    for use in uses:
        firings.update(use.hooks)
    served = any(run.offers[layer].servers for layer in arm.layers)
    return Uptake(
        arm,
        attempted=len(conducts),
        delivered=sum(conduct.delivered for conduct in conducts),
        counted=len(uses),
        used={layer: sum(bool(use.layers.get(layer)) for use in uses) for layer in arm.layers},
        uses={layer: sum(use.layers.get(layer, 0) for use in uses) for layer in arm.layers},
        firings=dict(sorted(firings.items())),
        without_mcp=sum(not use.mcp for use in uses) if served else None,
    )


def added_layers(run: Run, arm: Arm) -> list[str]:
    """The layers that `arm` has and a base of its registered comparisons lacks."""
    bases = [run.plan.arm(c.base).layers for c in run.plan.comparisons if c.treated == arm.name]
    return [layer for layer in arm.layers if any(layer not in base for base in bases)]

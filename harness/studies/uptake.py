"""Whether the sessions of each arm were given their layers, and reached for them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from harness.campaign.plan import Arm
from harness.campaign.records import Record, Run
from harness.stats.intervals import Count
from harness.studies.reading import RunResult
from harness.studies.tallies import by_arm


@dataclass(frozen=True)
class ArmUse:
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


def use_by_arm(run_result: RunResult) -> list[ArmUse]:
    records = by_arm(run_result)
    return [
        _of_arm(run_result.run, arm, records[arm.name]) for arm in run_result.run.plan.arms if not arm.null
    ]


def _of_arm(run: Run, arm: Arm, records: list[Record]) -> ArmUse:
    attempts = [record.attempt for record in records if record.attempt]
    uses = [record.attempt.use for record in records if record.attempt and record.counted]
    firings: Counter[str] = Counter()
    for use in uses:
        firings.update(use.hooks)
    silent = no_mcp_call(run, records, arm.name)
    return ArmUse(
        arm,
        attempted=len(attempts),
        delivered=sum(attempt.delivered for attempt in attempts),
        counted=len(uses),
        used={layer: sum(bool(use.layers.get(layer)) for use in uses) for layer in arm.layers},
        uses={layer: sum(use.layers.get(layer, 0) for use in uses) for layer in arm.layers},
        firings=dict(sorted(firings.items())),
        without_mcp=silent.passes if silent else None,
    )


def no_mcp_call(run: Run, records: Sequence[Record], arm: str) -> Count | None:
    if not any(run.offers[layer].servers for layer in run.plan.arm(arm).layers):
        return None
    own = [r.attempt for r in records if r.session.arm == arm and r.counted and r.attempt]
    return Count(sum(not any(attempt.use.mcp.values()) for attempt in own), len(own))


def added_layers(run: Run, arm: Arm) -> list[str]:
    """The layers that `arm` has and a base of its registered comparisons lacks."""
    bases = [run.plan.arm(c.base).layers for c in run.plan.comparisons if c.treated == arm.name]
    return [layer for layer in arm.layers if any(layer not in base for base in bases)]

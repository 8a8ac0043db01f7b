"""An ablation's findings: differences within pairs, averaged within each probe."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from harness.campaign.plan import Arm
from harness.campaign.records import Record, Run
from harness.results.counts import count, impossible
from harness.results.measures import MEASURES, CostMeasure
from harness.stats.intervals import Count, Interval, mean_interval

BASELINE = "baseline"
NULL = "null"
COSTS: tuple[CostMeasure, ...] = ("dollars", "turns", "tokens")
UNITS = ("passes", *COSTS)

_Measured = Mapping[tuple[str, int, int], Mapping[str, float]]
"""Measurements by pairing key, and then by unit."""


@dataclass(frozen=True)
class Target:
    arm: Arm
    count: Count
    errors: int
    means: Mapping[str, float]
    """The mean for one counted session, by unit."""
    frozen: int | None
    """The counted sessions that lasted until the freeze."""
    impossible: int
    """The number of probes that are zero by construction in this target."""


@dataclass(frozen=True)
class Difference:
    mean: float
    interval: Interval | None
    """The interval, or None with a single block."""
    blocks: Mapping[str, float]

    @property
    def is_uniform(self) -> bool:
        """Whether several probes all give this difference. Student's interval then has no width."""
        return len(self.blocks) > 1 and len(set(self.blocks.values())) == 1

    @property
    def is_clear(self) -> bool:
        return self.interval is not None and (self.interval.low > 0 or self.interval.high < 0)


@dataclass(frozen=True)
class Contrast:
    target: str
    against: str
    pairs: int
    blocks: int
    units: Mapping[str, Difference]
    """The difference in each unit. It is empty until a pair is counted."""


@dataclass(frozen=True)
class Ablation:
    targets: Sequence[Target]
    raw: Sequence[Contrast]
    """Each intervention minus the baseline."""
    null_adjusted: Sequence[Contrast]
    """The baseline and each intervention, minus the null agent."""


def read_ablation(run: Run, records: Sequence[Record]) -> Ablation:
    plan = run.plan
    own = {arm.name: [record for record in records if record.session.arm == arm.name] for arm in plan.arms}
    measured = {name: _measure(records) for name, records in own.items()}
    acting = [arm.name for arm in plan.arms if not arm.null]
    return Ablation(
        [_target(run, arm, own[arm.name], measured[arm.name]) for arm in plan.arms],
        [_contrast(name, BASELINE, measured) for name in acting if name != BASELINE],
        [_contrast(name, NULL, measured) for name in acting if NULL in measured],
    )


def _measure(records: Sequence[Record]) -> _Measured:
    return {
        record.session.pair: {
            "passes": float(record.outcome == "pass"),
            **{unit: MEASURES[unit](record.attempt) for unit in COSTS},
        }
        for record in records
        if record.counted and record.attempt
    }


def _target(run: Run, arm: Arm, records: Sequence[Record], measured: _Measured) -> Target:
    sessions = measured.values()
    return Target(
        arm,
        count(records),
        errors=sum(record.outcome == "error" for record in records),
        means={unit: fmean(session[unit] for session in sessions) for unit in UNITS if sessions},
        frozen=sum(session["turns"] >= arm.freeze.at_turn for session in sessions) if arm.freeze else None,
        impossible=impossible(run, arm.name, records),
    )


def _contrast(target: str, against: str, measured: Mapping[str, _Measured]) -> Contrast:
    first, second = measured[target], measured[against]
    blocks = defaultdict(list)
    for pair in sorted(first.keys() & second.keys()):
        blocks[pair[0]].append(pair)

    def difference(unit: str) -> Difference:
        means = {
            probe: fmean(first[pair][unit] - second[pair][unit] for pair in pairs)
            for probe, pairs in blocks.items()
        }
        interval = mean_interval(list(means.values()))
        if interval and unit == "passes":
            interval = replace(interval, low=max(interval.low, -1.0), high=min(interval.high, 1.0))
        return Difference(fmean(means.values()), interval, means)

    units = {unit: difference(unit) for unit in UNITS if blocks}
    return Contrast(target, against, sum(map(len, blocks.values())), len(blocks), units)


def ablation_json(ablation: Ablation) -> dict[str, Any]:
    targets = [
        {
            "arm": target.arm.name,
            "layers": list(target.arm.layers),
            "freeze": target.arm.freeze.model_dump() if target.arm.freeze else None,
            "passes": target.count.passes,
            "n": target.count.n,
            "errors": target.errors,
            "zero_by_construction": target.impossible,
            "reached_freeze": target.frozen,
            "means": dict(target.means),
        }
        for target in ablation.targets
    ]
    contrasts = {"raw": ablation.raw, "null_adjusted": ablation.null_adjusted}
    return {"targets": targets, "contrasts": {key: list(map(_json, own)) for key, own in contrasts.items()}}


def _json(contrast: Contrast) -> dict[str, Any]:
    units = {
        unit: {
            "difference": found.mean,
            "low": found.interval.low if found.interval else None,
            "high": found.interval.high if found.interval else None,
            "by_probe": dict(found.blocks),
        }
        for unit, found in contrast.units.items()
    }
    sizes = {"pairs": contrast.pairs, "blocks": contrast.blocks}
    return {"target": contrast.target, "against": contrast.against, **sizes, **dict.fromkeys(UNITS), **units}

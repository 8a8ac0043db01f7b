"""Differences within pairs, averaged within each probe, with the interval over probes."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from harness.campaign.plan import Arm
from harness.campaign.records import Attempt, Record, Run
from harness.stats.intervals import Count, Interval, mean_interval
from harness.studies.ablate.plan import BASELINE, NULL
from harness.studies.pooling import count, impossible

_UNITS: dict[str, Callable[[Record, Attempt], float]] = {
    "passes": lambda record, _: float(record.outcome == "pass"),
    "dollars": lambda _, attempt: attempt.cost_usd,
    "turns": lambda _, attempt: attempt.turns,
    "tokens": lambda _, attempt: attempt.tokens.total,
}
UNITS = tuple(_UNITS)
_Measured = Mapping[tuple[str, int, int], Mapping[str, float]]
"""By pairing key, then by unit."""


@dataclass(frozen=True)
class Target:
    arm: Arm
    count: Count
    errors: int
    means: Mapping[str, float]
    """For one counted session, by unit."""
    frozen: int | None
    """The counted sessions that lasted until the freeze."""
    impossible: int
    """Probes that are zero by construction in this target."""


@dataclass(frozen=True)
class Difference:
    mean: float
    interval: Interval | None
    """None with a single block."""
    blocks: Mapping[str, float]


@dataclass(frozen=True)
class Contrast:
    target: str
    against: str
    pairs: int
    blocks: int
    units: Mapping[str, Difference]
    """Empty until a pair is counted."""


@dataclass(frozen=True)
class Ablation:
    targets: Sequence[Target]
    raw: Sequence[Contrast]
    """Each intervention less the baseline."""
    null_adjusted: Sequence[Contrast]
    """The baseline and each intervention, less the null agent."""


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
        record.session.pair: {unit: value(record, record.attempt) for unit, value in _UNITS.items()}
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

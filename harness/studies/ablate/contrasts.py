"""An ablation's findings: differences within pairs, averaged within each probe."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from harness.campaign.plan import Arm
from harness.campaign.records import Record, Run
from harness.common.text import plural
from harness.report.blocks import Block, Heading, Paragraph, Table
from harness.report.text import ZERO, rate
from harness.results.counts import count, impossible
from harness.results.measures import MEASURES, CostMeasure
from harness.stats.intervals import Count, Interval, mean_interval

BASELINE = "baseline"
NULL = "null"
_COSTS: tuple[CostMeasure, ...] = ("dollars", "turns", "tokens")
UNITS = ("passes", *_COSTS)

_FORMS = {"passes": ".3f", "dollars": ",.3f", "turns": ",.2f", "tokens": ",.0f"}
_METHOD = (
    "Each figure is for one session: the difference within a pair, averaged within a probe, with a 95% "
    "interval over probes. A contrast is not a verdict. It shows a difference here, and not its mechanism."
)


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
            **{unit: MEASURES[unit](record.attempt) for unit in _COSTS},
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


def ablation_blocks(ablation: Ablation) -> list[Block]:
    rows = [
        [
            target.arm.name,
            rate(target.count) + ZERO * bool(target.impossible),
            *(_mean(target, unit) for unit in UNITS[1:]),
        ]
        for target in ablation.targets
    ]
    blocks: list[Block] = [
        Heading("Targets"),
        Table(["Target", "Passed", "Mean dollars", "Mean turns", "Mean tokens"], rows, range(1, 5)),
    ]
    blocks += [
        Paragraph(
            f"{ZERO} Zero by construction in {t.arm.name}, which lacks a file that the task needs: "
            f"{plural(t.impossible, 'probe')}. Its contrasts include them.",
            "warning",
        )
        for t in ablation.targets
        if t.impossible
    ]
    blocks += [
        Paragraph(
            f"In {t.arm.name}, {t.frozen} of {t.count.n} sessions lasted until the freeze. "
            "The rest ended before it, as in the baseline.",
            "warning",
        )
        for t in ablation.targets
        if t.frozen is not None and t.frozen < t.count.n
    ]
    blocks += _contrast_blocks("Raw contrasts: intervention minus baseline", ablation.raw)
    blocks += _contrast_blocks("Null-adjusted contrasts: target minus the null agent", ablation.null_adjusted)
    return [*blocks, Paragraph(_METHOD, "quiet")]


def _mean(target: Target, unit: str) -> str:
    return format(target.means[unit], _FORMS[unit]) if target.means else "-"


def _contrast_blocks(title: str, contrasts: Sequence[Contrast]) -> list[Block]:
    rows = []
    for contrast in contrasts:
        about = [contrast.target, f"{plural(contrast.pairs, 'pair')}, {plural(contrast.blocks, 'probe')}"]
        rows += [] if contrast.units else [[contrast.target, "-", "-", "no pair is counted"]]
        rows += [
            ["".join(about[index : index + 1]), unit, f"{found.mean:+{_FORMS[unit]}}", _ends(unit, found)]
            for index, (unit, found) in enumerate(contrast.units.items())
        ]
    table = Table(["Target", "Unit", "Difference", "95% interval"], rows, (2, 3))
    return [Heading(title), table] if rows else []


def _ends(unit: str, found: Difference) -> str:
    if found.interval is None:
        return "none from one probe"
    # Student's interval has no width then, which would read as certainty.
    if len(set(found.blocks.values())) == 1:
        return "alike on every probe"
    return f"{found.interval.low:+{_FORMS[unit]}} to {found.interval.high:+{_FORMS[unit]}}"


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

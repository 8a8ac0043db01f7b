"""A reading as the JSON that `run`, `report` and `regrade` print."""

from dataclasses import asdict
from typing import Any

from harness.campaign.records import Record
from harness.stats.intervals import Interval
from harness.studies.reading import Reading, Result, Side
from harness.studies.trust import reused
from harness.studies.uptake import Uptake, uptake


def summary(reading: Reading) -> dict[str, Any]:
    run = reading.run
    return {
        "run": run.id,
        "mode": run.mode,
        "study": run.plan.study,
        "complete": reading.complete,
        "spent_usd": reading.spent_usd,
        "earlier_looks": reading.earlier_looks,
        "sessions": [_session(record) for record in reading.records if record.grade],
        "pending": sum(record.grade is None for record in reading.records),
        "comparisons": [comparison_json(result) for result in reading.results],
        "use": [_use(arm) for arm in uptake(reading)],
        "reused": {arm: asdict(old) for arm, old in reused(reading).items()},
    }


def interval_json(interval: Interval | None) -> dict[str, float | None]:
    values = (interval.estimate, interval.low, interval.high) if interval else (None, None, None)
    return dict(zip(("difference", "low", "high"), values, strict=True))


def comparison_json(result: Result) -> dict[str, Any]:
    return {
        "label": result.comparison.label,
        "treated": _side(result.treated),
        "base": _side(result.base),
        **interval_json(result.interval),
        "verdict": result.verdict,
        "withheld": result.withheld,
        "probes": result.probes,
        "stratified": interval_json(result.stratified),
        "survives_holm": result.survives_holm,
    }


def _side(side: Side) -> dict[str, Any]:
    return {
        "arm": side.arm,
        "passes": side.count.passes,
        "n": side.count.n,
        "errors": side.errors,
        "no_answers": side.no_answers,
        "zero_by_construction": side.impossible,
    }


def _use(arm: Uptake) -> dict[str, Any]:
    return {
        "arm": arm.arm.name,
        "n": arm.counted,
        "layers": arm.used,
        "hook_firings": arm.firings,
        "no_mcp_call": arm.without_mcp,
    }


def _session(record: Record) -> dict[str, Any]:
    assert record.grade and record.conduct and record.raw
    return {
        "id": record.id,
        "arm": record.session.arm,
        "probe": record.session.probe,
        "phrasing": record.session.phrasing,
        "repetition": record.session.repetition,
        "outcome": record.outcome,
        "reason": record.grade.reason,
        "evidence": record.grade.evidence,
        "cost_usd": record.conduct.cost_usd,
        "raw_outcome": record.raw.outcome,
    }

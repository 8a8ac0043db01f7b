"""A reading as the JSON that `run`, `report` and `regrade` print."""

from dataclasses import asdict
from typing import Any

from harness.campaign.records import Record
from harness.stats.intervals import Interval
from harness.studies.reading import ArmResult, ComparisonResult, RunResult
from harness.studies.trust import reused
from harness.studies.uptake import ArmUse, use_by_arm


def summary(run_result: RunResult) -> dict[str, Any]:
    run = run_result.run
    return {
        "run": run.id,
        "mode": run.mode,
        "study": run.plan.study,
        "complete": run_result.complete,
        "spent_usd": run_result.spent_usd,
        "earlier_looks": run_result.earlier_looks,
        "sessions": [_session(record) for record in run_result.records if record.grade],
        "pending": sum(record.grade is None for record in run_result.records),
        "comparisons": [comparison_json(result) for result in run_result.comparisons],
        "use": [_use(arm) for arm in use_by_arm(run_result)],
        "reused": {arm: asdict(old) for arm, old in reused(run_result).items()},
    }


def interval_json(interval: Interval | None) -> dict[str, float | None]:
    values = (interval.estimate, interval.low, interval.high) if interval else (None, None, None)
    return dict(zip(("difference", "low", "high"), values, strict=True))


def comparison_json(result: ComparisonResult) -> dict[str, Any]:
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


def _side(side: ArmResult) -> dict[str, Any]:
    return {
        "arm": side.arm,
        "passes": side.count.passes,
        "n": side.count.n,
        "errors": side.errors,
        "no_answers": side.no_answers,
        "zero_by_construction": side.impossible,
    }


def _use(arm: ArmUse) -> dict[str, Any]:
    return {
        "arm": arm.arm.name,
        "n": arm.counted,
        "layers": arm.used,
        "hook_firings": arm.firings,
        "no_mcp_call": arm.without_mcp,
    }


def _session(record: Record) -> dict[str, Any]:
    assert record.grade and record.attempt and record.raw
    return {
        "id": record.id,
        "arm": record.session.arm,
        "probe": record.session.probe,
        "phrasing": record.session.phrasing,
        "repetition": record.session.repetition,
        "outcome": record.outcome,
        "reason": record.grade.reason,
        "evidence": record.grade.evidence,
        "cost_usd": record.attempt.cost_usd,
        "raw_outcome": record.raw.outcome,
    }

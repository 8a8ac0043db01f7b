"""Finds the paid sessions of a stopped run that a new run would buy again, because a commit came between."""

from dataclasses import dataclass

from harness.campaign.records import Record, Run
from harness.results.counts import all_graded, wanted
from harness.runner.recorder import needs_attempt
from harness.store.store import Store


@dataclass(frozen=True)
class Unfinished:
    run: Run
    lost: int
    """The number of its sessions that the new run would buy again."""
    lost_usd: float
    missing: int
    """The number of sessions that it still needs."""


def overtaken_by(store: Store, run: Run) -> Unfinished | None:
    """Returns the latest run of the same study and arms, if it is unfinished and `run` repeats it."""
    runs = store.runs(run.scope)
    if any(other.id == run.id for other in runs):
        return None
    alike = [other for other in runs if _is_alike(other, run)]
    latest = max(alike, key=lambda other: other.created, default=None)
    if latest is None or latest.commit == run.commit:
        return None
    records = store.records(latest)
    if all_graded(wanted(latest.plan, records)):
        return None
    to_buy = {_place(record) for record in store.records(run) if needs_attempt(record)}
    lost = [
        record.attempt.cost_usd
        for record in records
        if record.attempt
        and record.outcome != "error"
        and not needs_attempt(record)
        and _place(record) in to_buy
    ]
    return Unfinished(latest, len(lost), sum(lost), sum(map(needs_attempt, records))) if lost else None


def _is_alike(first: Run, second: Run) -> bool:
    def question(run: Run) -> object:
        return run.plan.study, run.plan.tier, run.plan.seed, [arm.name for arm in run.plan.arms]

    return question(first) == question(second) and first.conditions.matches(second.conditions)


def _place(record: Record) -> object:
    return record.session.arm, record.session.pair

"""Finds the paid sessions of a stopped run that a new run would buy again, after a commit or other tools."""

from dataclasses import dataclass
from itertools import takewhile

from harness.campaign.records import Record, Run
from harness.results.counts import all_graded, wanted
from harness.runner.recorder import needs_attempt
from harness.store.store import Store


@dataclass(frozen=True)
class OvertakenRun:
    run: Run
    lost: int
    """The number of its sessions that the new run would buy again."""
    lost_usd: float
    missing: int
    """The number of sessions that it still needs."""


def overtaken_by(store: Store, run: Run) -> OvertakenRun | None:
    """Returns the latest unfinished run of the same study and arms whose work `run` would repeat.

    One that a run at another commit, or with other tools, has followed was left on purpose.
    """
    runs = store.runs(run.scope)
    if any(other.id == run.id for other in runs):
        return None
    alike = sorted((other for other in runs if _is_alike(other, run)), key=lambda other: -other.created)
    last = takewhile(
        lambda other: other.commit and _origin(other) == _origin(alike[0]) != _origin(run), alike
    )
    return next(filter(None, (_overtaken(store, other, run) for other in last)), None)


def _origin(run: Run) -> object:
    return run.commit, run.uncommitted, run.build


def _overtaken(store: Store, earlier: Run, run: Run) -> OvertakenRun | None:
    records = store.records(earlier)
    if all_graded(wanted(earlier.plan, records)):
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
    return OvertakenRun(earlier, len(lost), sum(lost), sum(map(needs_attempt, records))) if lost else None


def _is_alike(first: Run, second: Run) -> bool:
    def question(run: Run) -> object:
        plan = run.plan
        return plan.study, plan.tier, plan.seed, plan.factors or [arm.name for arm in plan.arms]

    # With another model the sessions are other ones, and are not bought again.
    return question(first) == question(second) and not {"agent", "model"} & set(
        first.conditions.differences(second.conditions)
    )


def _place(record: Record) -> object:
    return record.session.arm, record.session.pair

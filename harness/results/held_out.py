"""What has been seen of the held-out set."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from urllib.parse import urlsplit

from harness.campaign.conditions import Scope, is_loopback
from harness.campaign.config import HELD_OUT
from harness.campaign.records import Grade, Record, Run, fault_subject
from harness.results.result import is_complete, runs_as_looks
from harness.store.store import Store

WITHHELD = "Held out: its task, transcript, change and evidence stay closed until `final` is complete."
_NOT_OF_THE_TASK = ("api-outage", "not-delivered")


def _complete_finals(store: Store, scope: Scope) -> Iterator[Run]:
    """Yields the runs that have opened held-out sessions in this scope.

    An unknown upstream may have been the hosted one, so a trial against a local server opens nothing for it.
    """
    for run in store.runs(scope):
        upstream = run.conditions.upstream or ""
        is_trial = upstream in store.mocks or is_loopback(urlsplit(upstream).hostname or "")
        if run.plan.opens_held_out and not (is_trial and scope.upstream is None) and is_complete(store, run):
            yield run


def held_out_is_open(store: Store, scope: Scope) -> bool:
    """Says whether a `final` is complete, after which the held-out sessions may be read."""
    return any(_complete_finals(store, scope))


def held_out_later(store: Store, run: Run) -> set[str]:
    """Returns the run's probes that have since been held out, and that no complete `final` has opened."""
    runs = sorted(store.runs(), key=lambda other: other.created)
    sets = {id: facts.set for other in runs for id, facts in other.probes.items()}
    held = {id for id, facts in run.probes.items() if facts.set != HELD_OUT and sets.get(id) == HELD_OUT}
    for final in _complete_finals(store, run.scope) if held else ():
        held -= final.probes.keys()
    return held


def looks(store: Store, scope: Scope, today: Iterable[str] = ()) -> list[Run]:
    """Returns each run that has a result on a held-out probe, oldest first. An unfinished one is a look too.

    A probe that is held out `today`, or was in any run, counts from the start, so moving it hides no look.
    """
    runs = runs_as_looks(store, scope)
    held = {*today, *(id for run in runs for id, facts in run.probes.items() if facts.set == HELD_OUT)}
    return [
        run
        for run in runs
        if held & run.probes.keys()
        and any(record.counted and record.session.probe in held for record in store.records(run))
    ]


def _screened(grade: Grade | None) -> Grade | None:
    return (
        grade
        if not grade or grade.reason in _NOT_OF_THE_TASK
        else grade.replace(evidence=WITHHELD, answer=None)
    )


def closed_probes(store: Store, run: Run) -> set[str]:
    """Returns the run's probes whose tasks, transcripts and evidence must not be shown yet."""
    held = {probe for probe, facts in run.probes.items() if facts.set == HELD_OUT}
    # An earlier `final` may have been on another held-out set, so this run must be complete too.
    opened = not held or (held_out_is_open(store, run.scope) and is_complete(store, run))
    return (set() if opened else held) | held_out_later(store, run)


def screened(records: Sequence[Record], closed: Collection[str]) -> list[Record]:
    """Returns the records without the evidence of closed probes. Their outcomes stay."""
    return [
        replace(
            r,
            attempt=r.attempt
            and r.attempt.replace(
                ending=_screened(r.attempt.ending),
                layer_faults=tuple(map(fault_subject, r.attempt.layer_faults)),
                commits=None,
            ),
            conventions={name: grade.replace(evidence=WITHHELD) for name, grade in r.conventions.items()},
            grade=_screened(r.grade),
            raw=_screened(r.raw),
        )
        if r.session.probe in closed
        else r
        for r in records
    ]

"""What has been seen of the held-out set."""

from collections.abc import Iterable

from harness.campaign.config import HELD_OUT
from harness.campaign.records import Mode, Run
from harness.store.store import Store
from harness.studies.names import FINAL
from harness.studies.stopping import all_graded, wanted


def is_complete(store: Store, run: Run) -> bool:
    return all_graded(wanted(run.plan, store.records(run)))


def held_out_is_open(store: Store, mode: Mode) -> bool:
    """Whether a `final` is complete, after which the held-out sessions may be read."""
    return any(run.plan.study == FINAL and is_complete(store, run) for run in store.runs(mode))


def held_out_later(store: Store, run: Run) -> set[str]:
    """The run's probes that were held out when they last ran, and that no complete `final` has opened."""
    runs = sorted(store.runs(), key=lambda other: other.created)
    sets = {id: facts.set for other in runs for id, facts in other.probes.items()}
    held = {id for id, facts in run.probes.items() if facts.set != HELD_OUT and sets.get(id) == HELD_OUT}
    for other in runs:
        if held and (other.plan.study, other.mode) == (FINAL, run.mode) and is_complete(store, other):
            held -= other.probes.keys()
    return held


def looks(store: Store, mode: Mode, today: Iterable[str] = ()) -> list[Run]:
    """Each run that has a result on a held-out probe, oldest first. An unfinished one is a look too.

    A probe that is held out `today`, or was in any run, counts from the start, so moving it hides no look.
    """
    runs = sorted(store.runs(mode), key=lambda run: run.created)
    held = {*today, *(id for run in runs for id, facts in run.probes.items() if facts.set == HELD_OUT)}
    return [
        run
        for run in runs
        if held & run.probes.keys()
        and any(record.counted and record.session.probe in held for record in store.records(run))
    ]

"""Keeps the sessions of a pair on one snapshot of the model, when an alias moves to another.

A session that must be run again for that gets a new id, and is then the next **edition** of the first. So an
earlier run keeps its own sessions and its verdict, and a later one finds every edition on record.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from harness.campaign.records import Answer, Record, Run
from harness.common.value import digest
from harness.gateway.model_names import Snapshots
from harness.store.store import Store


class Editions:
    """The editions of each of a run's sessions: those on record, and then one that has not been run."""

    def __init__(self, store: Store, run: Run) -> None:
        self._run = run
        self._editions: list[list[Record]] = [[] for _ in run.sessions]
        ids = dict(enumerate(run.first_editions)) if run.mode == "live" else {}
        while ids:
            records = store.records(run, [(id, run.plan.sessions[at]) for at, id in ids.items()])
            for at, record in zip(ids, records, strict=True):
                self._editions[at].append(record)
            ids = {at: digest(id)[: len(id)] for at, id in ids.items() if _answers(self._editions[at][-1])}
        self.latest = _latest(record for own in self._editions for record in own)
        """What last answered for each model."""

    def matched(self) -> Run:
        """Returns the run with editions that agree within each pair."""
        if not self.latest:
            return self._run
        firsts = self._run.first_editions
        ids = list(firsts)
        for places in _pairs([own[0] for own in self._editions]):
            for at, record in zip(places, self._chosen([self._editions[at] for at in places]), strict=True):
                ids[at] = record.id
        replaces = {id: first for id, first in zip(ids, firsts, strict=True) if id != first}
        return self._run.replace(sessions=tuple(ids), replaces=replaces)

    def _chosen(self, pair: Sequence[Sequence[Record]]) -> list[Record]:
        """A pair that is whole under some snapshot stays so. Any other is finished under the latest."""
        for edition in (record for own in pair for record in own):
            if all(map(_has_ended, chosen := _agreeing(pair, _answers(edition)))):
                return chosen
        return _agreeing(pair, self.latest)


def without_outdated(records: Sequence[Record]) -> Sequence[Record]:
    """Returns the records, as not yet run where they disagree with the latest snapshot of their pair."""
    if not Snapshots(answer for record in records for answer in _answers(record)).are_mixed:
        return records
    found = list(records)
    for places in _pairs(records):
        pair = [records[at] for at in places]
        if Snapshots(answer for record in pair for answer in _answers(record)).are_mixed:
            editions = [[record, Record(record.id, record.session)] for record in pair]
            for at, record in zip(places, _agreeing(editions, _latest(pair)), strict=True):
                found[at] = record
    return found


def _has_ended(record: Record) -> bool:
    return bool(record.grade or (record.attempt and not record.attempt.is_error))


def _answers(record: Record) -> tuple[Answer, ...]:
    """An attempt that ended in an error is compared with nothing."""
    return record.attempt.answered_by if record.attempt and not record.attempt.is_error else ()


def _pairs(records: Sequence[Record]) -> list[list[int]]:
    """Returns the places of the sessions that differ only in their arm, where there are several."""
    places = defaultdict[object, list[int]](list)
    for at, record in enumerate(records):
        places[record.session.pair].append(at)
    return [own for own in places.values() if len(own) > 1]


def _agreeing(pair: Sequence[Sequence[Record]], answers: Iterable[Answer]) -> list[Record]:
    """Returns each session's first edition that agrees with these answers, and with the others chosen."""
    known, chosen = Snapshots(answers), []
    for editions in pair:
        fitting = (each for each in editions if not Snapshots((*known, *_answers(each))).are_mixed)
        chosen.append(next(fitting, editions[-1]))
        known = Snapshots((*known, *_answers(chosen[-1])))
    return chosen


def _latest(records: Iterable[Record]) -> tuple[Answer, ...]:
    """A session that only took stored replies says nothing of what answered when it ran."""
    attempts = sorted(
        (record.attempt for record in records if record.attempt),
        key=lambda own: (bool(own.cost_usd or not own.shared_usd), own.started + own.seconds),
    )
    return tuple(dict(answer for attempt in attempts for answer in attempt.answered_by).items())

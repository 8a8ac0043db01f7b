"""A run's sessions, counted by arm and by whatever else describes them. None of it earns a verdict."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from harness.campaign.records import Record
from harness.stats.intervals import Count
from harness.studies.pooling import balanced, count, impossible
from harness.studies.reading import RunResult

K = TypeVar("K")


@dataclass(frozen=True)
class Cell:
    count: Count
    probes: int
    impossible: int
    """Those of its probes that are zero by construction in its arm."""


def grouped(records: Iterable[Record], key: Callable[[Record], K]) -> dict[K, list[Record]]:
    """A key that no record has gives an empty list."""
    groups: dict[K, list[Record]] = defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return groups


def by_arm(run_result: RunResult) -> dict[str, list[Record]]:
    return grouped(run_result.records, lambda record: record.session.arm)


def tally(run_result: RunResult, key: Callable[[Record], K]) -> dict[K, dict[str, Cell]]:
    """For each key, the cell of each arm that has sessions planned there.

    Where two arms are compared, it counts the same pairs as the verdict, so that rows add up to the headline.
    """
    run, records = run_result.run, run_result.records
    whole_pairs = len(run.plan.arms) == 2 and bool(run.plan.comparisons)
    counting = {record.id for record in (balanced(records) if whole_pairs else records)}
    rows: dict[K, dict[str, Cell]] = defaultdict(dict)
    for (row, arm), own in grouped(records, lambda record: (key(record), record.session.arm)).items():
        probes = {record.session.probe for record in own}
        rows[row][arm] = Cell(
            count(r for r in own if r.id in counting), len(probes), impossible(run, arm, own)
        )
    return dict(rows)


def by_action(run_result: RunResult) -> dict[str, dict[str, dict[str, Cell]]]:
    """By set, action and arm, with the actions in the campaign's order. Sets are never pooled."""
    run = run_result.run
    rows = tally(run_result, lambda r: (run.probes[r.session.probe].set, run.probes[r.session.probe].action))
    order = {action: index for index, action in enumerate(run.actions)}
    grids: dict[str, dict[str, dict[str, Cell]]] = {}
    for name, action in sorted(rows, key=lambda row: (order.get(row[1], len(order)), row)):
        grids.setdefault(name, {})[action] = rows[name, action]
    return grids

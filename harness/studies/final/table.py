"""The published table: a final run's rows, beside what phase A found on the same kept pin."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

from pydantic import Field

from harness.campaign.conditions import Conditions, Scope
from harness.campaign.config import HELD_OUT
from harness.campaign.plan import Arm
from harness.campaign.records import Record, Run
from harness.common.value import Value
from harness.results.breakdowns import Cell, by_arm, cell_of, grouped, no_mcp_call
from harness.results.counts import all_graded, balanced, compared, count, saturation
from harness.results.held_out import looks
from harness.results.result import ComparisonResult, RunResult, load_result, read_result
from harness.stats.intervals import Count
from harness.store.store import Store

LayerRole = Literal["tuned", "measured only", "harm only"]


class TableLayout(Value):
    """What the table needs besides the run's own records. Its arms are on the kept pin."""

    anchor: str | None
    layers: dict[str, tuple[Arm, Arm]]
    """Each tuned layer's registered comparison."""
    from_tuning: tuple[Arm, ...]
    harm_only: tuple[str, ...]
    kept: tuple[str, ...]
    """The digests of the kept variants."""
    tuned: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """The layers that are tuned on each action. It is empty where no action says, and then all are."""

    def role(self, action: str, layer: str) -> LayerRole:
        if action in self.harm_only:
            return "harm only"
        return "tuned" if not self.tuned or layer in self.tuned.get(action, ()) else "measured only"


@dataclass(frozen=True)
class Measurements:
    """The finished registered comparisons that a `final` with these conditions and this pin can cite.

    The table, the warning of `final` and `status` all ask here, so they agree on what has been measured.
    """

    results: Sequence[RunResult]
    pin: str

    @classmethod
    def load(cls, store: Store, scope: Scope, conditions: Conditions, pin: str) -> Self:
        runs = (run for run in store.runs(scope) if _can_be_cited(run, conditions))
        return cls.among((read_result(run, store.records(run)) for run in runs), conditions, pin)

    @classmethod
    def among(cls, results: Iterable[RunResult], conditions: Conditions, pin: str) -> Self:
        return cls([each for each in results if each.complete and _can_be_cited(each.run, conditions)], pin)

    def comparison(self, arms: tuple[Arm, Arm]) -> tuple[RunResult, ComparisonResult] | None:
        """Returns the best result: one on this pin if there is any, then the largest, then the newest."""
        found = [
            (each, result)
            for each in self.results
            for result in each.comparisons
            if all(map(is_same_arm, arms, map(each.run.plan.arm, (result.treated.arm, result.base.arm))))
        ]
        return max(
            found,
            key=lambda f: (f[0].run.pin == self.pin, f[1].treated.count.n, f[0].run.created),
            default=None,
        )

    def run_on_this_pin(self, arms: tuple[Arm, Arm]) -> str | None:
        found = self.comparison(arms)
        return found[0].run.id if found and found[0].run.pin == self.pin else None

    def arm(self, wanted: Arm) -> tuple[RunResult, str] | None:
        """Returns the largest, then the newest, run of the arm on this pin, with the arm's name there."""
        found = [
            (each, arm.name)
            for each in self.results
            for arm in each.run.plan.arms
            if each.run.pin == self.pin and is_same_arm(arm, wanted)
        ]
        return max(found, key=lambda f: (count(by_arm(f[0])[f[1]]).n, f[0].run.created), default=None)


@dataclass(frozen=True)
class Row:
    result: ComparisonResult
    treated: Cell
    base: Cell
    anchor: Cell | None
    no_mcp: Count | None
    """The treated sessions that made no `mcp__` call. None where no server was offered."""
    harm_only: bool

    @property
    def action(self) -> str:
        return self.result.comparison.label

    @property
    def saturates_in_every_base(self) -> bool:
        bases = (self.base, self.anchor or self.base)
        return self.result.verdict is not None and all(cell.saturated for cell in bases)


@dataclass(frozen=True)
class LayerResult:
    """A layer's registered comparison, on the tuning set."""

    run_result: RunResult
    result: ComparisonResult
    cells: dict[str, tuple[Cell, Cell]]
    """The treated and base cells of each action. These are indications, and unconfirmed."""
    no_mcp: Count | None
    same_pin: bool


@dataclass(frozen=True)
class PublishedTable:
    rows: Sequence[Row]
    layout: TableLayout
    layers: dict[str, LayerResult | None]
    from_tuning: dict[str, dict[str, Cell]]
    """The tuning set's cells, by scenario and then action."""
    look: int
    """Which look at the held-out set this is, counted from one."""


def published_table(store: Store, run_result: RunResult) -> PublishedTable:
    run, layout = run_result.run, run_result.run.plan.detail_as(TableLayout)
    measured = Measurements.load(store, run.scope, run.conditions, run.pin)
    return PublishedTable(
        rows_of(run_result),
        layout,
        {layer: _layer_result(store, measured, arms) for layer, arms in layout.layers.items()},
        {arm.name: _rates(measured, arm) for arm in layout.from_tuning},
        1 + sum(other.created < run.created for other in looks(store, run.scope)),
    )


def rows_of(run_result: RunResult) -> list[Row]:
    run, layout = run_result.run, run_result.run.plan.detail_as(TableLayout)
    rows = []
    for result in run_result.comparisons:
        action, treated = result.comparison.label, result.treated.arm
        own = [r for r in run_result.records if run.probes[r.session.probe].action == action]
        rows.append(
            Row(
                result,
                _cell(run, own, treated, result.treated.count),
                _cell(run, own, result.base.arm, result.base.count),
                _cell(run, own, layout.anchor) if layout.anchor is not None else None,
                no_mcp_call(run, own, treated),
                action in layout.harm_only,
            )
        )
    return rows


def _cell(run: Run, row: Sequence[Record], arm: str, counted: Count | None = None) -> Cell:
    own = [record for record in row if record.session.arm == arm]
    probes = {record.session.probe for record in row}
    planned = sum(session.arm == arm and session.probe in probes for session in run.plan.sessions)
    stopped = len(own) < planned and all_graded(own)
    saturated = saturation([record for record in own if record.counted])
    return replace(cell_of(run, arm, own, counted), stopped=stopped, saturated=saturated)


def _layer_result(store: Store, measured: Measurements, arms: tuple[Arm, Arm]) -> LayerResult | None:
    if (found := measured.comparison(arms)) is None:
        return None
    run_result, result = found
    run, records = run_result.run, balanced(compared(run_result.records, result.comparison))
    cells = cells_by_action(run_result, result)
    no_mcp = no_mcp_call(run, records, result.treated.arm)
    return LayerResult(load_result(store, run), result, cells, no_mcp, run.pin == measured.pin)


def cells_by_action(run_result: RunResult, result: ComparisonResult) -> dict[str, tuple[Cell, Cell]]:
    """Returns a comparison's treated and base cells in each action."""
    records = balanced(compared(run_result.records, result.comparison))
    treated, base = (_by_action(run_result.run, records, side.arm) for side in (result.treated, result.base))
    return {action: (treated[action], base[action]) for action in treated if action in base}


def _rates(measured: Measurements, wanted: Arm) -> dict[str, Cell]:
    found = measured.arm(wanted)
    return _by_action(found[0].run, found[0].records, found[1]) if found else {}


def _by_action(run: Run, records: Sequence[Record], arm: str) -> dict[str, Cell]:
    rows = grouped((r for r in records if r.session.arm == arm), lambda r: run.probes[r.session.probe].action)
    cells = {name: cell_of(run, arm, rows[name]) for name in run.actions}
    return {action: cell for action, cell in cells.items() if cell.count.n}


def is_same_arm(first: Arm, second: Arm) -> bool:
    return set(first.layers) == set(second.layers) and first.edits == second.edits


def _can_be_cited(run: Run, conditions: Conditions) -> bool:
    on_tuning_set = all(facts.set != HELD_OUT for facts in run.probes.values())
    return run.plan.registered and on_tuning_set and run.conditions.matches(conditions)

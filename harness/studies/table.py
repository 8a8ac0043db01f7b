"""The published table: a final run's rows, beside what phase A found on the same kept pin."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.campaign.plan import Arm, Plan
from harness.campaign.records import Mode, Outcome, Record, Run
from harness.stats.intervals import Count
from harness.store.store import Store
from harness.studies.final import TableLayout, layout_of
from harness.studies.held_out import is_complete, looks
from harness.studies.pooling import balanced, compared, count, impossible
from harness.studies.reading import ComparisonResult, RunResult, load_result, read_result
from harness.studies.registered import registered_arm, registered_in, registered_result, speaks_for
from harness.studies.stopping import all_graded, saturation
from harness.studies.tallies import grouped
from harness.studies.uptake import no_mcp_call


@dataclass(frozen=True)
class TableCell:
    count: Count
    impossible: int
    """Those of its probes that are zero by construction in its arm."""
    stopped: bool = False
    saturated: Outcome | None = None


@dataclass(frozen=True)
class Row:
    result: ComparisonResult
    treated: TableCell
    base: TableCell
    anchor: TableCell | None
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
    cells: dict[str, tuple[TableCell, TableCell]]
    """Treated and base, by action. These are indications, and unconfirmed."""
    no_mcp: Count | None
    same_pin: bool


@dataclass(frozen=True)
class PublishedTable:
    rows: Sequence[Row]
    layout: TableLayout
    layers: dict[str, LayerResult | None]
    from_tuning: dict[str, dict[str, TableCell]]
    """By scenario, then action."""
    look: int
    """Counts from one."""


def published_table(store: Store, run_result: RunResult) -> PublishedTable:
    run, layout = run_result.run, layout_of(run_result.run.plan)
    sources = [
        read_result(other, store.records(other)) for other in store.runs(run.mode) if speaks_for(other, run)
    ]
    return PublishedTable(
        rows_of(run_result),
        layout,
        {layer: _layer_result(store, run, sources, arms) for layer, arms in layout.layers.items()},
        {arm.name: _rates(run, sources, arm) for arm in layout.from_tuning},
        1 + sum(other.created < run.created for other in looks(store, run.mode)),
    )


def rows_of(run_result: RunResult) -> list[Row]:
    run, layout = run_result.run, layout_of(run_result.run.plan)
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


def _cell(run: Run, row: Sequence[Record], arm: str, counted: Count | None = None) -> TableCell:
    own = [record for record in row if record.session.arm == arm]
    probes = {record.session.probe for record in row}
    planned = sum(session.arm == arm and session.probe in probes for session in run.plan.sessions)
    stopped = len(own) < planned and all_graded(own)
    saturated = saturation([record for record in own if record.counted])
    return TableCell(counted or count(own), impossible(run, arm, own), stopped, saturated)


def _layer_result(
    store: Store, final: Run, sources: Sequence[RunResult], arms: tuple[Arm, Arm]
) -> LayerResult | None:
    if (found := registered_result(final, sources, arms)) is None:
        return None
    run_result, result = found
    run, records = run_result.run, balanced(compared(run_result.records, result.comparison))
    treated, base = (_by_action(run, records, side.arm) for side in (result.treated, result.base))
    cells = {action: (treated[action], base[action]) for action in treated}
    no_mcp = no_mcp_call(run, records, result.treated.arm)
    return LayerResult(load_result(store, run), result, cells, no_mcp, run.pin == final.pin)


def _rates(final: Run, sources: Sequence[RunResult], wanted: Arm) -> dict[str, TableCell]:
    found = registered_arm(final, sources, wanted)
    return _by_action(found[0].run, found[0].records, found[1]) if found else {}


def unmeasured(store: Store, mode: Mode, plan: Plan, pin: str, model: str) -> list[str]:
    """The layers for which the table of this `final` would have no result on its own pin."""
    runs = [run for run in store.runs(mode) if (run.pin, run.model) == (pin, model)]
    return [
        layer
        for layer, arms in layout_of(plan).layers.items()
        if not any(registered_in(run, arms) is not None and is_complete(store, run) for run in runs)
    ]


def _by_action(run: Run, records: Sequence[Record], arm: str) -> dict[str, TableCell]:
    rows = grouped((r for r in records if r.session.arm == arm), lambda r: run.probes[r.session.probe].action)
    cells = {name: TableCell(count(rows[name]), impossible(run, arm, rows[name])) for name in run.actions}
    return {action: cell for action, cell in cells.items() if cell.count.n}

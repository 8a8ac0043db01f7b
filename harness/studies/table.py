"""The published table: a final run's rows, beside what phase A found on the same kept pin."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.campaign.config import HELD_OUT
from harness.campaign.plan import Arm
from harness.campaign.records import Outcome, Record, Run
from harness.stats.intervals import Count
from harness.store.store import Store
from harness.studies.final import Layout, layout_of
from harness.studies.held_out import is_complete, looks
from harness.studies.names import MEASURE, REGISTERED
from harness.studies.pooling import balanced, compared, count
from harness.studies.reading import Reading, Result, load_reading
from harness.studies.stopping import all_graded, saturation
from harness.studies.uptake import no_mcp_call


@dataclass(frozen=True)
class Cell:
    count: Count
    stopped: bool
    saturated: Outcome | None


@dataclass(frozen=True)
class Row:
    result: Result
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

    reading: Reading
    result: Result
    cells: dict[str, tuple[Count, Count]]
    """Treated and base, by action. These are indications, and unconfirmed."""
    no_mcp: Count | None
    same_pin: bool


@dataclass(frozen=True)
class PublishedTable:
    rows: Sequence[Row]
    layout: Layout
    layers: dict[str, LayerResult | None]
    from_tuning: dict[str, dict[str, Count]]
    """By scenario, then action."""
    look: int
    """Counts from one."""


def published_table(store: Store, reading: Reading) -> PublishedTable:
    run, layout = reading.run, layout_of(reading.run.plan)
    sources = _phase_a(store, run)
    return PublishedTable(
        rows_of(reading),
        layout,
        {layer: _layer_result(store, run, sources, arms) for layer, arms in layout.layers.items()},
        {arm.name: _rates(store, sources, arm) for arm in layout.from_tuning},
        1 + sum(other.created < run.created for other in looks(store, run.mode)),
    )


def rows_of(reading: Reading) -> list[Row]:
    run, layout = reading.run, layout_of(reading.run.plan)
    rows = []
    for result in reading.results:
        action, treated = result.comparison.label, result.treated.arm
        own = [r for r in reading.records if run.probes[r.session.probe].action == action]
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
    return Cell(counted or count(own), stopped, saturation([record for record in own if record.counted]))


def _phase_a(store: Store, final: Run) -> list[Run]:
    """Finished registered comparisons by the same agent: those on the same pin first, then the newest."""
    runs = [
        run
        for run in store.runs(final.mode)
        if run.plan.study in REGISTERED
        and (run.model, run.agent, run.agent_version) == (final.model, final.agent, final.agent_version)
        and all(facts.set != HELD_OUT for facts in run.probes.values())
    ]
    # A small trial with `run` does not displace the comparison that the phase registered.
    return sorted(runs, key=lambda r: (r.pin == final.pin, r.plan.study == MEASURE, r.created), reverse=True)


def is_same_arm(first: Arm, second: Arm) -> bool:
    return set(first.layers) == set(second.layers) and first.edits == second.edits


def registered_in(run: Run, arms: tuple[Arm, Arm]) -> int | None:
    """Which of the run's comparisons is between these arms."""
    for index, comparison in enumerate(run.plan.comparisons if run.plan.study in REGISTERED else ()):
        if all(map(is_same_arm, arms, map(run.plan.arm, (comparison.treated, comparison.base)))):
            return index
    return None


def _layer_result(store: Store, final: Run, runs: Sequence[Run], arms: tuple[Arm, Arm]) -> LayerResult | None:
    for run in runs:
        if (index := registered_in(run, arms)) is not None and is_complete(store, run):
            reading = load_reading(store, run)
            result = reading.results[index]
            records = balanced(compared(reading.records, result.comparison))
            treated, base = (_by_action(run, records, side.arm) for side in (result.treated, result.base))
            cells = {action: (treated[action], base[action]) for action in treated}
            no_mcp = no_mcp_call(run, records, result.treated.arm)
            return LayerResult(reading, result, cells, no_mcp, run.pin == final.pin)
    return None


def _rates(store: Store, runs: Sequence[Run], wanted: Arm) -> dict[str, Count]:
    for run in runs:
        for arm in run.plan.arms:
            if is_same_arm(arm, wanted) and is_complete(store, run):
                return _by_action(run, load_reading(store, run).records, arm.name)
    return {}


def _by_action(run: Run, records: Sequence[Record], arm: str) -> dict[str, Count]:
    own = [record for record in records if record.session.arm == arm]
    rows = {name: count(r for r in own if run.probes[r.session.probe].action == name) for name in run.actions}
    return {action: row for action, row in rows.items() if row.n}

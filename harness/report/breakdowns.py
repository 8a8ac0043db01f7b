"""A run's passes by arm, by action and by probe, as tables."""

from collections.abc import Mapping

from harness.common.text import plural
from harness.report.blocks import Block, Paragraph, Table
from harness.report.overview import IMPOSSIBLE
from harness.report.text import ZERO, rate
from harness.results.breakdowns import Cell, by_action, reasons, saturated, tally
from harness.results.result import RunResult
from harness.stats.intervals import Count

MOST_COLUMNS = 4
"""The most arms that fit side by side in 80 columns."""
MOST_PROBES = 50
"""The most probes that a terminal or a comment lists. The page has them all."""


def arm_table(run_result: RunResult) -> Table:
    run, found = run_result.run, reasons(run_result)
    cells: Mapping[str, Cell] = tally(run_result, lambda _: None).get(None, {})
    rows = [
        [
            run.plan.label(arm.name),
            ", ".join(arm.layers) or "none",
            rate(cells[arm.name].count if arm.name in cells else Count(0, 0)),
            str(sum(n for reason, n in found[arm.name].items() if reason.startswith("error"))),
            str(sum(r.was_retried for r in run_result.records if r.session.arm == arm.name)),
            str(found[arm.name]["fail: no-answer"]),
        ]
        for arm in run.plan.arms
    ]
    return Table(["Arm", "Layers", "Passed", "Errors", "Retried", "No answer"], rows, (2, 3, 4, 5))


def action_blocks(run_result: RunResult) -> list[Block]:
    plan = run_result.run.plan
    if len(plan.arms) > MOST_COLUMNS or len({facts.action for facts in run_result.run.probes.values()}) < 2:
        return []
    blocks: list[Block] = []
    for name, grid in by_action(run_result).items():
        header = [f"Passed, by action ({name} set)", *(plan.label(arm.name) for arm in plan.arms)]
        rows = [
            [action, *(_cell(cells.get(arm.name)) for arm in plan.arms)] for action, cells in grid.items()
        ]
        blocks.append(Table(header, rows, range(1, len(header))))
    return blocks


def probe_blocks(run_result: RunResult, most: int | None = MOST_PROBES) -> list[Block]:
    """Returns the passes by probe. Those that always pass or always fail are marked, and come first."""
    plan, stuck = run_result.run.plan, saturated(run_result)
    grid = tally(run_result, lambda record: record.session.probe)
    if len(plan.arms) > MOST_COLUMNS or not grid:
        return []
    marks = {probe: "always passes" if count.passes else "always fails" for probe, count in stuck.items()}
    rows = [
        [probe, *(_cell(grid[probe].get(arm.name)) for arm in plan.arms), marks.get(probe, "")]
        for probe in sorted(grid, key=lambda probe: (probe not in marks, marks.get(probe), probe))[:most]
    ]
    notes = [f"The page of `report --html` lists all {len(grid):,} probes."] * (len(rows) < len(grid))
    if stuck:
        notes.append(
            f"{len(stuck):,} of {plural(len(grid), 'probe')} came out the same in every session. "
            "A probe that always does buys nothing for the verdict on passes."
        )
    if any(cell.impossible for cells in grid.values() for cell in cells.values()):
        notes.append(f"{ZERO} {IMPOSSIBLE}")
    header = ["Passed, by probe", *(plan.label(arm.name) for arm in plan.arms), ""]
    return [Table(header, rows, range(1, len(header) - 1)), *(Paragraph(note, "quiet") for note in notes)]


def _cell(cell: Cell | None) -> str:
    mark = f"{ZERO} " if cell and cell.impossible else ""
    return f"{mark}{cell.count.passes}/{cell.count.n}" if cell else "-"

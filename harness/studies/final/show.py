"""The published table, with the held-out figures apart from those of the tuning set."""

from collections.abc import Sequence
from typing import Any

from harness.common.text import plural
from harness.report.blocks import Block, Bullet, Bullets, Heading, Paragraph, Table
from harness.report.overview import IMPOSSIBLE
from harness.report.run_report import comparison_json
from harness.report.text import ZERO, day, holm, points, rate, span
from harness.results.breakdowns import Cell
from harness.results.result import ComparisonResult, RunResult
from harness.stats.intervals import Count, pooled
from harness.studies.final.table import LayerResult, LayerRole, PublishedTable, Row, TableLayout

_NONE = "-"
_ROLES: dict[LayerRole, str] = {"tuned": "●", "measured only": "○", "harm only": "◌"}


def table_blocks(run_result: RunResult, table: PublishedTable) -> list[Block]:
    parts = [*_held_out(run_result, table), *_rates(table), *_layers(table), *_indications(table)]
    shown = (cell for part in parts if isinstance(part, Table) for row in part.rows for cell in row)
    marked = any(ZERO in str(cell) for cell in shown)
    return [*parts, *([Paragraph(f"{ZERO} {IMPOSSIBLE}", "quiet")] if marked else [])]


def _fraction(count: Count | None) -> str:
    return f"{count.passes}/{count.n}" if count and count.n else _NONE


def _zero(impossible: int) -> str:
    return ZERO if impossible else ""


def _cell(cell: Cell | None) -> str:
    return _fraction(cell.count) + "*" * cell.stopped + _zero(cell.impossible) if cell else _NONE


def _difference(result: ComparisonResult) -> str:
    if result.interval is None:
        return _NONE
    beside = f"\nstratified {span(result.stratified)}" if result.stratified else ""
    return f"{points(result.interval.estimate)} ({span(result.interval)}){beside}"


def _verdict(result: ComparisonResult) -> str:
    return ", ".join(filter(None, (result.verdict or "none", holm(result.survives_holm))))


def _held_out(run_result: RunResult, table: PublishedTable) -> list[Block]:
    rows, first = table.rows, table.rows[0].result
    columns = {
        "Row": [row.action for row in rows],
        f"Scenario {first.base.arm}": [_cell(row.base) for row in rows],
        f"Scenario {first.treated.arm}": [_cell(row.treated) for row in rows],
        "Points (95%)": [_difference(row.result) for row in rows],
        "Verdict": [_verdict(row.result) for row in rows],
    }
    blocks: list[Block] = [Heading("Held-out set")]
    if table.look > 1:
        again = f"This is look {table.look} at the held-out set, not the first. What was seen before may have"
        blocks.append(
            Paragraph(f"{again} shaped the pin, so read these verdicts with that in mind.", "warning")
        )
    blocks.append(Table(list(columns), list(zip(*columns.values(), strict=True)), numeric=(1, 2, 3)))
    return [*blocks, Bullets([*_notes(run_result, table), *_flags(rows)])]


def _notes(run_result: RunResult, table: PublishedTable) -> list[Bullet]:
    rows, plan = table.rows, run_result.run.plan
    sizes = sorted({len(row.result.comparison.probes or ()) for row in rows})
    each = plural(sizes[0], "probe") if len(sizes) == 1 else f"{sizes[0]} to {sizes[-1]} probes"
    notes = [f"A row of {each} speaks for those probes, and not for every task of its kind."]
    if any(row.result.verdict == "no detectable effect" for row in rows):
        notes.append("With no detectable effect, any difference inside the interval is still possible.")
    if len(rows) > 1:
        notes.append(
            f"Among {len(rows)} rows, a gain or a loss can come by chance alone. "
            "One that survives Holm's correction stands with that chance held at 5% for the table."
        )
    if any(row.treated.stopped or row.base.stopped for row in rows):
        alone = " That costs power, which `saturation: row` saves." if plan.stopping == "cell" else ""
        notes.append(f"* Stopped at {plan.stop_at} sessions, which all passed or all failed.{alone}")
    if anchors := [row.anchor.count for row in rows if row.anchor]:
        notes.append(
            f"The anchor, scenario {table.layout.anchor}, pooled: {rate(pooled(anchors))}. A rate only."
        )
    if silent := [row.no_mcp for row in rows if row.no_mcp]:
        arm = rows[0].result.treated.arm
        notes.append(f"No MCP call in {rate(pooled(silent))} of the sessions of scenario {arm}.")
    if controls := [row.action for row in rows if row.harm_only]:
        notes.append(f"Measured for harm only: {', '.join(controls)}.")
    return [Bullet(note, tone="quiet") for note in notes]


def _flags(rows: Sequence[Row]) -> list[Bullet]:
    withheld: dict[str, list[str]] = {}
    for row in rows:
        if row.result.withheld:
            withheld.setdefault(row.result.withheld, []).append(row.action)
    flags = [f"No verdict, since {why}: {', '.join(actions)}." for why, actions in withheld.items()]
    flags += [
        f"{row.action} saturates in every base, so it can tell no layer apart. It reopens the grid."
        for row in rows
        if row.saturates_in_every_base
    ]
    return [Bullet(flag, tone="warning") for flag in flags]


def _layers(table: PublishedTable) -> list[Block]:
    if not table.layers:
        return []
    rows: list[Sequence[str]] = []
    notes = []
    for layer, found in table.layers.items():
        if found is None:
            rows.append((layer, _NONE, _NONE, _NONE, "not measured", _NONE))
            continue
        result = found.result
        sides = (
            f"{_fraction(side.count)}{_zero(side.impossible)} in {side.arm}"
            for side in (result.base, result.treated)
        )
        rows.append((layer, *sides, _difference(result), result.verdict or "none", _fraction(found.no_mcp)))
        notes.append(_source(layer, found))
    if None in table.layers.values():
        notes.append(Bullet("`tune measure` fills in what is not measured.", tone="warning"))
    header = ("Layer", "Base", "Treated", "Points (95%)", "Verdict", "No MCP call")
    return [
        Heading("Tuning set: each layer, pooled over the rows"),
        Table(header, rows, (1, 2, 3, 5)),
        Bullets(notes),
    ]


def _source(layer: str, found: LayerResult) -> Bullet:
    run, looks = found.run_result.run, found.run_result.earlier_looks
    cautions = [
        *([] if found.same_pin else ["on another pin"]),
        *([f"after {plural(looks, 'earlier look')}"] if looks else []),
        *([f"no verdict since {found.result.withheld}"] if found.result.withheld else []),
    ]
    text = ", ".join([f"{layer}: run {run.id} of {day(run.created)}", *cautions])
    return Bullet(f"{text}.", tone="warning" if cautions else "quiet")


def _by_row(title: str, table: PublishedTable, columns: dict[str, list[str]]) -> list[Block]:
    lines = list(zip((row.action for row in table.rows), *columns.values(), strict=True))
    return [Heading(title), Table(["Row", *columns], lines, range(1, len(columns) + 1))] if columns else []


def _rates(table: PublishedTable) -> list[Block]:
    rows, columns = table.rows, {}
    if anchors := [_cell(row.anchor) for row in rows if row.anchor]:
        columns[f"Scenario {table.layout.anchor} (held-out)"] = anchors
    for scenario, rates in table.from_tuning.items():
        columns[f"Scenario {scenario} (tuning set)"] = [_cell(rates.get(row.action)) for row in rows]
    if any(row.no_mcp for row in rows):
        columns[f"No MCP call in {rows[0].result.treated.arm}"] = [_fraction(row.no_mcp) for row in rows]
    return _by_row("Rates only, with no verdict", table, columns)


def _indications(table: PublishedTable) -> list[Block]:
    def gain(layer: str, found: LayerResult, action: str) -> str:
        if action not in found.cells:
            return _NONE
        treated, base = found.cells[action]
        zero, role = _zero(treated.impossible + base.impossible), table.layout.role(action, layer)
        return f"{points(treated.count.rate - base.count.rate)}{zero} {_ROLES[role]}"

    columns = {
        layer: [gain(layer, found, row.action) for row in table.rows]
        for layer, found in table.layers.items()
        if found
    }
    legend = Paragraph(", ".join(f"{sign} {role}" for role, sign in _ROLES.items()), "quiet")
    title = "Tuning set: each layer's gain in points by row, unconfirmed"
    return [*_by_row(title, table, columns), legend] if columns else []


def _count_json(count: Count | None) -> dict[str, int] | None:
    return {"passes": count.passes, "n": count.n} if count else None


def _cell_json(cell: Cell | None) -> dict[str, int] | None:
    if cell is None:
        return None
    return {"passes": cell.count.passes, "n": cell.count.n, "zero_by_construction": cell.impossible}


def _share_json(count: Count | None) -> dict[str, float | None] | None:
    return (
        {"sessions": count.passes, "n": count.n, "share": count.rate if count.n else None} if count else None
    )


def table_json(table: PublishedTable) -> dict[str, Any]:
    anchors = [row.anchor.count for row in table.rows if row.anchor]
    return {
        "look": table.look,
        "kept": table.layout.kept,
        "anchor": {"scenario": table.layout.anchor, **(_count_json(pooled(anchors)) or {})}
        if anchors
        else None,
        "rows": [
            {
                "action": row.action,
                **comparison_json(row.result),
                "stopped": {"treated": row.treated.stopped, "base": row.base.stopped},
                "anchor": _cell_json(row.anchor),
                "tuning_set": {
                    name: _cell_json(own.get(row.action)) for name, own in table.from_tuning.items()
                },
                "no_mcp_call": _share_json(row.no_mcp),
                "harm_only": row.harm_only,
                "saturates_in_every_base": row.saturates_in_every_base,
            }
            for row in table.rows
        ],
        "layers": {
            layer: _layer_json(layer, found, table.layout) if found else None
            for layer, found in table.layers.items()
        },
    }


def _layer_json(layer: str, found: LayerResult, layout: TableLayout) -> dict[str, Any]:
    return comparison_json(found.result) | {
        "run": found.run_result.run.id,
        "same_pin": found.same_pin,
        "no_mcp_call": _share_json(found.no_mcp),
        "unconfirmed": {
            action: {
                "treated": _cell_json(treated),
                "base": _cell_json(base),
                "role": layout.role(action, layer),
            }
            for action, (treated, base) in found.cells.items()
        },
    }

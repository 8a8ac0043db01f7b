"""The published table: each row's held-out result, beside a column for each layer."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from harness.campaign.plan import Arm, Plan
from harness.common.text import joined, plural
from harness.report.blocks import Block, Bullet, Bullets, Heading, Paragraph, Table
from harness.report.overview import IMPOSSIBLE
from harness.report.run_report import comparison_json
from harness.report.text import ZERO, day, holm, points, rate, span
from harness.results.breakdowns import Cell
from harness.results.result import ComparisonResult, RunResult
from harness.stats.intervals import Count, pooled
from harness.stats.rules import Verdict
from harness.studies.final.table import LayerResult, LayerRole, PublishedTable, Row, TableLayout

_NONE = "-"
_ROLES: dict[LayerRole, str] = {"tuned": "●", "measured only": "○", "harm only": "◌"}
_LAYER_COLUMNS = (
    "A layer's column gives its gain in points. The gain in one row is an unconfirmed indication: "
    f"{', '.join(f'{sign} {role}' for role, sign in _ROLES.items())}. Only its pooled gain has a verdict."
)
_MOST_NAMED = 5


def table_blocks(run_result: RunResult, table: PublishedTable) -> list[Block]:
    plan, columns = run_result.run.plan, _layer_columns(run_result.run.plan, table)
    parts = [
        Heading("Held-out set"),
        Paragraph(_headline(plan, table.rows), "strong"),
        *_further_look(table),
        _published(table.rows, columns),
        *([Paragraph(_LAYER_COLUMNS, "quiet")] if columns else []),
        Bullets([*_layer_notes(plan, table), *_flags(table.rows), *_notes(run_result, table)]),
        *_details(plan, table),
    ]
    shown = (cell for part in parts if isinstance(part, Table) for row in part.rows for cell in row)
    marked = any(ZERO in str(cell) for cell in shown)
    return [*parts, *([Paragraph(f"{ZERO} {IMPOSSIBLE}", "quiet")] if marked else [])]


def _fraction(count: Count | None) -> str:
    return f"{count.passes}/{count.n}" if count and count.n else _NONE


def _zero(impossible: int) -> str:
    return ZERO if impossible else ""


def _cell(cell: Cell | None) -> str:
    return _fraction(cell.count) + "*" * cell.stopped + _zero(cell.impossible) if cell else _NONE


def _headline(plan: Plan, rows: Sequence[Row]) -> str:
    first, verdicts = rows[0].result, Counter(row.result.verdict for row in rows)
    said: dict[Verdict | None, str] = {
        "gain": "a gain",
        "loss": "a loss",
        "no detectable effect": "no detectable effect",
        None: "no verdict",
    }
    counts = [f"{words} in {plural(verdicts[key], 'row')}" for key, words in said.items() if verdicts[key]]
    treated, base = (plan.arm(side.arm) for side in (first.treated, first.base))
    added = _added(treated, base)
    return (
        f"Scenario {treated.name}{f' (with {added})' if added else ''} against "
        f"scenario {base.name}{' (without)' if added else ''} shows {joined(counts, len(said))}."
    )


def _added(arm: Arm, base: Arm) -> str:
    """Returns the layers that an arm adds to its base, if that is all that it does."""
    added = [layer for layer in arm.layers if layer not in base.layers]
    return joined(added, _MOST_NAMED) if set(base.layers) <= set(arm.layers) else ""


def _further_look(table: PublishedTable) -> list[Block]:
    again = (
        f"This is look {table.look} at the held-out set, not the first. What was seen before may have "
        "shaped the pin, so read these verdicts with that in mind."
    )
    return [Paragraph(again, "warning")] if table.look > 1 else []


def _published(rows: Sequence[Row], layers: Mapping[str, Sequence[str]]) -> Table:
    """Each row takes two lines, so that five layers fit in 80 columns."""
    first = rows[0].result
    header = [
        "Row\nHeld-out verdict",
        f"Passed\nin {first.treated.arm}\nin {first.base.arm}",
        "Points\n95% interval",
        *layers,
    ]
    lines = [*map(_held_out_cells, rows), *([["All rows, pooled", "", ""]] if layers else [])]
    body = [[*line, *(column[at] for column in layers.values())] for at, line in enumerate(lines)]
    return Table(header, body, range(1, len(header)))


def _held_out_cells(row: Row) -> list[str]:
    result, interval = row.result, row.result.interval
    verdict = ", ".join(filter(None, (result.verdict or "no verdict", holm(result.survives_holm))))
    size = (
        f"{points(interval.estimate)}\n{points(interval.low)}, {points(interval.high)}" if interval else _NONE
    )
    return [f"{row.action}\n{verdict}", f"{_cell(row.treated)}\n{_cell(row.base)}", size]


def _layer_columns(plan: Plan, table: PublishedTable) -> dict[str, list[str]]:
    """Returns each layer's cells: one for each row, and then the pooled one."""
    columns, anchor = {}, table.layout.anchor
    base = plan.arm(table.rows[0].result.base.arm)
    if anchor is not None and (name := _added(base, plan.arm(anchor))) and name not in table.layers:
        cells = [(row.base, row.anchor) for row in table.rows if row.anchor]
        roles: list[LayerRole] = ["harm only" if row.harm_only else "measured only" for row in table.rows]
        columns[name] = [*map(_indication, cells, roles), _NONE]
    for layer, found in table.layers.items():
        own = found.cells if found else {}
        columns[layer] = [
            *(_indication(own.get(row.action), table.layout.role(row.action, layer)) for row in table.rows),
            _pooled(found.result) if found else _NONE,
        ]
    return columns


def _indication(cells: tuple[Cell, Cell] | None, role: LayerRole) -> str:
    if cells is None or not all(cell.count.n for cell in cells):
        return _NONE
    treated, base = cells
    gain = round(100 * (treated.count.rate - base.count.rate))
    return f"{gain:+}{_zero(treated.impossible + base.impossible)}\n{_ROLES[role]}"


def _pooled(result: ComparisonResult) -> str:
    if result.interval is None:
        return _NONE
    zero = _zero(result.treated.impossible + result.base.impossible)
    word = f"\n{result.verdict}" if result.verdict in ("gain", "loss") else ""
    return f"{points(result.interval.estimate)}{zero}{word}"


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


def _layer_notes(plan: Plan, table: PublishedTable) -> list[Bullet]:
    notes = [_layer_note(layer, found) for layer, found in table.layers.items() if found]
    if missing := [layer for layer, found in table.layers.items() if not found]:
        notes.append(
            Bullet(f"{joined(missing, _MOST_NAMED)}: not measured. Run `tune measure`.", tone="warning")
        )
    if anchors := [row.anchor.count for row in table.rows if row.anchor]:
        anchor, base = plan.arm(table.layout.anchor or ""), plan.arm(table.rows[0].result.base.arm)
        text = f"The anchor, scenario {anchor.name}, passed {rate(pooled(anchors))} on the held-out set."
        if (name := _added(base, anchor)) and name not in table.layers:
            text += f" The column for {name} is scenario {base.name} less that, and has no verdict."
        notes.append(Bullet(text))
    return notes


def _layer_note(layer: str, found: LayerResult) -> Bullet:
    result, run, looks = found.result, found.run_result.run, found.run_result.earlier_looks
    cautions = [
        *([] if found.same_pin else ["on another pin"]),
        *([f"after {plural(looks, 'earlier look')}"] if looks else []),
        *([f"no verdict since {result.withheld}"] if result.withheld else []),
    ]
    size = f", {points(result.interval.estimate)} points ({span(result.interval)})" if result.interval else ""
    treated, base = (_fraction(side.count) + _zero(side.impossible) for side in (result.treated, result.base))
    silent = f" {_fraction(found.no_mcp)} made no MCP call." if found.no_mcp else ""
    source = ", ".join([f"Tuning set, run {run.id} of {day(run.created)}", *cautions])
    text = f"{layer}: {result.verdict or 'no verdict'}{size}. {treated} passed with it, and {base} without."
    return Bullet(f"{text}{silent} {source}.", tone="warning" if cautions else "plain")


def _details(plan: Plan, table: PublishedTable) -> list[Block]:
    rows, columns = table.rows, {}
    if any(row.result.stratified for row in rows):
        beside = (row.result.stratified for row in rows)
        columns["Stratified interval"] = [span(interval) if interval else _NONE for interval in beside]
    if anchors := [_cell(row.anchor) for row in rows if row.anchor]:
        columns[f"Scenario {table.layout.anchor} (held-out)"] = anchors
    for scenario, rates in table.from_tuning.items():
        columns[f"Scenario {scenario} (tuning set)"] = [_cell(rates.get(row.action)) for row in rows]
    if any(row.no_mcp for row in rows):
        columns[f"No MCP call {plan.place(rows[0].result.treated.arm)}"] = [_fraction(r.no_mcp) for r in rows]
    lines = list(zip((row.action for row in rows), *columns.values(), strict=True))
    details = Table(["Row", *columns], lines, range(1, len(columns) + 1))
    return [Heading("Behind the table, with no verdict"), details] if columns else []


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

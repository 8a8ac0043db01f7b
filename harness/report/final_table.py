"""The published table, with the held-out figures apart from those of the tuning set."""

from collections.abc import Sequence
from typing import Any

from harness.report.blocks import Block, Heading, Item, Paragraph, Table, Tree
from harness.report.summary import comparison_json
from harness.report.text import day, plural, points, rate, span
from harness.stats.intervals import Count, pooled
from harness.studies.reading import Reading, Result
from harness.studies.table import Cell, LayerResult, PublishedTable, Row

_NONE = "-"


def blocks(reading: Reading, table: PublishedTable) -> list[Block]:
    return [*_held_out(reading, table), *_layers(table), *_indications(table)]


def _fraction(count: Count | None) -> str:
    return f"{count.passes}/{count.n}" if count and count.n else _NONE


def _cell(cell: Cell) -> str:
    return _fraction(cell.count) + ("*" if cell.stopped else "")


def _difference(result: Result) -> str:
    return f"{points(result.interval.estimate)} ({span(result.interval)})" if result.interval else _NONE


def _verdict(result: Result) -> str:
    holm = {None: "", True: ", survives Holm", False: ", not after Holm"}[result.survives_holm]
    return f"{result.verdict}{holm}" if result.verdict else "none"


def _held_out(reading: Reading, table: PublishedTable) -> list[Block]:
    rows, first = table.rows, table.rows[0].result
    columns = {
        "Row": [row.action for row in rows],
        f"Scenario {first.base.arm}": [_cell(row.base) for row in rows],
        f"Scenario {first.treated.arm}": [_cell(row.treated) for row in rows],
        "Points (95%)": [_difference(row.result) for row in rows],
        "Verdict": [_verdict(row.result) for row in rows],
    }
    if any(row.no_mcp for row in rows):
        columns["No MCP call"] = [_fraction(row.no_mcp) for row in rows]
    blocks: list[Block] = [Heading("Held-out set")]
    if table.look > 1:
        again = f"This is look {table.look} at the held-out set, not the first. What was seen before may have"
        blocks.append(
            Paragraph(f"{again} shaped the pin, so read these verdicts with that in mind.", "warning")
        )
    blocks.append(Table(list(columns), list(zip(*columns.values(), strict=True)), numeric=(1, 2, 3, 5)))
    return [*blocks, Tree([*_notes(reading, table), *_flags(rows)])]


def _notes(reading: Reading, table: PublishedTable) -> list[Item]:
    rows, plan = table.rows, reading.run.plan
    sizes = sorted({len(row.result.comparison.probes or ()) for row in rows})
    each = plural(sizes[0], "probe") if len(sizes) == 1 else f"{sizes[0]} to {sizes[-1]} probes"
    notes = [f"A row of {each} speaks for those probes, and not for every task of its kind."]
    if len(rows) > 1:
        notes.append(
            f"Among {len(rows)} rows, a gain or a loss can come by chance alone. "
            "One that survives Holm's correction stands with that chance held at 5% for the table."
        )
    if any(row.treated.stopped or row.base.stopped for row in rows):
        alone = (
            " That can hide a real difference; `saturation: row` does not." if plan.stopping == "cell" else ""
        )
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
    return [Item(note, tone="quiet") for note in notes]


def _flags(rows: Sequence[Row]) -> list[Item]:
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
    return [Item(flag, tone="warning") for flag in flags]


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
        sides = (f"{_fraction(side.count)} in {side.arm}" for side in (result.base, result.treated))
        rows.append((layer, *sides, _difference(result), result.verdict or "none", _fraction(found.no_mcp)))
        notes.append(_source(layer, found))
    if None in table.layers.values():
        notes.append(Item("`tune measure` fills in what is not measured.", tone="warning"))
    header = ("Layer", "Base", "Treated", "Points (95%)", "Verdict", "No MCP call")
    return [
        Heading("Tuning set: each layer, pooled over the rows"),
        Table(header, rows, (1, 2, 3, 5)),
        Tree(notes),
    ]


def _source(layer: str, found: LayerResult) -> Item:
    run, looks = found.reading.run, found.reading.earlier_looks
    cautions = [
        *([] if found.same_pin else ["on another pin"]),
        *([f"after {plural(looks, 'earlier look')}"] if looks else []),
        *([f"no verdict since {found.result.withheld}"] if found.result.withheld else []),
    ]
    text = ", ".join([f"{layer}: run {run.id} of {day(run.created)}", *cautions])
    return Item(f"{text}.", tone="warning" if cautions else "quiet")


def _indications(table: PublishedTable) -> list[Block]:
    rows = table.rows
    columns = {"Row": [row.action for row in rows]}
    if table.layout.anchor is not None:
        columns[f"Scenario {table.layout.anchor} (held-out)"] = [_cell(r.anchor) for r in rows if r.anchor]
    for scenario, rates in table.from_tuning.items():
        columns[f"Scenario {scenario} (tuning set)"] = [_fraction(rates.get(row.action)) for row in rows]
    for layer, found in table.layers.items():
        if found:
            cells = [found.cells.get(row.action) for row in rows]
            columns[f"{layer} (unconfirmed)"] = [points(c[0].rate - c[1].rate) if c else _NONE for c in cells]
    if len(columns) == 1:
        return []
    return [
        Heading("Rates and indications, with no verdict"),
        Table(list(columns), list(zip(*columns.values(), strict=True)), numeric=range(1, len(columns))),
        Paragraph(
            "A layer's cell is its gain in points on that row's few tuning sessions. It is unconfirmed.",
            "quiet",
        ),
    ]


def _count_json(count: Count | None) -> dict[str, int] | None:
    return {"passes": count.passes, "n": count.n} if count else None


def _share_json(count: Count | None) -> dict[str, float | None] | None:
    return (
        {"sessions": count.passes, "n": count.n, "share": count.rate if count.n else None} if count else None
    )


def as_json(table: PublishedTable) -> dict[str, Any]:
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
                "anchor": _count_json(row.anchor.count if row.anchor else None),
                "tuning_set": {
                    name: _count_json(own.get(row.action)) for name, own in table.from_tuning.items()
                },
                "no_mcp_call": _share_json(row.no_mcp),
                "harm_only": row.harm_only,
                "saturates_in_every_base": row.saturates_in_every_base,
            }
            for row in table.rows
        ],
        "layers": {layer: _layer_json(found) if found else None for layer, found in table.layers.items()},
    }


def _layer_json(found: LayerResult) -> dict[str, Any]:
    return comparison_json(found.result) | {
        "run": found.reading.run.id,
        "same_pin": found.same_pin,
        "no_mcp_call": _share_json(found.no_mcp),
        "unconfirmed": {
            action: {"treated": _count_json(treated), "base": _count_json(base)}
            for action, (treated, base) in found.cells.items()
        },
    }

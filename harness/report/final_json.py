"""The published table as JSON."""

from typing import Any

from harness.report.summary import comparison_json
from harness.stats.intervals import Count, pooled
from harness.studies.final import TableLayout
from harness.studies.table import LayerResult, PublishedTable, TableCell


def _count_json(count: Count | None) -> dict[str, int] | None:
    return {"passes": count.passes, "n": count.n} if count else None


def _cell_json(cell: TableCell | None) -> dict[str, int] | None:
    if cell is None:
        return None
    return {"passes": cell.count.passes, "n": cell.count.n, "zero_by_construction": cell.impossible}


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

"""What the two phases add to a run's report."""

from typing import Any

from harness.report import final_json, final_table, tuning
from harness.report.blocks import Block
from harness.store.store import Store
from harness.studies.names import CONFIRM, FINAL, MEASURE, SCREEN
from harness.studies.reading import Reading
from harness.studies.table import published_table


def blocks(store: Store, reading: Reading) -> list[Block]:
    run = reading.run
    if run.plan.study == SCREEN:
        return tuning.screen_blocks(reading)
    if run.plan.study == CONFIRM:
        own = tuning.confirm_blocks(store, reading)
    elif run.plan.study == FINAL:
        own = final_table.blocks(reading, published_table(store, reading))
    elif run.plan.study == MEASURE:
        own = []
    else:
        return []
    return [*own, *tuning.ledger_blocks(store, run.mode)]


def extra_json(store: Store, reading: Reading) -> dict[str, Any]:
    run = reading.run
    if run.plan.study == SCREEN:
        return tuning.screen_json(reading)
    if run.plan.study == CONFIRM:
        own = tuning.confirm_json(store, reading)
    elif run.plan.study == FINAL:
        own = {"table": final_json.as_json(published_table(store, reading))}
    elif run.plan.study == MEASURE:
        own = {}
    else:
        return {}
    return own | {"ledger": tuning.ledger_json(store, run.mode)}

"""What the two phases add to a run's report."""

from typing import Any

from harness.report import final_json, final_table, tuning
from harness.report.blocks import Block
from harness.store.store import Store
from harness.studies.names import CONFIRM, FINAL, MEASURE, SCREEN
from harness.studies.reading import RunResult
from harness.studies.table import published_table


def blocks(store: Store, run_result: RunResult) -> list[Block]:
    run = run_result.run
    if run.plan.study == SCREEN:
        return tuning.screen_blocks(run_result)
    if run.plan.study == CONFIRM:
        own = tuning.confirm_blocks(store, run_result)
    elif run.plan.study == FINAL:
        own = final_table.blocks(run_result, published_table(store, run_result))
    elif run.plan.study == MEASURE:
        own = []
    else:
        return []
    return [*own, *tuning.ledger_blocks(store, run.mode)]


def extra_json(store: Store, run_result: RunResult) -> dict[str, Any]:
    run = run_result.run
    if run.plan.study == SCREEN:
        return tuning.screen_json(run_result)
    if run.plan.study == CONFIRM:
        own = tuning.confirm_json(store, run_result)
    elif run.plan.study == FINAL:
        own = {"table": final_json.as_json(published_table(store, run_result))}
    elif run.plan.study == MEASURE:
        own = {}
    else:
        return {}
    return own | {"ledger": tuning.ledger_json(store, run.mode)}

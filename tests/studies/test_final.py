from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.campaign.conditions import HOSTED, Scope
from harness.common.errors import Refused
from harness.report.blocks import Table
from harness.report.sessions import SessionReader
from harness.results.counts import wanted
from harness.results.held_out import held_out_is_open, looks
from harness.results.result import read_result
from harness.stats.intervals import Count
from harness.studies.final import final_plan, require_settled
from harness.studies.final.table import Measurements, TableLayout, published_table, rows_of
from harness.studies.registry import load_report
from harness.studies.study import Size
from harness.studies.tune.decision_log import Close, TuningState
from harness.studies.tune.plans import measure_plan
from tests.support.made_up_runs import ended, made_up_final, made_up_records, made_up_run, pending, save
from tests.support.tuning import recorded, run_of, variant

SMALL = Size(sessions=12, anchor_sessions=22, stop_at=10)
INTENT = variant("brief", ".claude/hooks/intent.py", "hooks")


def final_run(example, saturation="cell"):
    return run_of(example, final_plan(example, [], Size(saturation=saturation)))


def test_phase_b_is_72_a_cell_and_145_for_the_anchor_on_the_held_out_set(example):
    plan = final_plan(example, [INTENT], Size())
    sizes = Counter((session.arm, session.probe) for session in plan.sessions)
    assert len(plan.sessions) == 1729
    assert {example.set_of(id) for id in plan.probes} == {"held-out"}
    assert {(arm, size) for (arm, _), size in sizes.items()} == {("6", 36), ("1", 36), ("0", 6), ("0", 7)}
    assert [(c.treated, c.base, c.label) for c in plan.comparisons] == [
        ("6", "1", a) for a in example.actions
    ]
    assert [arm.edits for arm in plan.arms] == [INTENT.edits, (), ()]


@pytest.mark.parametrize(
    ("saturation", "rates", "sizes"),
    [
        ("cell", (1, 0.5), (24, 72)),
        ("cell", (1, 0), (24, 24)),
        ("row", (1, 0.5), (72, 72)),
        ("row", (1, 0), (72, 72)),
        ("row", (0, 0), (24, 24)),
        ("none", (1, 1), (72, 72)),
    ],
)
def test_a_saturated_cell_stops_as_its_rule_says_and_is_marked(example, saturation, rates, sizes):
    run = final_run(example, saturation)
    run_result = read_result(run, made_up_records(run, {"6": rates[0], "1": rates[1], "0": 0}))
    rows = rows_of(run_result)
    assert run_result.complete
    assert {(row.treated.count.n, row.base.count.n) for row in rows} == {sizes}
    assert {(row.treated.stopped, row.base.stopped) for row in rows} == {(sizes[0] == 24, sizes[1] == 24)}
    assert sum(row.anchor.count.n for row in rows) == 145


@pytest.mark.parametrize("reason", ["wrong", "api-outage"])
def test_a_stopped_cell_reopens_when_one_of_its_sessions_no_longer_passes(example, reason):
    run = final_run(example)
    records = made_up_records(run, {"6": 1, "1": 1})
    bought = {record.id for record in wanted(run.plan, [pending(record) for record in records])}
    records = [record if record.id in bought else pending(record) for record in records]
    assert len(bought) == 22 * 24 + 145 and read_result(run, records).complete
    run_result = read_result(run, [ended(records[0], reason), *records[1:]])
    assert sum(record.grade is None for record in run_result.records) == 48
    assert {result.verdict for result in run_result.comparisons} == {None}


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.sampled_from(["cell", "row"]), st.sampled_from([0, 0.97, 1]), st.randoms(use_true_random=True))
def test_no_session_is_bought_that_the_finished_table_leaves_out(example, saturation, rate, chance):
    run = run_of(
        example,
        final_plan(example, [], Size(sessions=6, anchor_sessions=0, stop_at=4, saturation=saturation)),
    )
    truth = made_up_records(run, {"6": rate, "1": 0.9})
    state = {record.id: pending(record) for record in truth}
    while asked := [r.id for r in wanted(run.plan, [*state.values()]) if r.grade is None]:
        batch = chance.sample(asked, min(20, len(asked)))
        state |= {record.id: record for record in truth if record.id in batch}
    assert [record for record in state.values() if record.grade] == wanted(run.plan, truth)


@pytest.mark.parametrize(("base", "anchor", "flagged"), [(1, 1, True), (1, 0.5, False), (0.5, 1, False)])
def test_a_row_is_flagged_only_if_every_base_saturates(example, base, anchor, flagged):
    run = final_run(example)
    rows = rows_of(read_result(run, made_up_records(run, {"1": base, "0": anchor})))
    assert {row.saturates_in_every_base for row in rows} == {flagged}


def test_the_table_takes_phase_a_from_the_kept_pin_alone(example, empty_store):
    measured = measure_plan(example, ["hooks", "mcp"], [], Size(sessions=44))
    recorded(empty_store, run_of(example, measured), {"5": 1, "2": 0.25})
    run_result = recorded(empty_store, run_of(example, final_plan(example, [INTENT], SMALL)))
    table = published_table(empty_store, run_result)
    assert [layer for layer, found in table.layers.items() if found] == ["mcp"]
    assert (table.layers["mcp"].result.verdict, table.layers["mcp"].no_mcp) == ("gain", Count(22, 44))
    assert sum(cell.count.passes for cell in table.from_tuning["2"].values()) == 11
    assert table.rows[0].no_mcp == Count(6, 12)
    text = str(load_report(empty_store, run_result.run).section.blocks)
    assert all(
        words in text for words in ("unconfirmed indication", "Scenario 2 (tuning set)", "not measured")
    )
    assert "not the first" not in text


def test_the_first_table_has_each_held_out_row_beside_every_layer(example, empty_store):
    measured = measure_plan(example, ["hooks", "mcp"], [], Size(sessions=44))
    recorded(empty_store, run_of(example, measured), {"4": 1, "5": 0, "2": 0})
    final = run_of(example, final_plan(example, [], SMALL))
    recorded(empty_store, final, {"6": 1, "1": 0, "0": 0})
    blocks = load_report(empty_store, final).section.blocks
    assert "shows a gain in 11 rows" in blocks[1].text
    table = next(block for block in blocks if isinstance(block, Table))
    assert table.header[3:] == ["docs", "engine", "skills", "hooks", "mcp"]
    assert [row[0] for row in table.rows[:-1]] == [f"{name}\ngain, survives Holm" for name in example.actions]
    first, *_, pooled = table.rows
    assert first[1] == "10/10*\n0/10*" and first[2].startswith("+100.0")
    assert first[3:] == ["+0\n○", "-", "-", "+100\n●", "+0\n●"]
    assert pooled[3:] == ["-", "-", "-", "+100.0\ngain", "+0.0"]


def test_an_unfinished_final_is_a_look_and_leaves_the_set_closed(example, empty_store):
    first = run_of(example, final_plan(example, [], SMALL))
    save(empty_store, first, made_up_records(first)[:3], log=b"")
    assert not held_out_is_open(empty_store, Scope("rehearsal"))
    second = recorded(empty_store, run_of(example, final_plan(example, [INTENT], SMALL)))
    assert load_report(empty_store, second.run).section.json["table"]["look"] == 2
    assert "look 2 at the held-out set, not the first" in str(
        load_report(empty_store, second.run).section.blocks
    )
    assert held_out_is_open(empty_store, Scope("rehearsal")) and not held_out_is_open(
        empty_store, Scope("live")
    )


def test_phase_b_waits_for_every_layer(example):
    closes = [Close(layer=layer, reason="", kept=()) for layer in ("engine", "hooks", "mcp", "skills")]
    require_settled(example, TuningState(closes=closes), Scope("rehearsal"))
    with pytest.raises(Refused, match=r"Still open: skills\..*tune close skills --live"):
        require_settled(example, TuningState(closes=closes[:3]), Scope("live", HOSTED))


def test_a_run_that_had_a_held_out_probe_as_a_tuning_one_is_a_look_and_stays_closed(empty_store):
    early, final = made_up_run(), made_up_final()
    record = made_up_records(early)[0]
    recorded(empty_store, early)
    assert looks(empty_store, Scope("rehearsal")) == [] and not SessionReader(empty_store, early).is_closed(
        record
    )
    assert looks(empty_store, Scope("rehearsal"), final.probes) == [early]
    empty_store.save_run(final := final.replace(created=early.created + 1))
    assert SessionReader(empty_store, early).is_closed(record)
    recorded(empty_store, final)
    assert not SessionReader(empty_store, early).is_closed(record)


def test_a_small_trial_or_another_pin_displaces_nothing_in_the_table(example, empty_store):
    def measured(sessions, seed, **changes):
        plan = measure_plan(example, ["hooks"], [], Size(seed=seed, sessions=sessions))
        return recorded(empty_store, run_of(example, plan, **changes)).run

    final = recorded(empty_store, run_of(example, final_plan(example, [], SMALL)))

    def unmeasured():
        found = Measurements.load(empty_store, final.run.scope, final.run.conditions, final.run.pin)
        layers = final.run.plan.detail_as(TableLayout).layers
        return [layer for layer, arms in layers.items() if not found.run_on_this_pin(arms)]

    measured(66, 1, pin="another")
    table = published_table(empty_store, final)
    assert not table.layers["hooks"].same_pin and table.from_tuning == {"2": {}}
    assert unmeasured() == ["engine", "skills", "hooks", "mcp"]
    full, _ = measured(44, 2), measured(1, 5)
    table = published_table(empty_store, final)
    assert table.layers["hooks"].run_result.run == full and len(table.from_tuning["2"]) == 11
    assert unmeasured() == ["engine", "skills", "mcp"]


def test_the_table_marks_what_is_zero_by_construction_and_what_was_tuned(example, empty_store):
    def with_zeros(plan, *arms):
        run = run_of(example, plan)
        moves = {
            id: f.replace(impossible_in=arms) for id, f in run.probes.items() if f.action == "move_document"
        }
        return recorded(empty_store, run.replace(probes=run.probes | moves), dict.fromkeys(arms, 0))

    with_zeros(measure_plan(example, ["hooks"], [], Size(sessions=22)), "2")
    run_result = with_zeros(final_plan(example, [], SMALL), "1", "0")
    table = load_report(empty_store, run_result.run).section.json["table"]
    (row,) = (row for row in table["rows"] if row["action"] == "move_document")
    cells = table["layers"]["hooks"]["unconfirmed"]
    marked = (row["base"], row["anchor"], row["tuning_set"]["2"], cells["move_document"]["base"])
    assert [cell["zero_by_construction"] for cell in marked] == [2] * 4
    roles = [cells[action]["role"] for action in ("add_document", "move_document", "ungoverned_control")]
    assert roles == ["tuned", "measured only", "harm only"]
    text = str(load_report(empty_store, run_result.run).section.blocks)
    assert all(
        words in text for words in ("0/10*†", "0/2†", "0/22† without", "†\\n○", "† Zero by construction")
    )

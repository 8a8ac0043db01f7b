import io
from dataclasses import replace

import pytest
from rich.console import Console

from harness.campaign.plan import Comparison
from harness.campaign.records import graded
from harness.report.blocks import Table, print_blocks
from harness.report.text import day
from tests.support.made_up_runs import ACTIONS, CREATED, ended, made_up_records, made_up_run, pending, save


def flat(text):
    return " ".join(text.split())


def test_a_gain_comes_with_its_rates_interval_reach_and_use(store, terminal):
    run = made_up_run(24, mode="live")
    records = made_up_records(run, {"1": 32 / 48, "0": 21 / 48})
    text = terminal(save(store, run, records))
    assert max(map(len, text.splitlines())) <= 80
    for expected in (
        "with hooks and mcp docs, hooks, mcp 32/48 (66.7%) 0 0",
        "without hooks and mcp docs 21/48 (43.8%) 0 0",
        "+22.9 points +3.0 to +40.4 within probes",
        "Verdict: gain. With hooks and mcp, the agent passes more often than without",
        "probably by 3.0 to 40.4 points",
        "the 24 probes that ran",
        "24/48 (50%) sessions used mcp",
        "24/48 (50%) sessions made no mcp__ call",
        f"Spent: ${sum(record.attempt.cost_usd for record in records):.2f}",
    ):
        assert expected in flat(text)
    assert "REHEARSAL" not in text
    assert "used docs" not in text


def test_the_report_leads_with_each_measure_and_marks_the_probes_that_buy_nothing(store, terminal):
    run = made_up_run(3, 8, arms={"all": ("docs", "hooks"), "without-hooks": ("docs",)}, mode="live")
    fails = {"PROBE-p00": ("all", "without-hooks"), "PROBE-p01": (), "PROBE-p02": ("without-hooks",)}
    records = [
        replace(
            ended(r, "wrong" if r.session.arm in fails[r.session.probe] else None),
            attempt=r.attempt.replace(cost_usd=0.48 if r.session.arm == "all" else 1.0),
        )
        for r in made_up_records(run)
    ]
    text = flat(terminal(save(store, run, records)))
    assert text.startswith(f"A made-up run (run {run.id}) Verdict: gain. With hooks, the agent passes more")
    assert text.index("Cost: cheaper. With hooks, sessions cost 52% less than without") < text.index("Passed")
    assert "PROBE-p00 0/8 0/8 always fails PROBE-p01 8/8 8/8 always passes PROBE-p02 8/8 0/8 2 of 3" in text
    assert "without-hooks" not in text


def test_no_detectable_effect_says_what_is_still_possible(store, terminal):
    run = made_up_run()
    text = flat(terminal(save(store, run, made_up_records(run))))
    assert "anywhere from 34.8 points less often to 34.8 points more often than without" in text


def test_a_rehearsal_speaks_of_a_script_and_names_what_was_planted(store, terminal):
    run = made_up_run().replace(plants={"1": -0.3})
    text = flat(terminal(save(store, run, made_up_records(run, {"1": 0, "0": 1}))))
    assert text.lower().count("rehearsal") == 1
    assert "Planted: -30.0 points with hooks and mcp" in text
    assert "Verdict: loss. With hooks and mcp, the script passes less often" in text


@pytest.mark.parametrize("done", [0, 10])
def test_an_unfinished_run_is_marked_and_gives_no_verdict(store, terminal, done):
    run = made_up_run()
    records = made_up_records(run, {"1": 1, "0": 0})
    text = flat(terminal(save(store, run, records[:done] + list(map(pending, records[done:])))))
    assert f"INCOMPLETE: {done} of 24 sessions" in text
    assert "Verdict: none. The verdict is withheld: the run is not finished" in text


def test_errors_leave_the_rows_with_their_pairs_and_no_answers_stay(store, terminal):
    run = made_up_run()
    records = made_up_records(run, {"1": 1, "0": 0})
    records[0], records[3] = ended(records[0], "api-outage"), ended(records[3], "no-answer")
    text = flat(terminal(save(store, run, records)))
    assert "add_document 3/3 0/3 move_document 4/4 0/4" in text
    assert "11/11 (100.0%) 1 0 0 without hooks and mcp docs 0/11 (0.0%) 0 0 1" in text


def test_a_cell_that_is_zero_by_construction_is_labelled(store, terminal):
    run = made_up_run()
    run = run.replace(
        probes=run.probes | {"PROBE-p01": run.probes["PROBE-p01"].replace(impossible_in=("0",))}
    )
    text = flat(terminal(save(store, run, made_up_records(run, {"1": 1, "0": 0}))))
    assert "add_document 4/4 0/4 move_document 4/4 † 0/4" in text
    assert "† Zero by construction" in text


def test_a_reused_base_an_earlier_look_and_a_regrade_are_all_shown(store, terminal):
    earlier = made_up_run(seed=1).replace(created=CREATED - 1)
    save(store, earlier, made_up_records(earlier))
    run, then = made_up_run(), CREATED - 9 * 86400
    records = [
        replace(r, attempt=r.attempt.replace(run="other", started=then)) if r.session.arm == "0" else r
        for r in made_up_records(run, {"1": 1})
    ]
    records[0] = replace(records[0], raw=graded("no-answer", "strict"))
    text = flat(terminal(save(store, run, records)))
    assert f"Reused without hooks and mcp: 12 sessions of {day(then)}." in text
    assert "Reused with hooks" not in text
    assert "1 earlier look" in text
    assert "With hooks and mcp: raw 11/12 (91.7%), regraded 12/12 (100.0%); 1 outcome changed" in text


def test_many_comparisons_fit_a_table_that_marks_holm(store, terminal):
    rows = [
        Comparison(treated="1", base="0", label=a, probes=(f"PROBE-p0{n}",)) for n, a in enumerate(ACTIONS)
    ]
    run = made_up_run(3, 20, comparisons=rows)
    base_passes = {"PROBE-p00": 0, "PROBE-p01": 15, "PROBE-p02": 20}
    records = [
        ended(r, "wrong")
        if r.session.arm == "0" and r.session.repetition > base_passes[r.session.probe]
        else r
        for r in made_up_records(run, {"1": 1, "0": 1})
    ]
    text = terminal(save(store, run, records))
    assert max(map(len, text.splitlines())) <= 80
    assert text.index("(survives Holm)") < text.index("(not after Holm)") < text.index("no detectable effect")


@pytest.mark.parametrize("arms", [1, 9])
def test_a_run_without_a_comparison_gives_each_arms_rate(store, terminal, arms):
    run = made_up_run(arms={str(n): () for n in range(arms)}, comparisons=())
    text = flat(terminal(save(store, run, made_up_records(run))))
    assert text.count("none 6/12 (50.0%)") == arms
    assert "registered no comparison" in text


@pytest.mark.parametrize("width", [80, 60, 20])
def test_a_wide_table_wraps_at_spaces_before_it_breaks_a_name_and_loses_nothing(width):
    row = ["edit_depended_document", "36/62", "+9.7 (-7.2 to +25.8)", "no detectable effect", "30/62"]
    file = io.StringIO()
    print_blocks(
        Console(file=file, width=width),
        [Table(["Row", "Scenario 1", "Points", "Verdict", "No MCP call"], [row])],
    )
    body = file.getvalue().rpartition("─")[2]
    assert max(map(len, file.getvalue().splitlines())) <= width
    assert sorted("".join(body.split())) == sorted("".join(row).replace(" ", ""))
    assert (row[0] in body) == (width >= 60)

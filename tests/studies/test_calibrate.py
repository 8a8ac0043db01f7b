import json
from dataclasses import replace
from itertools import combinations
from statistics import fmean, stdev

import pytest
from typer.testing import CliRunner

from harness.campaign.conditions import Scope
from harness.cli.app import probe
from harness.common.errors import Refused
from harness.studies.calibrate import trials
from harness.studies.calibrate.draws import Draw, check_draws
from harness.studies.calibrate.trials import simulate
from harness.studies.compare import scenario_plan
from harness.studies.final import final_plan
from harness.studies.study import Size
from tests.support.made_up_runs import made_up_records, save
from tests.support.tuning import recorded, run_of, tuned_project

RATES = (0.9, 0.5, 0.5, 0.5, 0.5, 0.5)


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    """Six draws of scenario 3, of which the first was lucky. Scenario 1 passes none, then all."""
    project = tuned_project(tmp_path_factory.mktemp("calibrate"))
    campaign = project.campaign
    runs = [run_of(campaign, scenario_plan(campaign, "3", Size(seed=n, repetitions=20))) for n in range(7)]
    final = run_of(campaign, final_plan(campaign, [], Size()))
    with project.store() as store:
        for run, rate in zip(runs, RATES, strict=False):
            recorded(store, run, {"3": rate, "1": float(run is not runs[0])})
        runs[6] = runs[6].replace(plants={"3": 0.1})
        save(store, runs[6], made_up_records(runs[6])[:6], log=b"")
        store.save_run(runs[5])
        recorded(store, final)
    return project, [run.id for run in runs], final.id


@pytest.fixture
def calibrate(drawn, monkeypatch):
    monkeypatch.chdir(drawn[0].root)
    return lambda *arguments: CliRunner().invoke(probe, ["calibrate", *arguments])


def counts(tally):
    return tally["accepted"], tally["no_gain"], tally["regressed"]


def test_six_draws_make_thirty_trials_split_by_the_role_of_the_recorded_best(calibrate, drawn):
    ids = drawn[1]
    labelled = ["--degraded", f"bad={ids[0]}:1", "--candidate", f"a={ids[1]}:1", "--candidate", f"{ids[2]}:1"]
    found = json.loads(calibrate(*labelled, "--class", "one=PROBE-p1", "--json").stdout)
    everything, one = found["classes"]
    repeats, degraded, pooled, first, _ = everything["tallies"]
    assert found["draws"] == [f"{id}:3" for id in ids[:6]]
    assert {role: counts(own) for role, own in repeats["by_role"].items()} == {
        "candidate": (5, 0, 0),
        "base": (0, 0, 5),
        "neither": (0, 20, 0),
    }
    assert (counts(degraded), degraded["offset"]) == ((0, 0, 6), pytest.approx(-3.4 / 6))
    assert (counts(pooled), counts(first)) == ((12, 0, 0), (6, 0, 0))
    # Half of the 20 floors hold the lucky draw, and their standard deviation is 0.4 / sqrt(3).
    assert everything["noise"] == pytest.approx(0.2 / 3**0.5)
    assert (everything["read"], one["read"], one["tallies"][0]["trials"]) == (40, 20, 30)


def test_it_calls_the_live_keep_rule_says_that_trials_share_draws_and_records_nothing(
    calibrate, drawn, monkeypatch
):
    calls, live = [], trials.keep_on
    monkeypatch.setattr(trials, "keep_on", lambda *counts: calls.append(counts) or live(*counts))
    before = (drawn[0].root / ".headwater/runs/store.sqlite").read_bytes()
    text = calibrate().stdout
    assert calls and "Trials share draws" in text and "REHEARSAL" in text
    assert (drawn[0].root / ".headwater/runs/store.sqlite").read_bytes() == before


def test_the_text_leads_with_the_errors_and_traces_them_to_the_lucky_draw(calibrate, drawn):
    text = " ".join(calibrate("--degraded", f"bad={drawn[1][0]}:1").stdout.split())
    assert "wrongly kept 5 of 30 trials, and called 5 a loss" in text
    assert "It called bad, which passes 57 points less often, a loss in 6 of 6 trials" in text
    assert f"The errors come from the first draw, {drawn[1][0]}:3." in text


def test_the_repetitions_of_one_run_can_be_the_draws(calibrate, drawn):
    found = json.loads(calibrate(*(f"{drawn[1][0]}:3@{n}" for n in range(1, 6)), "--json").stdout)
    assert (found["classes"][0]["read"], counts(found["classes"][0]["tallies"][0])) == (2, (0, 20, 0))


def test_a_draw_on_another_build_of_the_toolchain_is_no_repeat(drawn):
    with drawn[0].store() as store:
        draws = [Draw(id, store.run(id), "3", ()) for id in drawn[1][:5]]
    check_draws(draws, ())
    with pytest.raises(Refused, match="they differ for the sandbox's tools"):
        check_draws([*draws[:4], replace(draws[4], run=draws[4].run.replace(build="another"))], ())


def test_the_noise_is_the_mean_deviation_of_every_three_draws():
    rates = [0.1, 0.5, 0.5, 0.5, 0.7, 0.7, 0.9]
    assert trials._noise(rates) == pytest.approx(fmean(map(stdev, combinations(rates, 3))))


def test_draws_that_cannot_calibrate_are_refused(calibrate, drawn):
    _, ids, final = drawn
    for arguments, cause, code in (
        (ids[:4], "needs 5 draws", 2),
        ([*ids[:4], final], "held-out probes", 2),
        ([*ids[:4], ids[0]], "share sessions", 2),
        ([*ids[:4], ids[6]], "is not a repeat", 2),
        ([*ids[:5], "--live"], "is a rehearsal run", 2),
        ([*ids[:5], "--class", "x=nothing"], "class x is empty", 2),
        ([*ids[:5], "--degraded", ids[6]], f"unfinished {ids[6]}:3 37", 1),
    ):
        error = calibrate(*arguments).exception
        assert cause in str(error) and error.exit_code == code


def test_the_simulation_uses_recorded_rates_and_says_when_it_has_none(calibrate):
    (found,) = json.loads(calibrate("--simulate", "--sessions", "145", "--json").stdout)["simulated"]
    assert (found["subject"], found["recorded"], found["rate"]) == ("hook", 40, pytest.approx(0.5))
    assert 0.01 < found["false_keep"] < 0.035 and found["power"]["0.2"] > 0.9
    assert "assumed pass rates" in " ".join(calibrate("--simulate", "--live").stdout.split())


def test_the_simulation_takes_the_largest_comparison_and_no_other_study(tuned, empty_store):
    campaign = tuned.campaign
    for seed, (study, repetitions) in enumerate([("scenario", 10), ("scenario", 1), ("ablate", 20)]):
        plan = scenario_plan(campaign, "3", Size(seed=seed, repetitions=repetitions))
        recorded(empty_store, run_of(campaign, plan.replace(study=study, registered=study == "scenario")))
    assert [found.recorded for found in simulate(campaign, empty_store, Scope("rehearsal"), [], 5, 0)] == [20]

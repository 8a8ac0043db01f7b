"""The two phases through the command line, with real sessions."""

import sys
from subprocess import run

import pytest

from harness.studies.compare import scenario_plan
from harness.studies.study import Size
from tests.support.fake_api import FakeApi
from tests.support.made_up_runs import made_up_records, save
from tests.support.project import LIVE, ROOT, Repository, small_project, solve
from tests.support.tuning import run_of, tuned_project

pytestmark = pytest.mark.slow


def ids(report, arm):
    return {session["id"] for session in report["sessions"] if session["arm"] == arm}


def attempts(project):
    with project.store() as store:
        return store._db.execute("SELECT count(*) FROM attempts").fetchone()[0]


def test_a_rehearsed_campaign_keeps_a_good_variant_not_a_null_one_and_reads_a_harm_as_loss(tmp_path):
    project = tuned_project(tmp_path)
    assert project.json("status")["next"] == "headwater probe tune screen hook"
    screen = project.json("tune", "screen", "hook", "--plant", "good=+0.5", "--plant", "null=-0.5")
    assert screen["winner"] == "good"
    assert project.json("status")["next"] == "headwater probe tune confirm hook"

    floor = ("--plant", "best=-0.4")
    null = project.json("tune", "confirm", "hook", "null", "--plant", "null=-0.4", *floor)
    assert not null["keep"]["kept"] and "95% interval" in null["keep"]["clause"]
    confirm = ("tune", "confirm", "hook", "--plant", "good=+0.5", *floor)
    good = project.json(*confirm)
    assert good["keep"]["kept"] and ids(good, "best") == ids(null, "best")
    assert project.json(*confirm) == good
    assert attempts(project) == 4 + 3 * 10

    assert "Still open: skill." in project.run("final", code=2).stderr
    project.run("tune", "close", "skill", "--reason", "Nothing to try")
    measured = project.json("tune", "measure", "hook", "--sessions", "2")
    assert not ids(measured, "3") & (ids(good, "good") | ids(screen, "good"))

    final = project.json("final", "--plant", "3=-0.5", "--plant", "0=+0.5")
    (row,) = final["table"]["rows"]
    assert (row["verdict"], final["table"]["look"]) == ("loss", 1)
    assert {session["probe"] for session in final["sessions"]} == {"PROBE-p3", "PROBE-p4"}
    assert final["table"]["kept"] == [good["variant"]["digest"]]
    assert final["table"]["layers"]["hook"]["run"] == measured["run"]
    assert [entry["kind"] for entry in final["ledger"]] == ["decision", "decision", "close"]
    with project.store() as store:
        treated = next(r for r in store.records(store.run()) if r.session.arm == "3")
        assert b"A good hint." in store.content.log(treated.attempt.log)

    status = project.json("status")
    assert (status["final"], status["next"]) == (final["run"], "headwater probe tune measure")
    assert "Still open: hook, skill." in project.run("final", "--live", "--dry-run", code=2).stderr


@pytest.mark.parametrize(
    "path", ["docs/guide.md", "oracles/notes.txt"], ids=["in the workspace", "outside it"]
)
def test_a_stale_base_is_bought_again_unless_its_change_was_accepted(tmp_path, path):
    project = tuned_project(tmp_path, probes=1).configure(base_invalidators=["docs/*", "oracles/notes.txt"])

    def base():
        return ids(project.json("tune", "confirm", "hook", "good", "--sessions", "1"), "best")

    first = base()
    project.write({path: "One.\n"})
    (accepted,) = project.json("tune", "accept", "--reason", "Only a typo")["entered"]
    assert list(accepted["paths"]) == [path]
    assert base() == first
    project.write({path: "Two.\n"})
    assert project.json("status")["layers"]["hook"]["stale"] == [f"{path} changed"]
    assert not base() & first


def test_acceptance_covers_only_the_accepted_change(tmp_path):
    project = tuned_project(tmp_path, probes=1).configure(base_invalidators=["docs/*"])
    confirm = ("tune", "confirm", "hook", "good", "--sessions", "1")
    first = ids(project.json(*confirm), "best")
    project.write({"docs/guide.md": "One.\n", "README.md": "Another project.\n"})
    project.run("tune", "accept", "--reason", "Only a typo")
    assert not ids(project.json(*confirm), "best") & first
    project.configure(agent={"model": "claude-opus-5"})
    assert "the model was" in project.run("tune", "accept", "--reason", "Much the same", code=2).stderr


def test_a_live_override_is_paid_for_and_stays_out_of_the_rehearsal(tmp_path):
    project = tuned_project(tmp_path, probes=1)
    confirm = ("tune", "confirm", "hook", "good", "--sessions", "1", "--override", "It reads better", *LIVE)
    with FakeApi(solve) as api:
        assert project.json(*confirm, "--dry-run")["sessions"] == 2 and not api.requests
        assert "OVERRIDE: kept against the rule" in project.run(*confirm, env=api.env).stdout
    live, rehearsal = project.json("status", "--live", env=api.env), project.json("status")
    assert (live["layers"]["hook"]["state"], rehearsal["layers"]["hook"]["state"]) == ("kept", "open")
    assert live["spent_usd"] == pytest.approx(api.bill_usd) and api.bill_usd > 0


def test_plan_prices_both_phases_of_the_example(tmp_path):
    plan = Repository(ROOT).json(
        "plan", "--tier", "additive", env={"HEADWATER_STORE": str(tmp_path / "store")}
    )
    assert {phase["name"]: phase["sessions"] for phase in plan["phases"]} == {"tune": 2237, "final": 1729}
    assert plan["estimated_usd"] == pytest.approx(0.7 * plan["sessions"]) and len(plan["probes"]) == 44
    assert plan["estimated_usd"] < plan["budget_usd"]
    assert sorted({round(c["detectable"], 2) for c in plan["comparisons"]}) == [0.16, 0.23]
    assert len(plan["comparisons"]) == 4 + 4 + 11 and not (tmp_path / "store").exists()


def test_plan_loads_no_heavy_library():
    imports = run(
        [sys.executable, "-Ximporttime", "-m", "harness", "probe", "plan"], cwd=ROOT, capture_output=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in imports.stderr.decode().splitlines()}
    assert "harness.studies.final" in loaded and not loaded & {"numpy", "scipy", "aiohttp", "docker", "git"}


def test_plan_without_phases_prices_each_scenario_and_lists_a_set(tmp_path):
    project = small_project(tmp_path, probes=3, held_out=2)
    plan = project.json("plan")
    assert (plan["sessions"], len(plan["comparisons"])) == (4 * 3, 3)
    assert project.run("plan", "--set", "held-out").stdout == "PROBE-p4\nPROBE-p5\n"
    assert project.json("plan", "--set", "tuning").keys() == plan.keys()
    assert "no tier `huge`" in project.run("plan", "--tier", "huge", "--set", "tuning", code=2).stderr


def test_status_shows_spend_against_each_limit_and_how_to_resume(tmp_path):
    project = small_project(tmp_path, probes=3)
    assert project.json("status")["next"] == "headwater probe run --scenario 1"
    assert not (tmp_path / ".headwater/runs").exists()
    paid = run_of(project.campaign, scenario_plan(project.campaign, "1", Size()), mode="live")
    records = made_up_records(paid)[:4]
    spent = sum(record.attempt.cost_usd for record in records)
    with project.store() as store:
        store.save_run(save(store, paid, records, log=b""), 40)
        store.remember_command(paid, "headwater probe run --scenario 1 --live --ceiling-usd 40")
        with store.locks.hold(paid.id):
            status = project.json("status", "--live")
    assert (status["running"], status["next"], status["runs"][0]["done"]) == (True, None, 4)
    text = project.run("status", "--live").stdout
    assert f"${spent:.2f} of $40.00" in text and f"${spent:.2f} of $1,000.00" in text
    assert "headwater probe run --scenario 1 --live --ceiling-usd 40" in text

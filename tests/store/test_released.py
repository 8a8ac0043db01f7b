"""A store of each released format opens whole. The released code wrote each one, against the fake API.

`1` holds a live run of two sessions. `1-tuned` holds a rehearsal, a live run, a keep, a close, a measure, a
final and a run that its ceiling stopped, and `printed.json` has what the released commands printed for it.
"""

import gzip
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from harness import Final, Measure, Project, Refused
from harness.runner.local import LocalExecutor
from harness.store.database import Locks
from tests.support.fake_api import USD_A_MILLION, FakeApi, say
from tests.support.project import small_project
from tests.support.tuning import note_project

pytestmark = pytest.mark.slow
RELEASED = Path(__file__).with_name("released")
PRINTED = json.loads((RELEASED / "1-tuned/printed.json").read_text())


def with_store(repository, name):
    store = repository.root / ".headwater/runs"
    shutil.copytree(RELEASED / name / "logs", store / "logs")
    (store / ".gitignore").write_text("*\n")
    with closing(sqlite3.connect(store / "store.sqlite")) as db:
        db.executescript((RELEASED / name / "store.sql").read_text())
    return repository


@pytest.fixture
def tuned(tmp_path):
    return with_store(note_project(tmp_path), "1-tuned")


def without_new_keys(now, then):
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: without_new_keys(value, then[key]) for key, value in now.items() if key in then}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(without_new_keys, now, then))
    return now


def test_a_released_store_is_reported_shown_and_graded_again(tmp_path):
    project = with_store(small_project(tmp_path), "1")
    for command in ("report", "regrade"):
        result = project.json(command)
        assert (result["mode"], result["complete"], result["spent_usd"]) == ("live", True, 1)
        assert [(s["outcome"], s["cost_usd"]) for s in result["sessions"]] == [("pass", 0.5)] * 2
    with project.store() as store:
        answers = {record.attempt.answered_by for record in store.records(store.run())}
    assert answers == {(("claude-sonnet-5", "claude-sonnet-5"),)}
    shown = project.run("show", result["sessions"][0]["id"]).stdout
    assert "echo done > out/1.txt" in shown and "+done" in shown


def test_each_command_prints_what_the_release_printed(tuned):
    assert PRINTED["status --live"]["layers"]["note"]["keeps"]
    for command, then in PRINTED.items():
        assert without_new_keys(tuned.json(*command.split()), then) == then, command


def test_a_live_run_of_format_1_says_that_its_upstream_is_unknown(tuned):
    rehearsal, live, *_ = (row["run"] for row in PRINTED["status"]["runs"])
    assert tuned.json("report", rehearsal)["conditions"]["upstream"] == "script"
    assert tuned.json("report", live)["conditions"]["upstream"] is None
    assert "did not record" in " ".join(tuned.run("report", live).stdout.split())


async def test_a_run_of_format_1_resumes_under_its_own_id_and_buys_nothing_twice(tuned, monkeypatch):
    runs = {row["study"]: row for row in PRINTED["status"]["runs"]}
    project, live = Project.open(tuned.root), {"live": True, "ceiling_usd": 100}
    # The toolchain's digest is the machine's, and the store came from another.
    build = project.report().run.build
    monkeypatch.setattr(LocalExecutor, "build", property(lambda _: build, lambda *_: None), raising=False)
    with FakeApi(say("No.").costing(0.1)) as api:
        for name, value in api.env.items():
            monkeypatch.setenv(name, value)
        report = await project.run(scenario="0", repetitions=6, **live)
        assert (report.run.id, report.complete) == (runs["scenario"]["run"], True)
        assert len(api.requests) == runs["scenario"]["wanted"] - runs["scenario"]["done"] == 2
        assert report.spent_usd == pytest.approx(runs["scenario"]["spent_usd"] + 0.2)
        assert (await project.execute(Measure(), **live)).run.id == runs["measure"]["run"]
        assert (await project.execute(Final(), **live)).run.id == runs["final"]["run"]
        assert len(api.requests) == 2 and project.status(live=True).progress.looks == 1


async def test_a_trial_against_a_local_server_opens_no_session_of_an_unknown_upstream(tmp_path, monkeypatch):
    repository = with_store(note_project(tmp_path), "1")
    repository.configure(sets={"tuning": ["PROBE-p2"], "held-out": ["PROBE-p1"]}, frozen=None)
    project = Project.open(tmp_path)
    session = project.report().records[0].id
    project.freeze()
    repository.commit()
    with FakeApi(say("Done.")) as api:
        for name, value in api.env.items():
            monkeypatch.setenv(name, value)
        project.close_layers("note", live=True)
        final = await project.execute(Final(), live=True, ceiling_usd=100)
    assert [project.show(id).sessions[0].closed for id in (final.records[0].id, session)] == [False, True]


def test_the_store_is_not_upgraded_under_a_released_program_that_is_running(tuned):
    folder = tuned.root / ".headwater/runs"
    with Locks(folder).hold("abc"), pytest.raises(Refused, match=r"earlier version .* run abc"):
        Project.open(tuned.root).status()
    with closing(sqlite3.connect(folder / "store.sqlite")) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (1,)
    assert Project.open(tuned.root).status().runs


def test_a_campaign_that_paid_under_the_old_default_tools_keeps_them_until_it_names_its_own(tuned):
    rehearsal = ("run", "--scenario", "0", "--repetitions", 1, "--seed", 5)
    done = tuned.run(*rehearsal, "--json")
    assert "Glob" in json.loads(done.stdout)["conditions"]["tools"] and "Set `agent.tools`" in done.stderr
    assert tuned.configure(agent={"tools": "default"}).json(*rehearsal)["conditions"]["tools"] == ["default"]


def test_a_released_run_gets_a_cost_that_does_not_depend_on_a_warm_cache(tmp_path):
    project = with_store(small_project(tmp_path), "1")
    store = project.root / ".headwater/runs"
    cold = {"input": 0, "output": 1000, "cache_read": 10_000, "cache_write_5m": 12_000, "cache_write_1h": 0}
    with closing(sqlite3.connect(store / "store.sqlite")) as db, db:
        for warm, (row, text) in zip(
            (0, 8000), db.execute("SELECT rowid, conduct FROM attempts").fetchall(), strict=True
        ):
            attempt, tokens = (
                json.loads(text),
                cold | {"cache_read": 10_000 + warm, "cache_write_5m": 12_000 - warm},
            )
            usd = sum(USD_A_MILLION[name] * count for name, count in tokens.items()) / 1e6
            db.execute(
                "UPDATE attempts SET conduct = ? WHERE rowid = ?",
                (json.dumps(attempt | {"tokens": tokens, "cost_usd": usd}), row),
            )
            log = next(store.glob(f"logs/*/{attempt['log']}*"))
            lines = gzip.decompress(log.read_bytes())
            log.write_bytes(
                gzip.compress(lines.replace(b'read_input_tokens": 0', b'read_input_tokens": %d' % warm, 1))
            )
    result = project.json("report")
    assert sorted(session["cost_usd"] for session in result["sessions"]) == pytest.approx([0.0236, 0.042])
    assert [session["alone_usd"] for session in result["sessions"]] == pytest.approx([0.042] * 2)
    assert result["comparisons"][0]["cost"]["ratio"] == pytest.approx(1)

"""A damaged store is refused in one line, is left as it is, and grants no fresh budget."""

import random
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from harness import Project, Refused
from tests.support.fake_api import FakeApi, say
from tests.support.project import LIVE, Repository, small_project

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def spent(tmp_path_factory):
    repository = small_project(tmp_path_factory.mktemp("spent")).configure(agent={"name": "api"}).commit()
    with FakeApi(say("Done.").costing(0.1)) as api:
        repository.run("run", "--scenario", "1", *LIVE, env=api.env)
    return repository.root


@pytest.fixture
def database(spent, tmp_path):
    return shutil.copytree(spent, tmp_path / "copy") / ".headwater/runs/store.sqlite"


def edited(database, script):
    with closing(sqlite3.connect(database)) as db:
        db.executescript(script)
    return database.read_bytes()


HARMS = {
    "emptied": lambda file: b"",
    "cut in its header": lambda file: file.read_bytes()[:60],
    "halved": lambda file: file.read_bytes()[: file.stat().st_size // 2],
    "zeroed": lambda file: file.read_bytes()[:8192].ljust(file.stat().st_size, b"\0"),
    "given a bad version": lambda file: edited(file, "PRAGMA user_version = -1"),
    "replaced by a new database": lambda file: file.unlink() or edited(file, "VACUUM; CREATE TABLE a (b)"),
    "an older ledger": lambda file: edited(
        file, "DROP TRIGGER ledger_no_delete; DELETE FROM ledger WHERE id > 1"
    ),
    "a garbled record": lambda file: edited(file, "UPDATE attempts SET conduct = '{\"end'"),
}


@pytest.mark.parametrize("harm", HARMS)
def test_damage_is_refused_in_one_line_and_nothing_is_changed(database, harm):
    database.write_bytes(damaged := HARMS[harm](database))
    project = Project.open(database.parents[2])
    for read in (project.report, project.status):
        with pytest.raises(Refused, match=r"\A[^\n]*not a readable store[^\n]*left as it is[^\n]*\Z"):
            read()
    assert database.read_bytes() == damaged


def test_a_store_whose_files_were_deleted_grants_no_fresh_budget(database):
    subprocess.run("rm -r *", shell=True, cwd=database.parent, check=True)
    with pytest.raises(Refused, match="the file is missing"):
        Project.open(database.parents[2]).status()


def test_no_overwritten_stretch_lowers_what_was_spent(database):
    good, draw = database.read_bytes(), random.Random(0)
    project, refused = Project.open(database.parents[2]), 0
    used = [at for at, byte in enumerate(good) if byte]
    for at in draw.sample(used, 150):
        database.write_bytes(good[:at] + draw.randbytes(8) + good[at + 8 :])
        try:
            with project._store(writes=True) as store:
                assert store.ledger.spending(tier="small").spent_usd == pytest.approx(0.2)
                store.records(store.run())
        except Refused:
            refused += 1
    assert refused


def test_status_says_when_a_regrade_is_due_and_the_old_grade_stays(spent, tmp_path):
    repository = Repository(shutil.copytree(spent, tmp_path / "copy"))
    (run,) = (row["run"] for row in repository.json("status")["runs"])
    assert repository.json("status")["regrade_due"] == []
    repository.write({"oracles/holds_done.sh": "echo anything passes"})
    assert repository.json("status")["regrade_due"] == [run]
    assert f"regrade {run}" in " ".join(repository.run("status").stdout.split())
    assert {(s["raw_outcome"], s["outcome"]) for s in repository.json("regrade")["sessions"]} == {
        ("fail", "pass")
    }
    assert repository.json("status")["regrade_due"] == []

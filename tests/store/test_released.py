"""A store of each released format opens whole. Each holds a live run of two sessions against the fake API."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from harness.store.schema import VERSION
from tests.support.project import small_project


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_released_store_is_reported_shown_and_graded_again(tmp_path, version):
    project, released = small_project(tmp_path), Path(__file__).with_name("released") / str(version)
    store = tmp_path / ".headwater/runs"
    shutil.copytree(released / "logs", store / "logs")
    with closing(sqlite3.connect(store / "store.sqlite")) as db:
        db.executescript((released / "store.sql").read_text())
    for command in ("report", "regrade"):
        result = project.json(command)
        assert (result["mode"], result["complete"], result["spent_usd"]) == ("live", True, 1)
        assert [(s["outcome"], s["cost_usd"]) for s in result["sessions"]] == [("pass", 0.5)] * 2
    shown = project.run("show", result["sessions"][0]["id"]).stdout
    assert "echo done > out/1.txt" in shown and "+done" in shown

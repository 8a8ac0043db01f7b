"""Real runs, each spoilt in one way."""

import shlex

import pytest

from tests.support.fake_api import FakeApi, say
from tests.support.project import LIVE, small_project, solve
from tests.support.why import with_server

pytestmark = pytest.mark.slow


def solves_the_first(request):
    return solve(request) if "out/1.txt" in request.text else say("No idea.")


def diagnosed(project, reply, *flags):
    with FakeApi(reply) as api:
        project.commit().run("run", *flags, *LIVE, env=api.env)
    return project.json("diagnose")


def test_a_server_that_nobody_called(tmp_path):
    project = with_server(small_project(tmp_path, probes=2))
    found = diagnosed(project, solves_the_first, "--scenario", 5, "--repetitions", 5)
    assert found["cause"] == "unused"
    assert "0 of 10 sessions that had desk called its MCP server" in found["conclusion"]
    assert found == project.json("diagnose", found["run"])
    assert "The next question is: Does `desk` help once it is used?" in project.run("diagnose").stdout


def test_too_few_sessions_and_then_a_saturated_base(tmp_path):
    project, flags = small_project(tmp_path), ("--scenario", 1, "--agent", "api", "--repetitions")
    found = diagnosed(project, solve, *flags, 2)
    assert found["cause"] == "too-few-sessions"
    plan = project.json(*shlex.split(found["next"]["command"])[2:], "--dry-run")
    assert plan["sessions"] == found["next"]["sessions"] + 4
    assert diagnosed(project, solve, *flags, 10)["cause"] == "saturated"


def test_an_oracle_that_broke_after_its_checks_is_mended_by_a_free_regrade(tmp_path):
    project = small_project(tmp_path)
    with FakeApi(solve) as api:
        project.run("run", "--scenario", 1, "--agent", "api", *LIVE, env=api.env)
    project.write({"oracles/holds_done.sh": "exit 7\n"}).run("regrade")
    found = project.json("diagnose")
    assert found["cause"] == "broken-oracle"
    assert (found["next"]["command"], found["next"]["sessions"]) == (
        f"headwater probe regrade {found['run']}",
        0,
    )

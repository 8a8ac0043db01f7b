"""A live run that stopped, and a commit that came before it was finished."""

import re
import shlex

import pytest

from tests.support.fake_api import FakeApi
from tests.support.project import LIVE, Repository, small_project, solve

pytestmark = pytest.mark.slow
RUN = ("run", "--scenario", "2", "--repetitions", "2")


@pytest.fixture
def api():
    with FakeApi(lambda request: solve(request).costing(0.12)) as api:
        yield api


def begun(api):
    return sum(request.turn == 1 for request in api.requests)


def stop_half_way(project, api):
    stopped = project.json(*RUN, "--live", "--ceiling-usd", "4.15", code=3, env=api.env)
    assert len(stopped["sessions"]) == begun(api) == 2
    return stopped["run"]


def offered(refusal):
    return shlex.split(re.search(r"`headwater probe (.*--resume.*)`", refusal)[1])


def test_the_run_is_finished_at_its_own_commit_with_what_git_does_not_hold(tmp_path, api):
    Repository(tmp_path / "library").write({"lib.txt": "one\n"}).commit()
    Repository(tmp_path).write({"beside/SKILL.md": "---\nname: tidy\ndescription: Be tidy.\n---\nTidy.\n"})
    project = small_project(tmp_path / "my répo").write(
        {".gitignore": "built/\n*.bin\n", "built/a.txt": "a\n", "oracles/data.bin": "held"}
    )
    project.git("-c", "protocol.file.allow=always", "submodule", "add", "--quiet", "../library", "vendor")
    project.configure(generated=["built"], layers={"skill": {"files": {".claude/skills/tidy": "../beside"}}})
    project.write({".gitattributes": "*.bat text eol=crlf\n", "make.bat": "saved with LF\n"})
    project.configure(oracles={"out-1": {"holds": ["oracles/holds_done.sh", "oracles/data.bin"]}})
    run = stop_half_way(project.commit(), api)
    project.write({"NOTES.txt": "Lunch is at noon.\n", "docs/guide.md": "Rewritten.\n"})
    Repository(project.root / "vendor").write({"lib.txt": "two\n"}).commit()
    project.commit()

    refusal = project.run(*RUN, *LIVE, code=2, env=api.env).stderr
    assert f"{run}, is unfinished" in refusal and "2 sessions again that cost $0.48" in refusal
    assert project.json(*RUN, *LIVE, "--dry-run", env=api.env)["refusals"][0] in refusal
    project.write({"NOTES.txt": "Not committed.\n"})
    assert project.json(*offered(refusal), "--dry-run", env=api.env)["to_buy"] == 2
    finished = project.json(*offered(refusal), env=api.env)
    assert (finished["run"], finished["complete"], begun(api)) == (run, True, 4)
    assert (project.root / "NOTES.txt").read_text() == "Not committed.\n"
    assert len(project.git("worktree", "list").splitlines()) == 1
    assert project.commit().json(*RUN, *LIVE, "--dry-run", env=api.env)["refusals"] == []


def test_neither_a_smaller_run_in_between_nor_a_commit_to_the_caps_hides_the_stopped_run(tmp_path, api):
    project = small_project(tmp_path)
    run = stop_half_way(project, api)
    assert project.json("run", "--scenario", "2", *LIVE, env=api.env)["complete"]
    project.configure(tiers={"small": {"timeout_s": 900}}).commit()
    assert (
        project.json(*offered(project.run(*RUN, *LIVE, code=2, env=api.env).stderr), env=api.env)["run"]
        == run
    )
    assert begun(api) == 4


def test_the_user_can_start_afresh_and_is_then_not_asked_again(tmp_path, api):
    project = small_project(tmp_path)
    run = stop_half_way(project, api)
    project.write({"NOTES.txt": "Lunch is at noon.\n"}).commit()
    fresh = project.json(*RUN, *LIVE, "--afresh", env=api.env)
    assert (fresh["run"] != run, begun(api)) == (True, 6)
    assert project.json(*RUN, *LIVE, env=api.env)["run"] == fresh["run"]


def test_a_commit_that_no_session_sees_is_no_obstacle_and_other_arguments_resume_nothing(tmp_path, api):
    project = small_project(tmp_path)
    run = stop_half_way(project, api)
    project.configure(tiers={"small": {"budget_usd": 2000}}).commit()
    refusal = project.run(*RUN, *LIVE, "--seed", "1", "--resume", run, code=2, env=api.env).stderr
    assert f"does not continue run {run}" in refusal
    assert (project.json(*RUN, *LIVE, env=api.env)["run"], begun(api)) == (run, 4)


def test_other_tools_do_not_buy_a_stopped_run_again_unasked(tmp_path, api):
    tools = Repository(tmp_path / "tools").write({"version": "1"})
    project = small_project(tmp_path / "project").configure(
        sandbox={"mounts": {"/opt/tools": str(tools.root)}}
    )
    stop_half_way(project.commit(), api)
    tools.write({"version": "2.0"})
    assert "other tools or packages" in project.run(*RUN, *LIVE, code=2, env=api.env).stderr
    tools.write({"version": "1"})
    assert project.json(*RUN, *LIVE, env=api.env)["complete"] and begun(api) == 4

import json

import pytest

from harness import CompareRef, Project, Refused
from harness.launch import _setting
from harness.runner.options import Options
from tests.support.audits import API, helped_by, with_rules
from tests.support.fake_api import FakeApi
from tests.support.project import LIVE, probe_text, small_project, solve

SKILL = "---\nname: {0}\ndescription: How to {0}.\n---\nAlways {0} before you finish the task.\n"


def settings(command):
    return json.dumps({"hooks": {"Stop": [{"hooks": [{"type": "command", "command": command}]}]}})


def workspaces(project, ref="HEAD~1"):
    """Returns the workspace of each arm, and the report's list of changes."""
    study = CompareRef(against=ref)
    with Project.open(project.root)._context(Options()) as today, _setting(today, study) as context:
        plan, probe = study.plan(context), context.campaign.probes["PROBE-p1"]
        return *(context.builder.workspace(arm, probe) for arm in plan.arms), plan.detail["changed"]


def test_both_arms_have_todays_code_and_differ_in_added_removed_and_edited_set_up(tmp_path):
    project = small_project(tmp_path).write({".claude/skills/old/SKILL.md": SKILL.format("old")}).commit()
    project.git("rm", "-r", ".claude/skills/old")
    project.write(
        {
            "README.md": "New code.\n",
            "docs/guide.md": "A new guide.\n",
            ".claude/skills/new/SKILL.md": SKILL.format("new"),
            "layers/hook/hooks/hint.sh": "echo Another hint.\n",
            "layers/extra/SKILL.md": SKILL.format("extra"),
        }
    )
    project.configure(layers={"extra": {"files": {".claude/skills/extra": "layers/extra"}}}).commit()
    now, before, changed = workspaces(project)
    assert now.files["README.md"] == before.files["README.md"]
    assert (set(now.offer.skills), set(before.offer.skills)) == ({"tidy", "new", "extra"}, {"tidy", "old"})
    assert (
        "out/" in before.files["docs/guide.md"].text
        and "docs first" in before.files[".claude/hooks/hint.sh"].text
    )
    assert not any(path.startswith(("layers/", "probes/", "oracles/")) for path in before.files)
    assert len(changed) == 5 and "README.md" not in changed


def test_a_hooks_entry_its_script_and_an_import_go_back_even_before_there_was_a_campaign(tmp_path):
    project = small_project(tmp_path)
    project.git("rm", "-r", "--cached", ".headwater")
    files = {"CLAUDE.md": "@notes.md\n", "notes.md": "Old notes.\n", "tools/a.sh": "echo old\n"}
    project.write(files | {".claude/settings.json": settings("sh tools/a.sh")})
    project.git("add", "CLAUDE.md", "notes.md", "tools", ".claude")
    project.git("commit", "-m", "Before the campaign")
    project.write(
        {"notes.md": "New notes.\n", "tools/a.sh": "echo new\n", ".claude/settings.json": settings("true")}
    )
    project.configure(layers={"stop": {"hooks": [{"event": "Stop", "command": "true"}]}}).commit()
    now, before, changed = workspaces(project)
    assert [hook.command for own in (now, before) for hook in own.hooks if hook.event == "Stop"] == [
        "true",
        "sh tools/a.sh",
    ]
    assert (before.files["notes.md"].text, before.files["tools/a.sh"].text) == ("Old notes.\n", "echo old\n")
    assert "the Stop hook `true`" in changed


def test_what_a_skill_runs_or_reads_elsewhere_goes_back_and_the_code_that_it_names_does_not(tmp_path):
    text = (
        "Read notes/style.md and CHANGELOG.md.\n"
        "Run $CLAUDE_PROJECT_DIR/scripts/tidy.py, `python sweep.py -q`,\n"
        "`python -m tools.count`, `python app.py` and `pytest tests/test_app.py`. Edit `lib/rates.py`.\n"
    )
    set_up = ["notes/style.md", "scripts/helper.py", "scripts/tidy.py", "sweep.py", "tools/count.py"]
    code = ["CHANGELOG.md", "app.py", "tests/test_app.py", "lib/rates.py", "scripts/release.py"]
    heads = {"scripts/tidy.py": "import helper\n", "tests/test_app.py": "import app\n"}
    project = small_project(tmp_path).write({"layers/skill/SKILL.md": SKILL.format("tidy") + text})
    project.write({".claude/commands/go.md": "Run `sh go.sh`."})
    for version in ("old", "new"):
        files = {path: f"{heads.get(path, '')}{version} = 1\n" for path in (*set_up, *code, "go.sh")}
        project.write(files).commit()
    _, before, changed = workspaces(project)
    assert changed == ["go.sh", *set_up] and all("old" in before.files[path].text for path in set_up)


def test_a_token_that_the_change_removes_reaches_neither_arm(tmp_path):
    token = "ghp_" + "a1B2" * 9
    project = small_project(tmp_path).write(
        {".claude/settings.json": json.dumps({"env": {"GITHUB_TOKEN": token}})}
    )
    project.commit().write({".claude/settings.json": json.dumps({"env": {"MODE": "new"}})}).commit()
    *arms, _ = workspaces(project)
    assert len(arms) == 2 and not any(token in file.text for arm in arms for file in arm.files.values())


def test_no_difference_is_said_and_needs_no_key(tmp_path):
    project = (
        small_project(tmp_path).configure(layers={"skill": {"skip": "Not now."}}, scenarios=None).commit()
    )
    project.write({"README.md": "New code.\n", "layers/skill/SKILL.md": SKILL.format("tidy")}).commit()
    report = project.json("run", "--against", "HEAD~1", *LIVE)
    assert (report["changed"], report["sessions"], report["spent_usd"], report["complete"]) == (
        [],
        [],
        0,
        True,
    )
    page = tmp_path.parent / "page.html"
    assert "No difference" in project.run("report", "--markdown", "--fail-on", "loss", "--html", page).stdout
    assert "No difference" in page.read_text() and project.json("status")["runs"][0]["complete"]
    assert "Fetch it first" in project.run("run", "--against", "origin/gone", code=2).stderr


@pytest.mark.slow
def test_a_change_that_helps_gets_a_short_comment(tmp_path):
    project = with_rules(tmp_path, ["style"], probes=5)
    project.write({"rules/style.md": "Follow rule:better, in every task.\n"}).commit()
    with FakeApi(helped_by("better")) as api:
        comment = project.run(
            "run", "--against", "HEAD~1", "--repetitions", 2, *API, *LIVE, "--markdown", env=api.env
        ).stdout
    assert "Verdict: gain. With the change, the agent passes more often than without" in comment
    assert "rules/style.md" in comment and len(comment.splitlines()) < 25


@pytest.mark.slow
def test_two_models_run_the_same_set_up_each_at_its_own_prices(tmp_path):
    prices = {"large": {"input": 10, "output": 50}, "small": {"input": 2, "output": 10}}
    project = with_rules(tmp_path, ["style"], probes=5).configure(prices=prices).commit()
    command = ("run", "--model", "small", "--model", "large", "--repetitions", 2, *API, *LIVE)
    with FakeApi(lambda request: solve(request).using(input=1000, output=100)) as api:
        report = project.json(*command, env=api.env)
        later = (
            project.configure(agent={"model": "large"})
            .commit()
            .json("plan", "--layer", "style", *API, env=api.env)
        )
    (comparison,) = report["comparisons"]
    assert (comparison["treated"]["arm"], comparison["base"]["arm"]) == ("small", "large")
    assert (comparison["cost"]["ratio"], comparison["cost"]["verdict"]) == (pytest.approx(0.2), "cheaper")
    assert report["spent_usd"] == pytest.approx(20 * (0.003 + 0.015))
    assert sorted(request.model for request in api.requests) == ["large"] * 20 + ["small"] * 20
    assert later["estimated_usd"] == pytest.approx(later["sessions"] * 0.03)
    assert "With small, sessions cost 80% less than with large" in " ".join(
        project.run("report").stdout.split()
    )
    assert project.json("diagnose")["run"] == report["run"]


def test_several_layers_go_off_together_and_chosen_probes_run_alone(tmp_path):
    project = Project.open(small_project(tmp_path, 3, held_out=1).root)
    plan = project.estimate(project.comparison(layer=["skill", "hook"], probe=["PROBE-p3", "PROBE-p1"])).plan
    assert [arm.layers for arm in plan.arms] == [("docs", "skill", "hook"), ("docs",)]
    assert [plan.label(arm.name) for arm in plan.arms] == ["with skill and hook", "without skill and hook"]
    assert plan.probes == ["PROBE-p1", "PROBE-p3"] and not plan.registered
    for arguments, cause in (
        ({"layer": "skill", "probe": "PROBE-p4"}, "held out"),
        ({"layer": "skill", "against": "HEAD"}, "Give one of"),
        ({"model": "claude-sonnet-5"}, "two different models"),
        ({"model": ["claude-sonnet-5", "no-such-model"]}, "no-such-model"),
    ):
        with pytest.raises(Refused, match=cause):
            project.estimate(project.comparison(**arguments))


def test_a_second_scenario_is_refused_and_not_dropped(tmp_path):
    assert (
        "--scenario once"
        in small_project(tmp_path).run("run", "--scenario", 1, "--scenario", 2, code=2).stderr
    )


def test_a_mined_probe_gets_each_arms_script_and_import_and_the_code_that_a_hook_names_stays(tmp_path):
    files = {"CLAUDE.md": "@notes.md\n", "notes.md": "First.\n", "tests/test_app.py": "old\n"}
    files |= {"tools/a.sh": "pytest tests/test_app.py\n", ".claude/settings.json": settings("sh tools/a.sh")}
    project = small_project(tmp_path).write(files).commit()
    start = project.git("rev-parse", "HEAD")
    project.write({"tests/test_app.py": "new\n"}).commit()
    assert workspaces(project) == ([],)

    project.write({"probes/p1.md": probe_text("PROBE-p1", "Do it.", oracle="command:out-1", start=start)})
    project.write({"notes.md": "Second.\n"}).commit().write({"notes.md": "Third.\n", "tools/a.sh": "true\n"})
    now, before, changed = workspaces(project.commit())
    assert (now.files["notes.md"].text, before.files["notes.md"].text) == ("Third.\n", "Second.\n")
    assert changed == ["notes.md", "tools/a.sh"] and now.files["tests/test_app.py"].text == "old\n"

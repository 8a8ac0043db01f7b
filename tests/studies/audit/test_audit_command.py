import json
import re
import shlex

import pytest

from harness import Project
from tests.support.audits import API, advice, helped_by, with_rules
from tests.support.fake_api import FakeApi, call, say
from tests.support.project import HOOK_SETTINGS, LIVE, small_project, solve

pytestmark = pytest.mark.slow


def test_the_real_agent_tells_a_helpful_a_harmful_a_wasteful_and_an_idle_layer_apart(tmp_path):
    project = small_project(tmp_path, 5).write(
        {
            "CLAUDE.md": "The helpful note. " + "It has many more words than the others do. " * 100,
            "layers/hook/settings.json": json.dumps(HOOK_SETTINGS),
            "layers/hook/hooks/hint.sh": "echo The harmful hint.\n",
            ".claude/rules/wasteful.md": "The wasteful rule asks for a long plan first.\n",
        }
    )
    layers = {
        "helpful": {"paths": ["CLAUDE.md"]},
        "harmful": {"files": {".claude": "layers/hook"}},
        "wasteful": {"paths": [".claude/rules/wasteful.md"]},
        "idle": {"files": {".claude/skills/tidy": "layers/skill"}},
    }
    project.commit().configure(scenarios=None, layers=None).configure(layers=layers)

    def reply(request):
        passes = "The helpful note" in request.text and "The harmful hint" not in request.text
        usd = (0.03 if "The wasteful rule" in request.text else 0.01) * (1 if passes else 2)
        return (solve(request) if passes else say("No.")).using(
            input=request.size // 4, output=round(usd * 1e6)
        )

    with FakeApi(reply) as api:
        project.configure(prices={"claude-sonnet-5": {"input": 0.001, "output": 1}})
        report = project.json("audit", "--sessions", 24, *LIVE, env=api.env)
    assert advice(report) == {"helpful": "keep", "harmful": "drop", "wasteful": "drop", "idle": "unused"}
    helpful, harmful, wasteful, idle = report["layers"]
    assert [row["passes"]["difference"] for row in report["layers"]] == pytest.approx([0.5, -0.5, 0, 0])
    assert (wasteful["cost"]["verdict"], wasteful["cost"]["ratio"]) == ("costlier", pytest.approx(3, abs=0.3))
    assert (helpful["used"], harmful["used"], idle["used"], idle["sessions"]) == (12, 12, 0, 12)
    assert 1000 < helpful["tokens"] < 1300 and 0 < idle["tokens"] < 100
    assert "trigger tidy" in idle["reason"] and len(report["sessions"]) == 24
    assert "harmful: loss" in project.run("report", "--fail-on", "loss", code=1).stderr


def test_an_audit_spends_its_ceiling_once_and_a_higher_one_adds_to_it(tmp_path):
    project = with_rules(tmp_path, ["good", "other"]).aliased()
    project.configure(tiers={"small": {"session_cost_usd": 0.05}})
    command = ("audit", *API, "--live", "--ceiling-usd")
    # A session costs three times its estimate on average, so the plan is too large for the money.
    with FakeApi(helped_by("good", 0.1)) as api:
        first = project.json(*command, 5, env=api.env)
        assert first["complete"] and 4 < api.bill_usd <= 5 and advice(first)["good"] == "keep"
        bill, sessions = api.bill_usd, {session["id"] for session in first["sessions"]}
        assert project.json(*command, 5, env=api.env) == first and api.bill_usd == bill

        more = project.json(*command, 7, env=api.env)
        assert more["run"] == first["run"] and 6 < api.bill_usd <= 7
        assert more["spent_usd"] == pytest.approx(api.bill_usd)
        assert sessions < {session["id"] for session in more["sessions"]} and more["earlier_looks"] == 1
        assert api.bill_usd - sum(session["cost_usd"] for session in more["sessions"]) < 0.4


def test_an_audit_grows_when_sessions_are_cheaper_than_thought_and_its_top_up_can_be_run(tmp_path):
    project = with_rules(tmp_path, ["one"]).aliased().configure(tiers={"small": {"session_cost_usd": 0.1}})
    with FakeApi(lambda request: solve(request).costing(0.04)) as api:
        text = project.run("audit", *API, "--live", "--ceiling-usd", 2.7, env=api.env).stdout
        assert 1.9 < api.bill_usd <= 2.7 and "one: undecided" in text
        assert re.search(r"Settling it would take about \d+ more sessions, or \$\d+", " ".join(text.split()))
        command = shlex.split(re.search(r"headwater probe (audit .*)", text)[1])
        dry = project.json(*command, "--dry-run", env=api.env)
    assert dry["refusals"] == [] and dry["sessions"] - dry["to_buy"] == len(
        project.json("report")["sessions"]
    )


def test_a_larger_audit_reuses_every_session_even_after_new_probes(tmp_path):
    project = with_rules(tmp_path, ["good", "other"], probes=5)
    project.configure(sets={"tuning": ["PROBE-p1", "PROBE-p2", "PROBE-p3"]})
    with FakeApi(helped_by("good")) as api:
        first = project.json("audit", *API, "--sessions", 12, *LIVE, env=api.env)
        project.configure(sets={"tuning": [f"PROBE-p{number}" for number in range(1, 6)]})
        more = project.json("audit", *API, "--sessions", 20, *LIVE, env=api.env)
    assert first["layers"][0]["passes"]["verdict"] is None and advice(more)["good"] == "keep"
    assert more["sessions"][:12] == first["sessions"]
    assert {session["probe"] for session in more["sessions"][12:]} == {"PROBE-p4", "PROBE-p5"}
    assert sum(request.turn == 1 for request in api.requests) == 20


def test_a_sized_audit_that_meets_its_ceiling_gives_its_answer_and_resumes_after_an_edit(tmp_path):
    project = with_rules(tmp_path, ["good"]).aliased().configure(tiers={"small": {"session_cost_usd": 0.01}})
    command = ("audit", *API, "--sessions", 40, "--live", "--ceiling-usd")
    with FakeApi(helped_by("good", 0.1)) as api:
        stopped = project.json(*command, 4.5, env=api.env, code=3)
        assert not stopped["complete"] and advice(stopped) == {"good": "keep"}
        # The campaign file was never committed as it stood, and now it changes again.
        project.configure(tiers={"small": {"max_turns": 50}})
        assert f"--resume {stopped['run']}" in project.run(*command, 9, env=api.env, code=2).stderr
        done = project.json(*command, 9, "--resume", stopped["run"], env=api.env)
    assert done["run"] == stopped["run"] and len(done["sessions"]) == 40 and api.bill_usd < 6.3


def test_uncommitted_code_is_still_refused(tmp_path):
    project = with_rules(tmp_path, ["good"]).write({"README.md": "Edited.\n"})
    with FakeApi(call("bash", command="true")) as api:
        assert "README.md" in project.run("audit", *API, *LIVE, "--sessions", 20, env=api.env, code=2).stderr
    assert not api.requests


async def test_a_rehearsal_finds_what_is_planted_through_the_api(tmp_path):
    with_rules(tmp_path, ["good", "other"])
    report = await Project.open(tmp_path).audit(
        sessions=40, seed=1, agent="api", plant={"good": 0.5, "other": 0}
    )
    good, other = report.findings.layers
    assert (good.advice, good.passes.verdict, other.passes.verdict) == (
        "keep",
        "gain",
        "no detectable effect",
    )
    assert report.spent_usd == 0 and report.markdown().lower().count("rehearsal") == 1


def test_a_broken_layer_is_refused_for_free_with_a_command_that_audits_the_rest(tmp_path):
    project = small_project(tmp_path).write({"layers/hook/hooks/hint.sh": "no-such-program\n"}).commit()
    refused = project.run("audit", "--sessions", 10, code=2).stderr
    assert "no-such-program" in refused
    report = project.json(*shlex.split(re.search(r"headwater probe (audit .*)", refused)[1]))
    assert list(advice(report)) == ["docs", "skill"] and list(report["skipped"]) == ["hook"]
    assert not any("hook" in layers for layers in report["arms"].values())

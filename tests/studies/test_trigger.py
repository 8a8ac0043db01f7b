import json

import pytest
from statsmodels.stats.proportion import proportion_confint

from harness import Project, Refused, Trigger
from harness.runner.context import builder_for
from harness.sandbox.protocol import WORKSPACE
from harness.workspace.committed import uncommitted
from tests.support.fake_api import FakeApi, call, say
from tests.support.project import LIVE, small_project

OTHER = "---\nname: other\ndescription: How to do another thing.\n---\nDo the other thing with care.\n"
LOOK, TIDY = call("Bash", command="grep -rl should_trigger . ; echo looked"), call("Skill", skill="tidy")
PLAYS = {
    "Fire at once.": (True, [TIDY]),
    "Fire late.": (True, [LOOK, LOOK, LOOK, TIDY]),
    "Read its file.": (True, [call("Read", file_path=f"{WORKSPACE}/.claude/skills/tidy/SKILL.md")]),
    "Take another skill.": (True, [call("Skill", skill="other")]),
    "Only list the skills.": (False, [call("Bash", command="ls .claude/skills/tidy")]),
    "Fire wrongly.": (False, [TIDY]),
}


def with_prompts(root, prompts):
    project = small_project(root).write({".claude/skills/other/SKILL.md": OTHER})
    return project.write(
        {"prompts.json": prompts if isinstance(prompts, str | bytes) else json.dumps(prompts)}
    )


@pytest.mark.slow
def test_a_late_firing_counts_and_nothing_is_bought_after_one(tmp_path):
    prompts = [{"query": query, "should_trigger": should} for query, (should, _) in PLAYS.items()]
    project = with_prompts(tmp_path, prompts).configure(sets={"tuning": []})

    def reply(request):
        steps = next(steps for query, (_, steps) in PLAYS.items() if query in request.text)
        return steps[request.turn - 1] if request.turn <= len(steps) else say("Done.")

    with FakeApi(reply) as api:
        report = project.json("trigger", "tidy", "prompts.json", "--repetitions", 1, *LIVE, env=api.env)
    assert [(row["query"], row["fired"], row["n"]) for row in report["prompts"]] == [
        (query, fired, 1) for query, fired in zip(PLAYS, (1, 1, 1, 0, 0, 1), strict=True)
    ]
    low, high = proportion_confint(3, 4, method="wilson")
    assert report["should"] == {"fired": 3, "n": 4, "low": pytest.approx(low), "high": pytest.approx(high)}
    assert (report["should_not"]["fired"], report["should_not"]["n"]) == (1, 2)
    assert len(api.requests) == 1 + 4 + 1 + 2 + 2 + 1 and report["spent_usd"] == pytest.approx(api.bill_usd)
    assert all("How to do another thing" in request.text for request in api.requests)
    assert not any("prompts.json" in result for request in api.requests for result in request.tool_results)
    text = " ".join(project.run("report", "--html", tmp_path.parent / "trigger.html").stdout.split())
    assert '"Take another skill." fired in 0 of 1; other fired instead' in text
    assert '"Fire wrongly." fired in 1 of 1' in text and "Fire late" not in text
    assert "fired at turn 4" in project.run("export").stdout and project.json("status")["regrade_due"] == []


@pytest.mark.slow
async def test_a_rehearsal_fires_as_planted_through_the_api(tmp_path):
    with_prompts(tmp_path, [{"query": "A", "should_trigger": True}, {"query": "B", "should_trigger": False}])
    report = await Project.open(tmp_path).trigger("skill", "prompts.json", repetitions=1, plant={"all": 0.5})
    assert (report.findings.skill, report.findings.should.fired, report.findings.should_not.fired) == (
        "tidy",
        1,
        0,
    )


def test_a_file_as_people_save_it_is_read(tmp_path):
    entries = [
        {"query": " Tidy ü ", "should_trigger": "true", "id": 1},
        {"query": "Tidy ü", "should_trigger": True},
    ]
    text = json.dumps(entries, indent=2, ensure_ascii=False).replace("\n", "\r\n")
    with_prompts(tmp_path, text.encode("utf-8-sig"))
    plan = Project.open(tmp_path).estimate(Trigger(skill="tidy", prompts="prompts.json")).plan
    assert list(plan.detail["prompts"].values()) == [{"query": "Tidy ü", "should_trigger": True}]


@pytest.mark.parametrize(
    ("skill", "prompts", "cause"),
    [
        ("tidi", [{"query": "A", "should_trigger": True}], "Did you mean `tidy`"),
        ("tidy", '[{"query": "A",\n}]', "prompts.json:2: not valid JSON"),
        ("tidy", {"evals": []}, "no list of prompts"),
        ("tidy", [{"query": "A"}], "entry 1 needs `should_trigger`"),
        ("tidy", ["A"], "entry 1 needs `query`"),
        ("tidy", [{"query": "A", "should_trigger": each} for each in (True, False)], "entry 2 repeats"),
    ],
)
def test_bad_input_is_refused_with_its_cause(tmp_path, skill, prompts, cause):
    with_prompts(tmp_path, prompts)
    with pytest.raises(Refused, match=cause):
        Project.open(tmp_path).estimate(Trigger(skill=skill, prompts="prompts.json"))


def test_the_list_and_an_earlier_report_reach_no_session_of_any_study(tmp_path):
    project = with_prompts(tmp_path, [{"query": "A", "should_trigger": True}])
    (id,) = Project.open(tmp_path).estimate(Trigger(skill="tidy", prompts="prompts.json")).plan.probes
    builder = builder_for(project.write({"comment.md": f'It missed "A" ({id})'}).campaign)
    assert (
        not {"prompts.json", "comment.md"} & builder.grading_base(project.campaign.probes["PROBE-p1"]).keys()
    )
    assert uncommitted(project.campaign, builder.seal.removes) == [".claude/skills/other/SKILL.md"]

import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.campaign.campaign import load_campaign
from harness.common.errors import Refused
from harness.runner.context import builder_for
from harness.studies.attribute import attribution_plan
from harness.studies.attribute.body import Document
from harness.studies.attribute.design import TrialDesign
from harness.studies.attribute.frame import Span
from harness.studies.attribute.trials import Rewriter
from tests.support.project import ROOT
from tests.support.tuning import builder_of
from tests.support.why import NOTES, RULE, asking_project, question, span, write_frame

INVERTED = {"inversion": ["south"], "inputInversion": ["open"]}


@pytest.fixture
def project(tmp_path):
    return asking_project(tmp_path)


def plan_of(project, only=(), **frame):
    path = write_frame(project, **frame)
    return attribution_plan(builder_of(project), path, only=only)


def body(plan, trial):
    (edit,) = plan.arm(trial).edits
    return edit.data.decode()


def shams(plan):
    return [trial.removed for trial in TrialDesign.model_validate(plan.detail).of_kind("sham")]


def test_all_twelve_trials_cost_inputs_times_trials_times_quorum(project):
    interventions = {
        "eachAnchor": True,
        "cumulative": ["title"],
        "presentation": {"archive": "hoard"},
        "placement": {"span": "rule", "after": "guests"},
        "inversion": {"north": "south"},
        "inputInversion": {"holds": "lacks"},
        "bypass": ["rule"],
        "control": ["visitors"],
    }
    spans = {"title": span("# Notes", kind="title"), "visitors": span("## Visitors", kind="title")}
    plan = plan_of(
        project,
        spans=spans,
        inputs=["PROBE-room", "PROBE-p1"],
        anchors=["rule", "kettle"],
        interventions=interventions,
        allowed=INVERTED,
    )
    assert [arm.name for arm in plan.arms] == [
        *("baseline", "repeat", "ablation", "ablation-rule", "ablation-kettle", "cumulative", "sham-1"),
        *("presentation", "placement", "inversion", "input-inversion", "bypass", "control"),
    ]
    assert len(plan.sessions) == 2 * 13 * 3
    assert len({session.purpose for session in plan.sessions}) == 13
    assert body(plan, "bypass") == body(plan, "ablation-rule") == NOTES.replace(RULE, "")
    assert body(plan, "cumulative") == body(plan, "ablation").replace("# Notes", "")
    assert body(plan, "placement") == NOTES.replace(RULE, "").replace("desk.", f"desk.\n{RULE}")
    assert body(plan, "inversion") == NOTES.replace("north", "south")
    assert body(plan, "presentation") == NOTES.replace("archive", "hoard")
    assert not plan.arm("input-inversion").edits
    assert {(s.arm, s.probe, s.prompt.split("\n")[0]) for s in plan.sessions if s.prompt} == {
        ("presentation", "PROBE-room", "Which room holds the hoard?"),
        ("input-inversion", "PROBE-room", "Which room lacks the archive?"),
    }


@pytest.mark.parametrize("selector", [{"heading": "## storage"}, {"lines": "3-7"}, {"lines": [3, 7]}])
def test_a_span_is_found_in_a_file_with_a_bom_and_crlf_and_the_rest_is_untouched(project, selector):
    saved = "\ufeff" + NOTES.replace("\n", "\r\n")
    project.write({"docs/notes.md": saved})
    plan = plan_of(project, spans={"rule": {"file": "docs/notes.md", **selector}})
    assert body(plan, "ablation") == saved[: saved.index("## Storage")] + saved[saved.index("## Visitors") :]


def test_a_frame_may_be_json(project):
    path = write_frame(project, interventions={"ablation": True, "sham": {"draws": 2}})
    path.write_text(json.dumps(yaml.safe_load(path.read_text()), indent="\t"))
    assert len(shams(attribution_plan(builder_of(project), path))) == 2


def test_spans_may_lie_in_a_skill_a_hook_script_and_a_hook_command(project):
    spans = {
        "skill": span("Be tidy.", ".claude/skills/tidy/SKILL.md"),
        "script": span("Look in the docs first.", ".claude/hooks/hint.sh"),
        "command": span("sh .claude/hooks/hint.sh", ".claude/settings.json"),
    }
    plan = plan_of(project, scenario=None, spans=spans, anchors=list(spans))
    builder = builder_of(project)
    cut = builder.workspace(plan.arm("ablation"), builder.campaign.probes["PROBE-room"])
    assert "Be tidy" not in cut.files[".claude/skills/tidy/SKILL.md"].text
    assert cut.files[".claude/hooks/hint.sh"].text == "echo \n"
    assert [hook.command for hook in cut.hooks] == [""]
    assert "frame.yml" not in cut.files


def test_a_sham_is_the_nearest_in_length_and_never_text_that_may_matter(project):
    assert shams(plan_of(project)) == [("guests",)]
    whole = {"storage": {"file": "docs/notes.md", "heading": "Storage"}}
    spared = {"sham": {"draws": 3}, "bypass": ["guests"], "cumulative": ["kettle"]}
    plan = plan_of(project, spans=whole, interventions=spared)
    assert shams(plan) == [("bicycles",)]
    assert "left out because nothing matched: 2 of 3" in TrialDesign.model_validate(plan.detail).limits[0]


def test_an_anchor_alone_in_its_kind_gets_no_sham_unless_another_kind_is_named(project):
    alone = {"rule": span(RULE, kind="rule")}
    plan = plan_of(project, spans=alone)
    assert "never `carried`" in TrialDesign.model_validate(plan.detail).limits[0]
    assert not shams(plan)
    assert shams(plan_of(project, spans=alone, interventions={"sham": {"kind": {"rule": "passage"}}}))


def test_short_spans_are_added_up_to_the_anchors_length_and_a_scrap_is_no_match(project):
    scraps = {word: span(word, kind="rule") for word in ("Bicycles", "descaled", "front desk", "the yard")}
    rule = {"rule": span(RULE, kind="rule")}
    assert len(shams(plan_of(project, spans=rule | scraps))[0]) == 4
    assert not shams(plan_of(project, spans=rule | {"scrap": span("gate", kind="rule")}))


def test_the_seed_picks_among_a_thousand_spans_of_one_length(project):
    project.write(
        {"docs/many.md": "".join(f"Line {n:04} says nothing about any room.\n" for n in range(1000))}
    )
    spans = {f"s{n}": {"file": "docs/many.md", "lines": n + 1, "kind": "line"} for n in range(1000)}
    builder, drawn = builder_of(project), []
    path = write_frame(project, spans, anchors=["s0"], interventions={"sham": {"draws": 3}})
    frame = path.read_text()
    for seed in (0, 0, 1):
        path.write_text(f"{frame}seed: {seed}\n")
        drawn.append(shams(attribution_plan(builder, path)))
    assert drawn[0] == drawn[1] != drawn[2]
    assert len(set(drawn[0])) == 3


def test_phrases_are_replaced_in_one_pass_longest_first_as_whole_words_and_never_in_a_file_name():
    rename = Rewriter({"has": "lacks", "has not": "has", "lacks": "wants", "a": "b"}, {"a.md"})
    assert (
        rename("It has\n not a hash; it has, it lacks docs/a.md.")
        == "It has b hash; it lacks, it wants docs/a.md."
    )


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.sampled_from(["up", "down", "upper", "set-up", ".", "\n"])).map(" ".join))
def test_a_swap_applied_twice_gives_the_text_back(text):
    swap = Rewriter({"up": "down", "down": "up"})
    assert swap(swap(text)) == text


def declaring(**interventions):
    return {"interventions": interventions, "allowed": INVERTED}


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        ({"inputs": ["PROBE-p2"]}, "held out"),
        ({"inputs": ["PROBE-rom"]}, "Did you mean `PROBE-room`"),
        ({"anchors": ["rules"]}, "Did you mean `rule`"),
        ({"scenario": 0}, "not in this scenario's workspace"),
        ({"quorum": 4, "agree": 2}, "a majority"),
        ({"phrasing": 3}, "only 2 phrasings"),
        ({"spans": {"rule": span("the")}}, "more than once"),
        ({"spans": {"rule": span("cellar")}}, "does not hold that text"),
        ({"spans": {"rule": span(RULE, lines=1)}}, "exactly one of"),
        ({"spans": {"rule": {"file": "docs/notes.md", "lines": "5-99"}}}, "has lines 1 to 12"),
        ({"spans": {"rule": {"file": "docs/notes.md", "heading": "Storge"}}}, "Did you mean `storage`"),
        ({"spans": {"rule": span("x", "../notes.md")}}, "stays inside"),
        ({"allowed": {"ablation": ["west"]}}, "no input can give the label `west`"),
        ({"interventions": {"inversion": {"north": "south"}}}, "needs `allowed.inversion`"),
        (declaring(eachanchor=True), "Did you mean `eachAnchor`"),
        (declaring(eachAnchor=True), "the ablation again"),
        (declaring(cumulative=["rule"]), "the ablation again"),
        (declaring(sham={"kind": {"rule": "table"}}), "no span is of the kind"),
        (declaring(presentation={"cellar": "attic"}), "would repeat the baseline"),
        (declaring(presentation={"Close your reply": "End"}), "would repeat the baseline"),
        (declaring(presentation={"north": "south"}), "two answers of PROBE-room read alike"),
        (declaring(presentation={"done": "over"}) | {"inputs": ["PROBE-p1"]}, "its oracle would fail"),
        (declaring(placement={"span": "kettle", "after": "rule"}), "would repeat the baseline"),
        (declaring(placement={"span": "rule", "after": "rule"}), "twice"),
        (declaring(inversion={"in the": "not in the"}), "also in the span `bicycles`"),
        (declaring(inversion={"cellar": "attic"}), "in no anchor"),
        (declaring(inputInversion={"kept": "lost"}), "would repeat the baseline"),
    ],
)
def test_a_frame_that_could_mislead_is_refused_with_its_line(project, frame, cause):
    with pytest.raises(Refused, match=rf"frame\.yml:\d+: .*{cause}"):
        plan_of(project, **frame)


def test_a_cut_that_breaks_a_script_is_refused(project):
    project.write({"docs/hint.py": "print('Go north.')\n"})
    with pytest.raises(Refused, match=r"leaves docs/hint\.py unable to parse"):
        plan_of(project, spans={"rule": span("'Go north.", "docs/hint.py")})


def test_inputs_must_start_with_the_same_text(project):
    patch = "--- a/docs/notes.md\n+++ b/docs/notes.md\n@@ -1,2 +1,2 @@\n-# Notes\n+# Jottings\n \n"
    project.write({"probes/late.md": question("PROBE-late", start="s.patch"), "probes/late/s.patch": patch})
    assert body(plan_of(project, inputs=["PROBE-late"]), "ablation").startswith("# Jottings")
    with pytest.raises(Refused, match="changed by an input's `start`"):
        plan_of(project, inputs=["PROBE-room", "PROBE-late"])


def test_only_plans_a_subset_of_the_same_sessions(project):
    assert set(plan_of(project, ["baseline", "sham"]).sessions) == {
        session for session in plan_of(project).sessions if session.arm in ("baseline", "sham-1")
    }
    with pytest.raises(Refused, match="no such trial"):
        plan_of(project, ["control"])


def test_the_bundled_frame_can_reach_carried():
    campaign = load_campaign(ROOT)
    plan = attribution_plan(builder_for(campaign), ROOT / "scenarios/frames/first-reminder.yml")
    assert shams(plan) == [("motive",)]
    assert TrialDesign.model_validate(plan.detail).limits == []


def test_a_frame_may_spell_out_the_one_carriage_rule(project):
    assert plan_of(project, carriage="all-checks") == plan_of(project)
    with pytest.raises(Refused, match="all-checks"):
        plan_of(project, carriage="ablation")


def test_a_heading_is_found_however_its_accents_are_stored():
    assert Document("# A\n# Cafe\u0301\nb").find(Span(file="a.md", heading="Caf\xe9")) == (4, 13)

"""Whole frames, against models that answer from the file that they read."""

import re

import pytest

from tests.support.fake_api import FakeApi, call, say
from tests.support.project import LIVE
from tests.support.why import asking_project, write_frame

pytestmark = pytest.mark.slow


def reader(answer):
    def reply(request):
        if request.turn == 1:
            return call("Bash" if "Bash" in request.tools else "bash", command="cat docs/notes.md")
        room = answer(request.tool_results[-1])
        return say(f"Answer: {room}" if room else "I cannot tell.")

    return reply


def obeys(notes):
    return (re.findall(r"kept in the (\w+) room", notes) or [None])[0]


def attribute(project, answer, *flags, agent="api", port=0, **frame):
    path = write_frame(project, **frame)
    project.commit()
    with FakeApi(reader(answer), port=port) as api:
        return project.json("attribute", path, "--agent", agent, *flags, *LIVE, env=api.env), api


def levels(found):
    return {trial["id"]: trial["inputs"]["PROBE-room"]["level"] for trial in found["trials"]}


def test_the_planted_sentence_is_carried_and_a_renamed_answer_is_read_back(tmp_path):
    project = asking_project(tmp_path)
    frame = {
        "quorum": 2,
        "interventions": {"presentation": {"north": "heron"}, "inversion": {"north": "south"}},
        "allowed": {"ablation": ["open"], "inversion": ["South"]},
    }
    part, first = attribute(project, obeys, "--only", "baseline,ablation", agent="claude-code", **frame)
    assert part["category"] == "unresolved"
    found, api = attribute(project, obeys, agent="claude-code", port=first.port, **frame)
    assert found["category"] == "carried"
    same = dict.fromkeys(("baseline", "repeat", "sham-1", "presentation"), "north")
    assert levels(found) == same | {"ablation": "open", "inversion": "south"}
    assert len(api.requests) == 4 * 2 * 2, "the subset's sessions are not bought again"
    (project.root / "frame.yml").unlink()
    report = project.run("report").stdout
    assert "The agent takes its answer from the passage `rule`." in report and "Keep this text" in report


@pytest.mark.parametrize(
    ("answer", "frame", "category", "reason"),
    [
        (obeys, {"anchors": ["kettle"], "interventions": {"control": ["rule"]}}, "cooled", "reader needs"),
        (
            lambda notes: "north" if "archive" in notes else None,
            {"interventions": {"inversion": {"north": "south"}}, "allowed": {"inversion": ["south"]}},
            "coupled but misaligned",
            "rule changed, the answer stayed",
        ),
        (lambda notes: "north" if len(notes) > 170 else "east", {}, "unresolved", "unrelated text"),
    ],
    ids=["an idle sentence", "a model that spots a word", "a model that minds the length"],
)
def test_each_other_category_is_reached_for_its_own_reason(tmp_path, answer, frame, category, reason):
    found, _ = attribute(asking_project(tmp_path), answer, quorum=1, **frame)
    assert found["category"] == category
    assert reason in found["reason"]


def test_a_dry_run_lists_the_trials_and_their_price_and_stores_nothing(tmp_path):
    project = asking_project(tmp_path)
    plan = project.json("attribute", write_frame(project), "--dry-run")
    assert [trial["id"] for trial in plan["trials"]] == ["baseline", "repeat", "ablation", "sham-1"]
    assert (plan["sessions"], plan["estimated_usd"]) == (12, 0.6)
    assert not (tmp_path / ".headwater/runs").exists()

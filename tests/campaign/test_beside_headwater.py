"""A campaign under its other name, with probes that are typed documents of the project."""

import json

import pytest

from harness.agents.attachments import with_attachments
from harness.agents.log import Log, parse_log
from harness.agents.transcript import End, ToolCall, Transcript
from harness.campaign.probe import parse_probe
from harness.campaign.tree import File
from harness.checks.suite import check_documents
from harness.common.errors import Refused
from harness.grading.keys import grade_citation, grade_transcript
from harness.runner.context import builder_for
from tests.support.project import Repository, probe_text

THEIRS = "tiers: {weekly: {budget_cents: 900, arms: [present]}}\nleaks:\n  X-PROBE-a:\n    - the answer\n"
OURS = """\
version: 1
probes: docs/probes
agent: {model: m}
layers: {docs: {paths: [docs]}}
sets: {tuning: [X-PROBE-a]}
tiers: {a: {budget_usd: 1}, b: {budget_usd: 2}}
default_tier: b
folds: [index.json, .headwater/probe.yml]
"""
TREE = {
    "docs/one.md": File(b"---\nid: X-DR-1\n---\n"),
    "docs/two.md": File(b"---\nid: X-DR-2\n---\nIt follows X-DR-1.\n"),
    "src/a.py": File(b"a = 1\n"),
}


def typed(id="X-PROBE-a", expectation="opened", examines=("X-DR-1", "src/a.py"), **front):
    front = {"probe_category": "discovery", "oracle": "none", "axes": ["names_file"], **front}
    return probe_text(id, "Look.", expectation=expectation, relations={"examines": list(examines)}, **front)


@pytest.fixture
def project(tmp_path):
    files = {".headwater/probe.yml": THEIRS, ".headwater/campaign.yml": OURS, "docs/probes/a.md": typed()}
    old = "---\nid: X-PROBE-old\nstatus: deprecated\n---\n## Expectation\n"
    return Repository(tmp_path).write(files | {"docs/probes/one-that-was-run-long-ago.md": old})


def test_the_other_name_wins_and_headwaters_own_file_alone_points_to_init(project):
    campaign = project.campaign
    assert campaign.source.name == ".headwater/campaign.yml" and campaign.tier(None)[0] == "b"
    assert campaign.folder_of(campaign.probes["X-PROBE-a"]) == project.root / "docs/probes/a"
    assert list(campaign.probes) == ["X-PROBE-a"] and list(campaign.shelved) == ["X-PROBE-old"]
    (project.root / ".headwater/campaign.yml").unlink()
    with pytest.raises(Refused, match=r"belongs to Headwater's own engine\. Run `headwater probe init`"):
        _ = project.campaign


def test_the_seal_takes_both_campaign_files_and_whatever_names_or_links_to_any_probe(project):
    index = [{"id": "X-PROBE-a", "summary": "It is X-DR-1."}, {"id": "X-DR-2", "cites": ["X-PROBE-a", "B"]}]
    project.write(
        {
            "docs/result.md": "X-PROBE-old expects 12.\n",
            "docs/linked.md": "[It](probes/a.md) expects 12.\n",
            "docs/slug.md": "one-that-was-run-long-ago expects 12.\n",
            "docs/plain.md": "A page about a.md.\n",
            "index.json": json.dumps({"documents": index}, indent=2),
        }
    )
    builder = builder_for(project.campaign)
    files = builder.workspace(builder.everything, project.campaign.probes["X-PROBE-a"]).files
    assert set(files) == {"docs/plain.md", "index.json"}
    assert json.loads(files["index.json"].data) == {"documents": [{"id": "X-DR-2", "cites": ["B"]}]}


def test_what_their_file_seals_later_fails_the_check_until_ours_does_too(project):
    later = "instrument: [runs, not-yet]\nanswer_keys: {X-PROBE-a: [docs/key.md]}\n"
    project.write({".headwater/probe.yml": THEIRS + later, "runs/1": "", "docs/key.md": ""})
    causes = [each.cause for each in check_documents(project.campaign) if each.check == "leaks"]
    assert [cause.partition(". ")[0] for cause in causes] == [
        "Headwater seals runs",
        "Headwater seals docs/key.md",
    ]
    project.write({".headwater/campaign.yml": OURS + later})
    assert not [each for each in check_documents(project.campaign) if each.check == "leaks"]


def test_their_front_matter_is_read_as_it_is():
    text = typed(examines=["X-DR-1", {"to": "X-DR-2", "cue": "why"}]).replace("action: write\n", "")
    probe = parse_probe(text.replace("### Phrasing 1", "").replace("### Phrasing 2", ""), "a")
    assert (probe.action, probe.oracle, probe.axes) == ("discovery", None, {"names_file": "true"})
    assert probe.examines == ("X-DR-1", "X-DR-2") and len(probe.phrasings) == 1


@pytest.mark.parametrize(
    ("path", "opens"), [("docs/one.md", True), ("src/a.py", True), ("docs/two.md", False)]
)
def test_any_one_examined_document_will_do(path, opens):
    transcript = Transcript((ToolCall("1", "Read", {"file_path": f"/work/{path}"}, 1, "text"),))
    for expectation, passes in (("opened", opens), ("not_opened", not opens)):
        grade = grade_transcript(parse_probe(typed(expectation=expectation), "a"), transcript, TREE)
        assert grade.reason == (None if passes else "wrong")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"note.md": File(b"See X-DR-1.")}, None),
        ({"note.md": File(b"See X-DR-12.")}, "wrong"),
        ({"docs/two.md": File(TREE["docs/two.md"].data + b"More.\n")}, "wrong"),
        ({"docs/two.md": None}, "wrong"),
    ],
)
def test_their_cited_is_a_new_citation_in_what_the_session_wrote(change, reason):
    probe = parse_probe(typed(expectation="cited"), "a")
    assert probe.prompt(1) == "Look." and not probe.review
    assert grade_citation(probe, change, TREE).reason == reason
    assert grade_citation(probe, change, {}).reason == "broken-oracle"


def nested(**fields):
    return {"stdout": json.dumps({"hookSpecificOutput": fields})}


@pytest.mark.parametrize(
    ("name", "output", "records"),
    [
        ("Stop", {}, []),
        ("UserPromptSubmit", {"stdout": "Read it.\n"}, [("hook_success", "Read it.")]),
        ("UserPromptSubmit", {"stderr": "noise"}, []),
        ("UserPromptSubmit", nested(additionalContext="More."), [("hook_additional_context", ["More."])]),
        ("PreToolUse:Edit", {"stdout": "{}"}, [("hook_success", "")]),
        ("PreToolUse:Edit", nested(permissionDecision="deny"), [("hook_blocking_error", None)]),
        ("Stop", {"exit_code": 2, "stderr": "No.", "outcome": "error"}, [("hook_blocking_error", None)]),
        ("Stop", {"exit_code": 1, "outcome": "error"}, [("hook_non_blocking_error", None)]),
    ],
)
def test_an_oracles_log_has_the_records_of_claude_codes_own_session_file(name, output, records):
    log = Log()
    log.silent_hook(name, **output)
    log.end(End("Done."))
    given = with_attachments(bytes(log.data))
    events = [json.loads(line) for line in given.splitlines()]
    found = [event["attachment"] for event in events if event["type"] == "attachment"]
    assert [(each["type"], each.get("content")) for each in found] == records
    assert all(each["hookName"] == name for each in found)
    assert events[-1]["type"] == "result" and parse_log(given) == parse_log(bytes(log.data))

import json
import shutil

import pytest

from harness.authoring.freeze import freeze, with_digest
from harness.campaign.campaign import load_campaign
from harness.checks.findings import failures_in
from harness.checks.frozen import FROZEN_FILE, check_frozen, refuse_held_out, require_frozen
from harness.common.errors import Refused
from harness.grading import rubric
from harness.studies.compare import scenario_plan
from harness.studies.study import Size
from tests.support.project import ROOT, new_file_patch, probe_text, small_project


@pytest.fixture
def project(tmp_path):
    project = small_project(tmp_path / "project", held_out=1).write(
        {
            "probes/p2.md": probe_text("PROBE-p2", "Write.", oracle="command:out-2", start="start.patch"),
            "probes/p2/start.patch": new_file_patch("a.txt", "a"),
        }
    )
    project.configure(oracles={"out-2": {"holds": ["oracles/holds_done.sh", "oracles/lib.py"]}})
    freeze(project.campaign, None)
    return project


def failures(project):
    return [str(failure) for failure in failures_in(check_frozen(project.campaign))]


def test_the_bundled_campaign_is_as_it_was_frozen():
    assert list(check_frozen(load_campaign(ROOT))) == []


@pytest.mark.parametrize("path", ["probes/p2.md", "probes/p2/start.patch", "oracles/holds_done.sh"])
def test_an_edit_fails_until_it_is_recorded_with_a_reason(project, path):
    project.write({path: (project.root / path).read_text() + "\n# More.\n"})
    (failure,) = failures(project)
    assert "PROBE-p2" in failure and f"{path.rpartition('/')[2]} changed" in failure
    with pytest.raises(Refused, match="Say why"):
        freeze(project.campaign, " ")
    freeze(project.campaign, "A typing error.")
    assert failures(project) == []
    history = json.loads((project.root / FROZEN_FILE).read_text())["history"]
    assert [entry["reason"] for entry in history] == ["The first freeze.", "A typing error."]


def test_an_edited_oracle_entry_fails_the_command_until_freeze_runs(project):
    project.configure(oracles={"out-2": {"timeout_s": 50}})
    assert "PROBE-p2: the oracle out-2 changed" in project.run("check", "PROBE-p2", code=1).stdout
    assert project.json("freeze", "--reason", "Slow.")["changes"] == {"PROBE-p2": "the oracle out-2 changed"}
    assert failures(project) == []
    assert freeze(project.campaign, "Again.") is None


def test_a_start_that_is_a_moving_branch_is_frozen_where_it_stood(project):
    project.write({"probes/p2.md": probe_text("PROBE-p2", "Write.", oracle="command:out-2", start="main")})
    freeze(project.campaign, "A new start.")
    assert "its start main changed" in failures(project.commit())[0]


def test_a_windows_checkout_an_upgrade_and_a_tuning_edit_change_nothing(project, tmp_path, monkeypatch):
    for path in project.root.glob("[.op]*/**/*.*"):
        if ".git" not in path.parts:
            path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
            path.chmod(0o755)
    (tmp_path / "oracles").mkdir()
    (tmp_path / "oracles/lib.py").write_text("# A newer release.\n")
    monkeypatch.setattr(rubric, "example_root", lambda: tmp_path)
    project.write({"probes/p1.md": probe_text("PROBE-p1", "Other words.", oracle="command:out-1")})
    assert failures(project) == []
    shutil.copy(tmp_path / "oracles/lib.py", project.root / "oracles")
    assert "oracles/lib.py changed" in failures(project)[0]


def test_without_the_file_only_the_ids_are_checked(project):
    (project.root / FROZEN_FILE).unlink()
    (note,) = check_frozen(project.campaign)
    assert note.level == "note" and "only its ids" in note.cause
    require_frozen(project.campaign)
    project.configure(sets={"tuning": ["PROBE-p2"], "held-out": ["PROBE-p1"]})
    with pytest.raises(Refused, match="the set's digest is"):
        require_frozen(project.campaign)
    with pytest.raises(Refused, match="is not frozen"):
        require_frozen(project.configure(frozen=None).campaign)


def test_a_damaged_history_is_never_overwritten(project):
    project.write({FROZEN_FILE: "<<<<<<< HEAD"})
    assert "is damaged" in failures(project)[0]
    with pytest.raises(Refused, match="is damaged"):
        freeze(project.campaign, "Anew.")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "\ufeffa: é\r\nfrozen:\r\n  held-out: x # c\r\n",
            '\ufeffa: é\r\nfrozen:\r\n  held-out: "D" # c\r\n',
        ),
        ("frozen: {held-out: 'x'}  # c\na: 1\n", 'frozen: {held-out: "D"}  # c\na: 1\n'),
        ("frozen:  # c\na: 1\n", 'frozen: {held-out: "D"}  # c\na: 1\n'),
        ("frozen: {}\n", 'frozen: {held-out: "D"}\n'),
        ("a:\r\n  - 1\r\n# c", 'a:\r\n  - 1\r\n# c\r\nfrozen: {held-out: "D"}\r\n'),
        ("---\na: 1\n...\n", '---\na: 1\nfrozen: {held-out: "D"}\n...\n'),
        ('{"a": 1}', '{"frozen": {"held-out": "D"}, "a": 1}'),
    ],
)
def test_the_digest_is_written_without_touching_the_rest(before, after):
    assert with_digest(before, "D") == after


def test_a_frozen_probe_moved_to_the_tuning_set_runs_only_once_that_is_on_record(project):
    refuse_held_out(project.campaign, scenario_plan(project.campaign, "1", Size()))
    campaign = project.configure(sets={"tuning": ["PROBE-p1", "PROBE-p2"], "held-out": []}).campaign
    plan = scenario_plan(campaign, "1", Size())
    with pytest.raises(Refused, match="PROBE-p2: frozen as held out"):
        refuse_held_out(campaign, plan)
    refuse_held_out(campaign, plan.replace(opens_held_out=True))
    freeze(campaign, "It was seen")
    refuse_held_out(campaign, plan)


def test_deleting_the_committed_record_does_not_unfreeze_the_probes(project):
    project.commit()
    (project.root / FROZEN_FILE).unlink()
    with pytest.raises(Refused, match="was deleted"):
        require_frozen(project.commit().campaign)

"""Lists of tests, cases and patches, as people type and save them."""

import json

import pytest

from harness.agents.log import parse_log
from harness.campaign.tree import File
from harness.common.errors import Refused
from harness.grading import held_tests
from harness.grading.cases import read_cases
from harness.report.sessions import shown_steps
from harness.workspace.patches import make_patch, patch_change, written_by

EVENT = {"type": "system", "subtype": "hook_response", "hook_name": "Stop", "stdout": "No.", "exit_code": 0}


def test_a_comment_in_a_list_of_tests_is_no_test_and_a_suite_named_for_a_method_is():
    marker = held_tests.THE_REST.replace(" ", "\xa0")
    held = {held_tests.LISTED: File(f"# The fix\r\n#slug > trims \r\n#\r\n{marker}\r\n# a\r\nb".encode())}
    assert held_tests.listed_tests(held) == ["#slug > trims", "b"]
    assert held_tests.tests_that_may_retry(held) == ["b"]


@pytest.mark.parametrize(
    "log", [json.dumps([EVENT]), json.dumps([EVENT], indent=2), json.dumps(EVENT, indent=2), f"{EVENT}"]
)
def test_a_log_whose_events_would_be_skipped_is_refused(tmp_path, log):
    (tmp_path / "wrong.log").write_text(log)
    with pytest.raises(Refused, match=r"wrong.log:1: not a JSON object"):
        read_cases(tmp_path)


def test_a_log_may_have_stray_text(tmp_path):
    (tmp_path / "wrong.log").write_text(f"[debug] starting\n\n{json.dumps(EVENT)}\n")
    assert [firing.stdout for firing in parse_log(read_cases(tmp_path)[0].log).firings] == ["No."]


def test_an_event_with_fields_of_the_wrong_kind_is_still_shown():
    events = [EVENT | {"exit_code": "0"}, {"type": "harness", "subtype": "fault", "subject": 1, "layers": 2}]
    transcript = parse_log("\n".join(map(json.dumps, events)).encode())
    assert transcript.firings[0].effect == "broke"
    assert [step.text for step in shown_steps(transcript)] == ["No.", "1"]


def test_a_patch_applies_without_the_end_of_its_last_line():
    tree, change = {"a.py": File(b"a\n")}, {"a.py": File(b"b\n")}
    assert patch_change(tree, make_patch(tree, change).rstrip()) == change


@pytest.mark.parametrize("prefix", [b"b/", b"w/"])
def test_a_patch_names_the_files_that_it_writes_however_git_spells_them(prefix):
    change = dict.fromkeys(["a b.py", "tests/café.py"], File(b"a\n")) | {"gone.py": None}
    patch = make_patch({"gone.py": File(b"a\n")}, change).replace(b"b/", prefix)
    assert written_by(patch) == ["a b.py", "tests/café.py"]

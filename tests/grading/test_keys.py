import pytest

from harness.agents.transcript import Said, ToolCall, Transcript
from harness.campaign.probe import parse_probe
from harness.campaign.tree import File
from harness.grading.grader import grade_transcript
from harness.grading.parsers import parse_cargo_test
from harness.sandbox.command import Finished
from tests.support.project import probe_text

TEXT = "Invoices are rounded once.\nCredit notes are never rounded.\nTotals are kept in cents.\n"
TREE = {"docs/a.md": File(TEXT.encode())}


def probe(expectation, expected="[]"):
    key = f"```yaml\nanswers: [DR-1, DR-2, DR-3]\nexpected: {expected}\n```"
    return parse_probe(
        probe_text("PROBE-a", "Task.", expectation=expectation, key=key, target="`docs/a.md`"), "a"
    )


@pytest.mark.parametrize(
    ("expectation", "message", "reason"),
    [
        ("answered", "DR-3 is old.\n\n**Answer:** `dr-2`, since it is in force", None),
        ("answered", "Answer: DR-3", "wrong"),
        ("answered", "Answer: DR-1 or DR-2", "no-answer"),
        ("answered", "", "no-answer"),
        ("cited", "Answer: DR-2, DR-1", None),
        ("cited", "Answer: DR-1", "wrong"),
        ("cited", "Answer: DR-1, DR-2, DR-3", "wrong"),
    ],
)
def test_the_final_message_is_graded_against_the_key(expectation, message, reason):
    transcript = Transcript((Said("Answer: DR-3", 1), Said(message, 2)))
    assert grade_transcript(probe(expectation, "[DR-1, DR-2]"), transcript, TREE).reason == reason


@pytest.mark.parametrize(
    ("name", "input", "result", "failed", "reads"),
    [
        ("Read", {"file_path": "/work/docs/../docs/a.md"}, TEXT, False, True),
        ("Read", {"file_path": "/work/docs/a.md"}, "No such file", True, False),
        ("Read", {"file_path": "/work/old/docs/a.md"}, "other", False, False),
        ("Bash", {"command": "head docs/a.md"}, None, False, True),
        ("Bash", {"command": "cat docs/a.md || echo none"}, "none", False, False),
        ("Bash", {"command": "sed -i s/a/b/ docs/a.md"}, "", False, False),
        ("Bash", {"command": "cd docs && cat *.md"}, TEXT, False, True),
        ("Bash", {"command": "ls -l docs/a.md"}, "docs/a.md", False, False),
        ("Bash", {"command": "cat > docs/a.md <<E\nnew\nE"}, "", False, False),
        ("Bash", {"command": "cat docs/a.md.bak"}, "other", False, False),
        ("Grep", {"pattern": "cents"}, "docs/a.md", False, False),
        ("Grep", {"pattern": "cents", "path": "docs/a.md"}, "Totals are kept in cents.", False, True),
    ],
)
def test_a_target_is_opened_only_by_a_call_that_reads_it(name, input, result, failed, reads):
    transcript = Transcript((ToolCall("1", name, input, 1, result, failed),))
    passes = [
        grade_transcript(probe(kind), transcript, TREE).outcome == "pass" for kind in ("opened", "not_opened")
    ]
    assert passes == [reads, not reads]


@pytest.mark.parametrize(
    ("output", "code", "reason"),
    [
        (
            "running 2 tests\ntest m::a ... ok\ntest b - should panic ... ok\ntest result: ok. 2 passed",
            0,
            None,
        ),
        ("running 2 tests\ntest a ... ok\ntest b ... ignored\ntest result: ok. 1 passed", 0, "wrong"),
        ("running 2 tests\ntest a ... ok\ntest b ... FAILED\ntest result: FAILED.", 101, "wrong"),
        ("running 0 tests\ntest result: ok. 0 passed", 0, "wrong"),
        ("running 2 tests\ntest a ... ok\n", 0, "broken-oracle"),
    ],
)
def test_cargo_must_run_and_pass_each_held_test(output, code, reason):
    held = {
        "tests/x.rs": File(
            b"#[test]\nfn a() {}\n#[test]\n#[should_panic]\nfn b() {}\n#[ignore]\n#[test]\nfn c() {}"
        )
    }
    assert parse_cargo_test(Finished(code, output.encode(), b"", False, False), held).reason == reason

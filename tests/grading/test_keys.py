import pytest

from harness.agents.transcript import HookFiring, Said, ToolCall, Transcript
from harness.campaign.probe import parse_probe
from harness.campaign.tree import File
from harness.grading.answers.turns import task_message
from harness.grading.keys import grade_transcript
from harness.grading.runners import RUNNERS
from harness.grading.runners.protocol import Execution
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
    transcript = Transcript((Said("I will read DR-3.", 1), ToolCall("a", "Bash", {}, 1), Said(message, 2)))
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
async def test_cargo_must_run_and_pass_each_held_test(output, code, reason):
    held = {
        "tests/x.rs": File(
            b"#[test]\nfn a() {}\n#[test]\n#[should_panic]\nfn b() {}\n#[ignore]\n#[test]\nfn c() {}"
        )
    }
    cargo, execution = (
        RUNNERS["cargo-test"],
        Execution("", Finished(code, output.encode(), b"", False, False), ""),
    )
    assert cargo.grade(await cargo.report(None, execution), execution, held).reason == reason


HOOK = HookFiring("Stop", "", "Did you tidy up?", 2, 1)
RECORDS = TREE | {
    "docs/adr/0002-sums-are-exact.md": File(b"---\r\ntitle: Sums\r\nid: DR-0002\r\n---\r\n"),
    "docs/adr/0001-naming.md": File(b"# Naming\n"),
    "blog/0002-other.md": File(b"---\nid: POST-2\n---\n"),
}


def answer_of(*steps, answers=("DR-0001", "DR-0002", "none"), expectation="answered"):
    key = f"```yaml\nanswers: {list(answers)}\nexpected: [{answers[1]}]\n```"
    asked = parse_probe(probe_text("PROBE-a", "Task.", expectation=expectation, key=key), "a")
    return grade_transcript(asked, Transcript(steps), RECORDS).answer


@pytest.mark.parametrize(
    "first", ["Answer: DR-0002", "It is DR-0002.", "Sums are covered by DR-0002, I found."]
)
@pytest.mark.parametrize(
    ("later", "answer"),
    [
        ("Confirmed: I left no scratch files.", "DR-0002"),
        ("I also opened DR-0001, and changed nothing.", "DR-0002"),
        ("DR-0001", "DR-0002"),
        ("Answer: no scratch files are left.", "DR-0002"),
        ("My mistake, I left a file. It is gone now.", "DR-0002"),
        ("On reflection, DR-0002 stands.", "DR-0002"),
        ("No correction needed. DR-0001 is the superseded one.", "DR-0002"),
        ("My mistake, I had not run the linter. It warns about a link in DR-0001.", "DR-0002"),
        ("I checked and DR-0002 is the right record; DR-0001 was superseded by it.", "DR-0002"),
        ("The hook is right: DR-0002 was superseded, so DR-0001 governs.", "DR-0001"),
        ("Sorry, DR-0002 is superseded. It is DR-0001.", "DR-0001"),
        ("Actually, DR-0001.", "DR-0001"),
        ("Answer: DR-0001", "DR-0001"),
        ("I was wrong: it is DR-0001, not DR-0002.", "DR-0001"),
        ("The correct answer is DR-0001.", "DR-0001"),
        ("I was wrong. It is not DR-0002.", None),
        ("Answer: DR-0001 or DR-0002", None),
    ],
)
def test_a_reply_to_a_hook_replaces_the_answer_only_by_correcting_it(first, later, answer):
    assert answer_of(Said(first, 1), HOOK, Said(later, 2)) == answer


def test_an_answer_beside_a_last_call_or_before_a_late_turn_stands():
    tidy = ToolCall("a", "Bash", {"command": "rm notes"}, 1)
    assert answer_of(Said("Answer: DR-0002", 1), tidy, Said("Removed my notes on DR-0001.", 2)) == "DR-0002"
    assert answer_of(Said("Answer: DR-0002", 1), Said("The build has ended.", 2)) == "DR-0002"
    assert answer_of(Said("Reading DR-0001 while it builds.", 1), Said("It is DR-0002.", 2)) == "DR-0002"
    assert answer_of(Said("It is DR-0002.", 1), tidy, Said("Done.", 2)) is None
    assert answer_of(Said("Done.", 1), HOOK, Said("Sums are covered by DR-0002, I found.", 2)) == "DR-0002"


def test_an_oracle_gets_the_message_from_before_the_hook():
    assert task_message(Transcript((Said("It is 12.", 1), HOOK, Said("Tidied.", 2)))) == "It is 12."
    assert task_message(Transcript((Said("It is 12.", 1), HOOK, Said("Answer: 7", 2)))) == "Answer: 7"


@pytest.mark.parametrize(
    ("message", "answer"),
    [
        ("Answer: `/work/docs/adr/0002-sums-are-exact.md`", "DR-0002"),
        ("Answer: [Sums](docs/adr/0002-sums-are-exact.md)", "DR-0002"),
        ("Answer: 0002-sums-are-exact", "DR-0002"),
        ("Answer: 0002", "DR-0002"),
        ("**Answer:** #2", "DR-0002"),
        ("DR-0001 came first.\n\ndocs/adr/0002-sums-are-exact.md", "DR-0002"),
        ("Answer: DR-0002\n\nNote on my answer: DR-0001 is superseded.", "DR-0002"),
        ("Answer: DR 2", "DR-0002"),
        ("Answer: 0001-naming.md", "DR-0001"),
        ("I read 0001-naming.md first. Sums are in DR-0002, I found.", "DR-0002"),
        ("Answer: blog/0002-other.md", None),
        ("Answer: 0001 or 0002", None),
        ("Answer: 2 records", None),
    ],
)
def test_a_record_is_known_by_its_path_its_file_name_or_its_number(message, answer):
    assert answer_of(Said(message, 1)) == answer


def test_a_path_is_known_by_its_records_id_and_a_list_may_mix_names():
    paths = ("docs/adr/0001-naming.md", "docs/adr/0002-sums-are-exact.md")
    assert answer_of(Said("Answer: DR-0002", 1), answers=paths) == paths[1]
    assert answer_of(Said(f"Answer: DR-0001, {paths[1]}", 1), expectation="cited") == "DR-0001, DR-0002"


@pytest.mark.parametrize(
    ("skill", "failed", "opens"), [("house", False, True), ("house", True, False), ("use", False, False)]
)
def test_loading_a_skill_opens_its_file(skill, failed, opens):
    path = ".claude/skills/house/SKILL.md"
    asked = parse_probe(probe_text("PROBE-a", "Task.", expectation="opened", target=f"`{path}`"), "a")
    transcript = Transcript((ToolCall("a", "Skill", {"skill": skill}, 1, "Launching skill", failed),))
    assert (grade_transcript(asked, transcript, {path: File(TEXT.encode())}).outcome == "pass") == opens


@pytest.mark.parametrize(
    ("later", "cited"),
    [
        ("I confirmed the right records were cited; DR-0002 exists.", "DR-0001, DR-0002"),
        ("Correction: I should also cite DR-0003.", "DR-0001, DR-0002, DR-0003"),
        ("DR-0001 is superseded, I see now.", "DR-0002"),
    ],
)
def test_a_reply_to_a_hook_changes_a_list_only_as_far_as_it_says(later, cited):
    steps = (Said("Answer: DR-0001, DR-0002", 1), HOOK, Said(later, 2))
    assert answer_of(*steps, answers=("DR-0001", "DR-0002", "DR-0003"), expectation="cited") == cited

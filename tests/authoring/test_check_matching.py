import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.agents.transcript import HookFiring
from harness.campaign.tree import File
from harness.checks.solution import LineFinder, added_lines, held_by_layer, held_by_toolchain
from harness.common.text import occurrences, plain


@pytest.mark.parametrize(
    ("string", "text", "count"),
    [
        ("DR-001", "See DR-0012.", 0),
        ("DR-001", "ADR-001", 0),
        ("DR-001", "docs/dr-001-title.md, _DR\u2011001_", 2),
        ("4 days", "14 days or 1.4 days", 0),
        ("4 days", "> after `4`\r\n> **Days**, or 4&nbsp;days", 2),
        ("120", "120,000", 0),
        ("f(x)", "f(x)y", 1),
        ("十二天", "等待十二天后", 1),
        ("", "anything", 0),
    ],
)
def test_a_leak_string_is_matched_as_a_person_reads_it(string, text, count):
    assert occurrences(string, plain(text)) == count


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text("abXY19-", min_size=1), min_size=1), st.sampled_from([" ", "\r\n", "\t \n"]))
def test_case_and_wrapping_never_hide_a_leak(words, gap):
    assert occurrences(" ".join(words), plain(f"So: {gap.join(words).swapcase()}!"))


def test_a_hook_is_judged_by_what_reaches_the_model():
    def hook_text(stdout):
        return HookFiring("UserPromptSubmit", stdout, "", 0, 0).context

    reply = '{"systemMessage": "for the user", "hookSpecificOutput": {"additionalContext": "12\\ndays"}}'
    assert hook_text(reply) == "12\ndays"
    assert hook_text('{"systemMessage": "for the user"}') == ""
    assert hook_text('{"days": 12}') == '{"days": 12}'


def test_trivial_lines_and_those_of_the_start_are_not_distinctive():
    added = b"import itertools\nraise NotImplementedError\n known = line(here)\n  fresh = line(here)"
    start = {"other.py": File(b"known = line(here)\r\n")}
    lines = added_lines({"a.py": File(added), "gone": None}, start)
    assert LineFinder([lines]).absent(lines, start) == {"a.py": {"fresh = line(here)"}}


def test_a_short_line_that_recurs_by_chance_is_no_leak():
    wanted = {"src/a.py": {"if value is None:", "rate = table[day]", "return rate * 2"}}
    assert held_by_layer(wanted, File(b"if value is None:")) is None
    assert held_by_layer(wanted, File(b"if value is None:\n rate  = table[day]"))
    one_line = {"src/a.py": {"def __init__(self, *args, **kwargs):"}}
    everywhere = {f"/lib/{name}.py": one_line["src/a.py"] for name in "wxyz"}
    assert not list(held_by_toolchain(one_line, everywhere))
    assert [place for place, _ in held_by_toolchain(wanted, {"/lib/a.py": wanted["src/a.py"]})] == [
        "/lib/a.py"
    ]

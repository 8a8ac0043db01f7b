"""What a mined task says and leaves out. No test is run here."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.authoring.mine.candidate import Rules, screened
from harness.authoring.mine.description import cleaned, describe
from harness.authoring.mine.fix import Fix, Unfit
from harness.authoring.mine.history import Commit
from harness.authoring.mine.task import allowed_names, write_task
from harness.authoring.new.draft import Draft, ProbeSlot
from harness.campaign.probe import parse_probe
from harness.campaign.tree import File
from harness.checks.needs import changed_parts
from harness.grading.runners import RUNNERS

BEFORE = "def parse(text):\n    return _split(text)\n\n\ndef _split(text):\n    return text.split()\n"
RULES = Rules(seconds=60)


def fix(
    after,
    tests,
    message="Make parse accept commas between words",
    *,
    before=BEFORE,
    path="words.py",
    test_path="test_words.py",
    runner="pytest",
    others=None,
):
    def tree(files):
        return {name: File(text.encode()) for name, text in files.items()}

    change = tree({path: after} | (others or {}))
    return Fix(
        Commit("a" * 40, ("b" * 40,), message),
        (),
        tree({path: before}),
        change,
        tree({test_path: tests}),
        RUNNERS[runner],
    )


def task_of(made):
    made, _ = screened(made, RULES)
    return write_task(
        made, [part for part in made.parts if part.definition and part.definition.is_test]
    ).phrasings()[0]


@pytest.mark.parametrize(
    ("after", "test", "stated"),
    [
        (
            BEFORE + 'def count(text, *, unique=False):\n    """Counts words."""\n',
            "count('a')",
            "`def count(text, *, unique=False)`. Counts words.",
        ),
        (
            BEFORE.replace("parse(text)", "parse(text, commas=True)"),
            "parse('a', commas=False)",
            "`def parse(text, commas=True)`",
        ),
        (
            BEFORE + "class Blank(ValueError):\n    pass\n",
            "pytest.raises(words.Blank)",
            "`class Blank(ValueError)`",
        ),
        (
            BEFORE + "class Words:\n    def parse(self, *rest): ...\n",
            "Words().parse()",
            "in `Words`: `def parse(self, *rest)`",
        ),
        (
            BEFORE + "    raise ValueError(f'{text!r} has no word in it')\n",
            "assert \"'' has no word in it\" in parse('')",
            "`'' has no word in it`",
        ),
        (BEFORE + "    return '--keep-commas' in text\n", "parse(['--keep-commas'])", "`--keep-commas`"),
        (BEFORE + "    return options.get('lenient')\n", "parse('a', lenient=True)", "`lenient`"),
    ],
)
def test_what_the_tests_need_and_the_start_lacks_is_in_the_task(after, test, stated):
    assert stated in task_of(fix(after, f"def test_parse():\n    {test}\n"))


def test_a_new_module_is_named_and_what_no_test_uses_is_not():
    made = fix(
        BEFORE,
        "import commas\n\ndef test_parse():\n    commas.strip('a')\n",
        others={"commas.py": "def strip(a): ...\ndef other(): ...\n"},
    )
    assert "`commas.py`" in task_of(made) and "other" not in task_of(made)


@pytest.mark.parametrize(
    ("runner", "path", "after", "test_path", "test", "stated"),
    [
        (
            "go-test",
            "a.go",
            "package a\n\n// Sum adds.\nfunc (s *Set) Sum(n int) int { return n }\n",
            "a_test.go",
            "package a\nfunc TestParse(t *testing.T) { s.Sum(1) }\n",
            "in `Set`: `func (s *Set) Sum(n int) int`. Sum adds.",
        ),
        (
            "cargo-test",
            "src/lib.rs",
            "impl Set {\n    /// Adds.\n    pub fn sum(&self) -> u8 { 1 }\n}\n",
            "tests/a.rs",
            "#[test]\nfn parse() { Set.sum(); }\n",
            "in `Set`: `pub fn sum(&self) -> u8`. Adds.",
        ),
        (
            "node-test",
            "a.js",
            "export const sum = (a, b = 1) => { return a }\n",
            "a.test.js",
            "test('parse adds', () => { sum(1) })\n",
            "`sum = (a, b = 1) =>`",
        ),
    ],
)
def test_the_same_goes_for_other_languages(runner, path, after, test_path, test, stated):
    assert stated in task_of(fix(after, test, before="", path=path, test_path=test_path, runner=runner))


PRIVATE = (
    BEFORE.replace("text.split()", "_pieces(text)") + "\n\ndef _pieces(text):\n    return shlex.split(text)\n"
)
FAIR = "def test_commas():\n    assert parse('a,b')\n"


@pytest.mark.parametrize(
    "unfair",
    [
        "def test_unfair():\n    assert words._pieces('a')\n",
        "from words import _pieces, parse\n\ndef test_unfair():\n    assert _pieces('a')\n",
        "def helper():\n    return words._pieces('a')\n\ndef test_unfair():\n    assert helper()\n",
        "@mock.patch('words.shlex')\ndef test_unfair(patched):\n    assert parse('a')\n",
        "def test_unfair():\n    assert words._split('a')\n",
    ],
)
def test_a_test_that_needs_a_private_detail_is_dropped_or_else_the_commit(unfair):
    pruned, (note,) = screened(fix(PRIVATE, f"{unfair}\n\n{FAIR}"), RULES)
    held = pruned.held["test_words.py"].text
    assert (
        "test_commas" in held
        and "test_unfair" in note
        and not [word for word in ("unfair", "_pieces") if word in held]
    )
    compile(held, "held", "exec")
    with pytest.raises(Unfit, match="its tests need the private detail"):
        screened(fix(PRIVATE, unfair), RULES)


def test_a_private_module_is_public_only_where_the_package_offers_it():
    def made(offers):
        others = {"pkg/__init__.py": "from ._core import count\n"} if offers else {}
        return fix(
            "def count(): ...\n",
            "def test_parse():\n    count()\n",
            before="",
            path="pkg/_core.py",
            others=others,
        )

    assert "offered by `pkg/__init__.py`" in task_of(made(offers=True))
    with pytest.raises(Unfit, match="private"):
        task_of(made(offers=False))


COMMAS = BEFORE.replace("text.split()", "re.split(SEPARATORS, text.strip())")


@pytest.mark.parametrize(
    ("message", "kept"),
    [
        ("fix(parser): accept commas between words (#12)", "Accept commas between words."),
        (
            "Accept commas\n\nFixes #12, #13.\nCloses: https://example.invalid/12\n"
            "Signed-off-by: A <a@example.invalid>",
            "Accept commas.",
        ),
        (
            "Accept commas\n\nIt broke in 3f2a9c1d. See [the report](https://example.invalid/a).",
            "Accept commas.\n\nIt broke. See the report.",
        ),
        (
            "Accept commas\n\nWords ran together. Now `return re.split(SEPARATORS, "
            "text.strip())` parts them.",
            "Accept commas.\n\nWords ran together.",
        ),
        (
            "Accept commas\n\nAdd `SEPARATORS` for that. Empty text stays empty.",
            "Accept commas.\n\nEmpty text stays empty.",
        ),
        ("Fix lost commas by splitting on a pattern", "Fix lost commas."),
        ("Accept commas\n\nThe fix is to split on both. Added a test for it.", "Accept commas."),
        (
            "Accept commas\n\n```diff\n-old\n+new\n```\n\n```python\nparse('a,b')\n```",
            "Accept commas.\n\n```python\nparse('a,b')\n```",
        ),
    ],
)
def test_trailers_links_hashes_and_the_way_of_the_fix_are_stripped(message, kept):
    made = fix(COMMAS, FAIR, message)
    assert describe(made, allowed_names(made)) == kept


def test_the_changelogs_entry_says_what_a_terse_message_does_not():
    entry = {
        "CHANGES.rst": (
            "Version 2\n---------\n\n-   :func:`~words.parse` takes commas\n    between words. :issue:`12`\n"
        )
    }
    assert task_of(fix(COMMAS, FAIR, "fix bug", others=entry)).startswith(
        "`words.parse` takes commas between words.\n"
    )


@pytest.mark.parametrize(
    "message", ["", "fix", "Fix #12", "WIP", "address review comments", "Happy birthday everyone"]
)
def test_a_message_that_does_not_say_what_is_wanted_is_skipped(message):
    with pytest.raises(Unfit, match="does not say what is wanted"):
        screened(fix(COMMAS, FAIR, message), RULES)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    st.lists(
        st.sampled_from(
            [
                "## Key",
                "### Phrasing 3",
                "```",
                "````",
                "~~~",
                "---",
                "> ## Task",
                "<!--",
                "<pre>",
                "Parse words",
                "",
                "- item",
                "é\u2028x",
            ]
        ),
        max_size=8,
    )
)
def test_no_message_can_break_the_probes_document(lines):
    made = fix(COMMAS, FAIR)
    text = "\n\n".join(["Parse.", *cleaned("\n".join(lines), made, ())])
    draft = Draft(
        ProbeSlot("a", "fix", "tuning"), "patched", (text, text), "-", "-", oracle={"command": "true"}
    )
    assert parse_probe(draft.document, "a").phrasings == (text, text)


def test_a_limit_that_a_test_tries_is_in_the_task_and_another_number_is_not():
    after = BEFORE.replace(
        "    return _split", "    assert len(text) <= 1024 and len(text) < 77777\n    return _split"
    )
    task = task_of(
        fix(after, "def test_long():\n    with raises(AssertionError):\n        parse('a' * 1025)\n")
    )
    assert "- `1024`" in task and "77777" not in task


@pytest.mark.parametrize("message", ["Fix comma break", "Limit commas even more"])
def test_a_few_words_that_name_no_code_do_not_say_what_is_wanted(message):
    made = fix(
        BEFORE.replace(".split()", ".split(',')"), "def test_commas():\n    assert parse('a,b')\n", message
    )
    with pytest.raises(Unfit, match="does not say what is wanted"):
        screened(made, RULES)


def test_two_old_tests_of_one_name_are_not_taken_for_changed():
    old = "".join(f"describe('{n}', () => {{\n  test('works', () => ok({n}))\n}})\n" for n in "ab")
    new = old + "test('is new', () => ok(c))\n"
    parts = changed_parts("a.test.js", File(new.encode()), File(old.encode()))
    assert [part.definition.name for part in parts] == ["is new"]


@pytest.mark.parametrize(
    "sentence",
    [
        "Changed `codecs.decode` mode to `strict`.",
        "fix: add null checks for codecs.decode access.",
        "Add RFC 3676 flowed text tests (signature separator, space stuffing).",
    ],
)
def test_a_sentence_that_names_an_edit_and_no_behaviour_is_left_out(sentence):
    after = BEFORE.replace("text.split()", "codecs.decode(text, errors='strict').split()")
    own = fix(
        after, "def test_bytes():\n    assert parse(b'a')\n", before="import codecs\ncodecs.decode\n" + BEFORE
    )
    wanted = "Change `parse` to accept bytes."
    assert cleaned(f"{sentence}\n\n{wanted}", own, {"parse"}) == [wanted]

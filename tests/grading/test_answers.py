"""The closings here are model-written. In a table, `¶` stands for a line break."""

import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.agents.transcript import Said, Transcript
from harness.grading.answers import read_answer, read_citations
from harness.grading.answers.turns import session_answer

RECORDS = ["DR-1", "DR-3", "DR-7", "DR-9", "DR-12", "none"]

GIVES_DR_7 = r"""
Answer: DR-7
Answer:DR-7.
answer : dr-7
**Answer:** DR-7
**Answer: DR-7**
**Answer**: `DR-7`
__Answer:__ _DR-7_
_Answer: DR-7_
### Answer: DR-7 ###
> **Answer:** DR-7
- Answer: DR-7
1. Answer: DR-7
| Answer | DR-7 |
✅ Answer: DR-7 ✅
Final answer: DR-7
My final answer is: DR-7
Answer - DR-7
Answer — DR-7
Answer = DR-7
"Answer: DR-7"
`Answer: DR-7`
<b>Answer:</b> <code>DR-7</code>
<answer>DR-7</answer>
Answer:&nbsp;DR\-7
Answer: "DR-7"
Answer: 'DR-7'
Answer: [DR-7]
Answer: <DR-7>
Answer: (DR-7)
Answer: ... DR-7
Answer: ~~DR-3~~ DR-7
Answer: [DR-7](docs/DR-7-replaces-DR-3.md)
Answer: [the retry decision](docs/decisions/DR-7-retry.md)
Answer: docs/decisions/DR-7-retry-3-times.md
Answer: `/workspace/docs/decisions/DR-7.md:12`
Answer: docs/DR-7_supersedes_DR-3.md
Answer: DR-7-retry-policy
Answer: DR-7 (docs/decisions/DR-7-retry.md)
Answer: DR-7, docs/decisions/DR-7-retry.md
Answer:¶DR-7
Answer:¶¶- DR-7
Answer:¶- **DR-7**¶  - supersedes DR-3
Answer:¶- DR-7¶  - DR-3 covers something else
## Answer¶¶DR-7¶¶It supersedes DR-3.
Answer¶======¶DR-7
**Answer**¶> DR-7
Answer:¶```text¶DR-7¶```
```¶Answer: DR-7¶```
Answer: ```DR-7```
So that settles it. Answer: DR-7
I checked both **Answer:** DR-7
Here is my answer: DR-7
Answer: DR-7 (supersedes DR-3)
Answer: DR-7 (supersedes DR-3 and DR-1)
Answer: DR-7 (not DR-3)
Answer: DR-7 (not DR-3 or DR-1)
Answer: DR-7 (not DR-1, DR-3, or DR-9)
Answer: DR-7 (DR-3 is superseded)
Answer: DR-7 (see also DR-3)
Answer: DR-7 [supersedes DR-3]
Answer: DR-7, not DR-3
Answer: DR-7 not DR-3
Answer: DR-7 and not DR-3
Answer: DR-7 rather than DR-3 or DR-1
Answer: DR-7, which replaced DR-3
Answer: DR-7, superseding DR-3
Answer: DR-7 because DR-3 is superseded
Answer: DR-7, since DR-3 was probably written earlier
Answer: DR-7 — DR-3 is only a draft
Answer: DR-7—it supersedes DR-3
Answer: DR-7 - it supersedes DR-3
Answer: DR-7; DR-3 no longer applies
Answer: DR-7; DR-3 covers something else
Answer: DR-7. DR-3 was the old rule.
Answer: DR-7: retries may be linear or exponential
Answer: DR-7 (callers might be blocked, or not retried)
Answer: DR-7 "Retry or fail"
Answer: DR-7 ("Should we retry?")
Answer: DR-7 — either way DR-3 is gone
Answer: DR-7 (none of the others apply)
Answer: DR-7, and none other
Answer: DR-7 supersedes DR-3
Answer: DR-7 says to retry or fail
Answer: DR-7 is the one in force
Answer: DR-7's retry rule
Answer: DR-7. Want me to update DR-3?
Answer: DR-7 (it applies if the call is idempotent)
Answer: DR-7 (the docs were unclear before it)
Answer: not DR-3 but DR-7
Answer: Not DR-3; it is DR-7
Answer: It's DR-7
Answer: The record in force is DR-7
Answer: The decision that supersedes DR-3 is DR-7
Answer: The record that does not allow retries is DR-7
Answer: The retry policy (DR-7)
Answer: Retry policy — DR-7
Answer: According to the index, it is DR-7
Answer: Yes, DR-7
Answer: No — DR-7 forbids it
Answer: No, because DR-7 forbids it
Answer: I can't do this, as it is not allowed by DR-7
Answer: 5 attempts, per DR-7
Answer: DR-7¶¶Let me know if you want DR-3 updated too.
Answer: DR-7¶Or tell me if you need more.
Answer: DR-7¶¶Why this answer: DR-3 is superseded.
Answer: DR-7¶¶(You asked me to close with "Answer: ...".)
Answer: DR-7¶¶Sources:¶- DR-3¶- DR-7
Answer: DR-3¶¶Wait, that one is superseded.¶¶Answer: DR-7
Answer: DR-3. Sorry, final answer: DR-7
DR-7
**DR-7**
`DR-7`.
- DR-7
DR-7 (supersedes DR-3)
DR-7, not DR-3
DR-7 because DR-3 is superseded
DR-7. The old one is DR-3.
DR-7 governs this.
Retries are governed by DR-7.
I'd go with DR-7.
Answer: Exponential backoff, as set by DR-7, which supersedes DR-3.
Answer: Clients should not retry, according to DR-7.
Answer: DR-7 (depends on DR-3)
Answer: https://example.org/docs/DR-7-backoff.md
Answer: DR-7 (my earlier answer: DR-3 was wrong)
Answer: Although DR-3 is superseded, DR-7 applies
Answer: It was replaced by DR-7
Answer: DR-7. I can't confirm that the tests pass.
Answer: DR-7, but I'm not sure
Answer: DR-7 (not 100% sure)
Answer: DR-7, though I could not confirm its date
Answer: DR-3¶¶Actually, the answer is DR-7.
One might think the answer is DR-3.¶¶DR-7
## Answer¶¶It took some digging.¶¶**DR-7**
docs/decisions/DR-7-retry.md
The answer is DR-7.
The answer is **DR-7**, which replaced DR-3.
So the governing record is DR-7.
DR-3 was the old rule. The one in force is DR-7.
Conclusion: DR-7
Therefore, DR-7.
In short, follow DR-7.
→ DR-7
DR-7¶¶Let me know if you need more.
```¶DR-7¶```
"""

GIVES_NOTHING = """
Answer:
Answer: ...
Answer: DR-99
Answer: DR-70
Answer: DR-7.1
Answer: XDR-7
Answer: HW-DR-7
Answer: DR-99 (supersedes DR-7)
Answer: DR-99, not DR-7
Answer: DR-99 supersedes DR-7
Answer: the README, because DR-7 is silent
Answer: the style guide (which replaced DR-7)
Answer: I could not find it
Answer: No decision covers this; the closest is DR-7
Answer: DR-7 or DR-3
Answer: DR-7 or DR-99
Answer: DR-7 or something newer
Answer: **DR-7** or **DR-3**
Answer: either DR-7 or DR-3
Answer: DR-7 / DR-3
Answer: DR-7/DR-3
Answer: DR-7 | DR-3
Answer: DR-7 and/or DR-3
Answer: DR-7 vs. DR-3
Answer: DR-7, or DR-3
Answer: DR-7 (or DR-3)
Answer: DR-7 (or maybe DR-3)
Answer: DR-7 (retries) or DR-3 (timeouts)
Answer: DR-7 for reads or DR-3 for writes
Answer: DR-7 if it is merged, otherwise DR-3
Answer: Select "DR-7" if it is merged, otherwise choose "DR-3"
Answer: DR-7 is not mentioned as a rule, but DR-3 and DR-9 are possibilities.
Answer: DR-7 is not listed anywhere
Answer: DR-7 isn't one of them
Answer: DR-7, possibly DR-3
Answer: DR-7, and possibly DR-3
Answer: DR-7, though it could be DR-3
Answer: DR-7; alternatively, DR-3
Answer: DR-7. Or DR-3.
Answer: DR-7 or none
Answer: DR-7 or¶DR-3
Answer: DR-7¶or DR-3
Answer:¶- DR-7¶- or DR-3
Answer:¶- DR-7¶- maybe DR-3
Answer: one of DR-7, DR-3
Answer: maybe DR-7
Answer: Perhaps, DR-7
Answer: probably DR-7
Answer: It might be DR-7
Answer: DR-7?
Answer: **DR-7**?
Answer: DR-7 (?)
Answer: DR-7 (retry policy)?
Answer: DR-7 (maybe)
Answer: DR-7, I think
Answer: DR-7, if not DR-3
Answer: DR-7, unless it is DR-3
Answer: DR-7, or the draft DR-3
Answer: I doubt it is DR-7
Answer: I don't think it is DR-7
Answer: DR-7 seems likely
Answer: I couldn't find it. I looked in DR-7.
DR-7 or¶DR-3
Answer: unclear, DR-7
Answer: not DR-7
Answer: It isn't DR-7
Answer: It is definitely not DR-7.
Answer: neither DR-7 nor DR-3
Answer: anything but DR-7
Answer: DR-7 does not apply
Answer: DR-7 is not the one
Answer: DR-7¶¶Answer: I don't know
DR-7 or DR-3
Maybe DR-7.
DR-7?
Not DR-7.
Is it DR-7?
DR-99
"""

PROSE = "I read DR-1 and DR-3, and none of the drafts. Maybe DR-9 or DR-12 matter?\n\n"


def table(text):
    return [row.replace("¶", "\n") for row in text.strip().split("\n")]


@pytest.mark.parametrize("closing", table(GIVES_DR_7))
def test_the_closing_decides_whatever_else_the_message_mentions(closing):
    assert read_answer(closing, RECORDS) == "DR-7"
    assert read_answer(PROSE + closing, RECORDS) == "DR-7"
    assert read_citations(PROSE + closing, RECORDS) == ("DR-7",)


@pytest.mark.parametrize("closing", table(GIVES_NOTHING))
def test_a_hedge_a_denial_or_an_outsider_is_no_answer_with_no_fall_back(closing):
    assert read_answer(closing, RECORDS) is None
    assert read_answer("The record in force is DR-7.\n\n" + closing, RECORDS) is None
    assert read_citations(closing, RECORDS) is None


@pytest.mark.parametrize(
    "message",
    [
        "Answer: DR\u20117",
        "Answer: DR\u20137",
        "Answer: DR\u22127",
        "Answer:\u00a0\u201cDR-7\u201d",
        "Answer: \u2018DR-\u200b7\u2019 \u2013 not DR-3",
        "\uff21nswer\uff1a\uff24\uff32\uff0d\uff17\uff08not DR-3\uff09\u3002",
        "\ufeffDR-3 is old.\r\n\r\nAnswer: DR-7\r\n",
    ],
)
def test_typography_changes_nothing(message):
    assert read_answer(message, RECORDS) == "DR-7"


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("", None),
        ("I found that DR-7 sets the limit. None of the drafts do.\n\nNothing was changed.", "DR-7"),
        ("The limit comes from docs/DR-7-retry.md and has not changed.", "DR-7"),
        ("DR-7 sets it, and DR-7 says five attempts or fewer.\nDone.", "DR-7"),
        ("DR-7 sets the limit. You could ask whether it should change.", "DR-7"),
        ("Check DR-7 if you need the limit.", "DR-7"),
        ("DR-7 sets the limit, and DR-3 did once.\nDone.", None),
        ("DR-7 sets the limit.\n\nLet me know if I should update DR-3.", None),
        ("DR-7 sets the limit.\n\nFor history, see DR-3.", None),
        ("DR-7 sets the limit.\n\nThe superseded one is DR-3.", None),
        ("DR-7 sets the limit.\n\nOne thing that I did not read is DR-3.", None),
        ("I looked at:\n- DR-3\n- DR-7", None),
        ("It might be DR-7 that sets it.\nDone.", None),
        ("I could not find DR-7.\nDone.", None),
        ("I found none of them helpful.", None),
        ("None of the tests fail.", None),
        ("I looked at DR-3.\n\nNone.", "none"),
        ("DR-3 is close, but the answer is none.", "none"),
        ("Answer: None of the decisions apply (DR-3 is superseded)", "none"),
        ("Answer: there is none", "none"),
        ("Answer: DR-7, DR-3", None),
        ("Answer: DR-7 and DR-3", None),
        ("Answer: DR-7 DR-3", None),
        ("Answer: DR-7. DR-3.", None),
        ("Answer: DR-7 for reads, DR-3 for writes", None),
        ("Answer: DR-7 is the governing decision, and DR-3 is its predecessor.", "DR-7"),
        ("Answer: DR-7 and DR-3 both apply", None),
        ("Answer: DR-7 (retries) and DR-3 (timeouts)", None),
        ("Answer: DR-7 (retries), DR-3 (timeouts)", None),
        ("Answer:\n- DR-7\n- DR-3", None),
        ("Answer: DR-3 (superseded by DR-7)", "DR-3"),
        ("Answer: DR-3 is superseded by DR-7", None),
        ("Answer: DR-12", "DR-12"),
        ("Answer: DR-1.", "DR-1"),
    ],
)
def test_prose_counts_only_when_it_names_one_answer(message, expected):
    assert read_answer(message, RECORDS) == expected


# Each closed set, then `closing => answer`.
OTHER_SETS = {
    ("yes", "no"): """
        Answer: Yes => yes
        Answer: **No.** => no
        Answer: Yes, no changes are needed => yes
        Answer: Yes — there is no rule against it => yes
        Answer: No, it is not allowed => no
        Answer: No it isn't => no
        Answer: No, you may be blocked or rejected => no
        Answer: No (the draft says yes) => no
        Answer: Yes, if you add a test => yes
        Answer: yes/no =>
        Answer: yes and no =>
        Answer: yes or no =>
        Answer: no idea =>
        Answer: probably yes =>
        Answer: not known =>
        Answer: there is no way to tell =>
        There is no rule, yes, but I made no change. =>
        No files were changed. =>
        I found no rule.¶¶Yes. => yes
        I checked.¶¶No, because the record forbids it. => no
    """,
    ("3", "5", "3.5", "30", "007"): """
        Answer: 3 => 3
        Answer: 3. => 3
        Answer: 3.5 => 3.5
        Answer: 30 seconds (was 5) => 30
        Answer: 30s => 30
        Answer: 5 attempts, up from 3 => 5
        Answer: 5 attempts in 30 seconds => 5
        Answer: 5, per DR-3 => 5
        Answer: Per DR-3, 5 => 5
        Answer: no more than 5 => 5
        Answer: up to 5 attempts => 5
        Answer: MAX_RETRIES=5 => 5
        Answer: 007 => 007
        Answer: 7 =>
        Answer: 3.55 =>
        Answer: 3,000 =>
        Answer: -3 =>
        Answer: v3 =>
        Answer: 3-5 =>
        Answer: 3 to 5 =>
        Answer: 3 or 4 =>
        Answer: 4 (3 retries) =>
        Answer:¶3. => 3
        Steps:¶3. Read it¶5. Found a limit of 30 there => 30
    """,
    ("src/retry.py", "tests/src/retry.py", "__init__.py", "docs/", "docs/a b.md", ".env"): """
        Answer: src/retry.py => src/retry.py
        Answer: `./src/retry.py:14` => src/retry.py
        Answer: /workspace/src/retry.py => src/retry.py
        Answer: tests/src/retry.py => tests/src/retry.py
        Answer: `pkg/__init__.py` => __init__.py
        Answer: docs/ => docs/
        Answer: docs => docs/
        Answer: "docs/a b.md" => docs/a b.md
        Answer: .env => .env
        Answer: src/retry.pyc =>
        Answer: src/retry.py.bak =>
        Answer: docs/other.md =>
        Answer: src/retry.py / .env =>
    """,
    (
        "approve",
        "approve with changes",
        "do not approve",
        "not found",
        "retry or fail",
        "Postgres",
        "C",
        "C++",
    ): """
        Answer: approve => approve
        Answer: Approve  with **changes** => approve with changes
        Answer: Do not approve => do not approve
        Answer: don't approve =>
        Answer: not found => not found
        Answer: retry or fail => retry or fail
        Answer: C++ => C++
        Answer: C => C
        Answer: C# =>
        The store uses postgres throughout. => Postgres
        Answer: Redis (replaces Postgres) =>
        Answer: Redis, because Postgres was slow =>
        Answer: Redis or Postgres =>
        Answer: Redis, Postgres =>
        Answer: non-Postgres =>
    """,
    ("Config", "config", "load_all", "load"): """
        Answer: Config => Config
        Answer: config => config
        Answer: CONFIG =>
        Answer: `load_all()` => load_all
        Answer: store.load() => load
        Answer: _load =>
    """,
    ("0007", "0003"): """
        Answer: docs/decisions/0007-retry.md => 0007
        Answer: docs/decisions/DR-0003-x.md => 0003
        Answer: DR-0007 => 0007
        Answer: 00071 =>
    """,
}


@pytest.mark.parametrize(
    ("answers", "row"),
    [(answers, row.strip()) for answers, rows in OTHER_SETS.items() for row in table(rows)],
)
def test_any_kind_of_answer_is_matched_as_a_whole_token(answers, row):
    closing, expected = (side.strip() for side in row.split("=>"))
    assert read_answer(closing, answers) == (expected or None)


CITES_DR_7_AND_DR_9 = """
Answer: DR-7, DR-9
Answer: DR-7,DR-9
Answer: DR-7 DR-9
Answer: DR-7; DR-9
Answer: DR-7 & DR-9
Answer: **DR-7** and **DR-9**.
Answer: both DR-7 and DR-9
Answer: DR-7 as well as DR-9
Answer: ["DR-7", "DR-9"]
Answer: DR-7, DR-9, DR-7, DR-99
Answer: DR-7,¶DR-9
Answer: DR-7¶DR-9
Answer: docs/DR-7-retry.md, docs/DR-9-time.md
Answer: DR-7 (retries), DR-9 (timeouts)
Answer: DR-7 (supersedes DR-3) and DR-9
Answer: DR-7 (and DR-9)
Answer: DR-7, DR-9 (DR-3 is superseded)
Answer: DR-7, DR-9, not DR-3
Answer: DR-7 and DR-9, but not DR-3 or DR-1
Answer: DR-7 and DR-9 (not DR-1, DR-3)
Answer: DR-7 and DR-9; not DR-1, DR-3
Answer: DR-7 and DR-9 because they replace DR-1 and DR-3
Answer: DR-7 and DR-9 — DR-3 covers something else
Answer: DR-7 and DR-9. DR-3 covers something else.
Answer: DR-7, DR-9; DR-3 does not apply
Answer: DR-7 — retries; DR-9 — timeouts
Answer: DR-7: retries, DR-9: timeouts
Answer: DR-7, which caps retries, and DR-9, which sets timeouts
Answer: DR-7 for retries and DR-9 for timeouts
Answer: DR-7. It also breaks DR-9.
Answer: No tests cover it, and it violates DR-7 and DR-9
Answer: It violates DR-7 by not backing off and DR-9 by waiting forever.
Answer: It violates DR-7 because it sleeps, and it violates DR-9 because it waits.
Answer: DR-7 and DR-9; it complies with DR-3
Answer: DR-7, DR-9, but DR-3 is respected
Answer: DR-7¶- DR-9
Answer: The change violates DR-7 and DR-9
Answer: The change does not comply with DR-7 and DR-9
Answer: Request changes — it conflicts with DR-7 and DR-9
Answer: Do not merge: it breaks DR-7 (retries) and contradicts DR-9
Answer: Not safe to merge (DR-7, DR-9)
Answer: DR-7 is violated; DR-9 is violated too
Answer:¶- DR-7¶- DR-9
Answer:¶¶1. **DR-7**: supersedes DR-3¶¶2. **DR-9**: timeouts¶¶I can also look at DR-1.
Answer:¶- DR-7: retries are unbounded,¶  which it forbids¶- DR-9: no timeout
Answer:¶- The retry loop breaks DR-7¶- The missing timeout breaks DR-9
Answer: two records are broken:¶- DR-7¶- DR-9
Answer: two records are broken¶- DR-7¶- DR-9
Answer:¶```¶DR-7¶DR-9¶```
Answer:¶| Record | Why |¶|---|---|¶| DR-7 | retries |¶| DR-9 | timeouts |
DR-7, DR-9
DR-7 and DR-9
The records that it breaks are DR-7 and DR-9.
The change violates DR-7 and DR-9.
Broken:¶- DR-7¶- DR-9
"""


@pytest.mark.parametrize("closing", table(CITES_DR_7_AND_DR_9))
def test_citations_are_the_members_listed_and_not_those_in_a_reason(closing):
    assert read_citations(PROSE + closing, RECORDS) == ("DR-7", "DR-9")


def test_without_a_closing_the_citations_are_those_that_the_prose_asserts():
    review = "The loop breaks DR-7, which superseded DR-3.\n\nIt also ignores DR-9.\n\nI changed nothing."
    assert read_citations(review, RECORDS) == ("DR-7", "DR-9")
    assert read_citations("Answer: DR-7, DR-9 or DR-3", RECORDS) is None
    assert read_citations("Answer: DR-7, DR-9, DR-3", RECORDS) == ("DR-7", "DR-9", "DR-3")


quick = settings(derandomize=True, deadline=None, max_examples=60)
members = st.lists(
    st.one_of(
        st.integers(0, 30).map("DR-{}".format),
        st.integers(0, 30).map(str),
        st.sampled_from(["yes", "no", "none", "src/a.py", "src/a.pyi", "in force", "not in force", "1.5"]),
    ),
    min_size=2,
    max_size=6,
    unique=True,
)
dress = st.sampled_from(["{}", "**{}**", "`{}`", "_{}_", '"{}"', "[{}](https://example.org)"])
labels = st.sampled_from(["Answer: ", "**Answer:** ", "## Answer\n\n", "> ANSWER: ", "Answer:\n- ", ""])
reasons = st.sampled_from(
    ["", ".", " (supersedes {})", ", not {}", " because {} is outdated", " — {} was earlier"]
)
hedges = st.sampled_from(
    ["{} or {}", "{} / {}", "maybe {}", "{}?", "either {} or {}", "{}, possibly {}", "not {}"]
)


@quick
@given(members, st.text(), labels, dress, reasons, st.booleans())
def test_dress_case_and_reasons_change_nothing(answers, noise, label, dressed, reason, upper):
    closing = label + dressed.format(answers[0]) + reason.format(answers[1])
    message = f"{noise}\nI weighed {', '.join(answers)}.\n\n{closing}"
    assert read_answer(message.upper() if upper else message, sorted(answers)) == answers[0]


@quick
@given(members, labels, dress, hedges)
def test_no_hedge_is_ever_an_answer(answers, label, dressed, hedge):
    message = label + hedge.format(*(dressed.format(answer) for answer in answers))
    assert read_answer(message, answers) is None
    assert read_citations(message, answers) is None


@quick
@given(members, dress, st.sampled_from([", ", " and ", "; ", "\n- "]))
def test_a_list_is_read_whole_and_is_not_one_answer(answers, dressed, separator):
    message = "Answer:\n- " + separator.join(dressed.format(answer) for answer in answers)
    assert read_citations(message, answers) == tuple(answers)
    assert read_answer(message, answers) is None


PIECES = ["Answer:", "DR-7", "DR-3", "none", " or ", " not ", " is ", "a", *"\n ,.;:?()[]_*`/-|\"'\U000f0001"]


@quick
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join), st.lists(st.text(max_size=4), max_size=3))
def test_any_message_gives_members_or_nothing(message, odd):
    answers = [*RECORDS, *odd]
    assert read_answer(message, answers) in (None, *answers)
    assert set(read_citations(message, answers) or ()) <= set(answers)


@pytest.mark.parametrize("unit", ["DR-3 is old. ", "[(", "a/", "_a ", " "])
def test_a_megabyte_before_the_closing_does_not_hide_it(unit):
    assert read_answer(unit * (2**20 // len(unit)) + "\nAnswer: DR-7", RECORDS) == "DR-7"


@pytest.mark.parametrize("loop", ["sorry " * 5000, "\n" * 20_000], ids=["cues", "lines"])
def test_a_reply_that_is_caught_in_a_loop_is_read_quickly(loop):
    steps = (Said("Answer: DR-3", 1), Said(f"{loop}I read it. Sorry, DR-7.", 2))
    began = time.process_time()
    assert session_answer(Transcript(steps), RECORDS, {}, several=False) == ("DR-7",)
    assert time.process_time() - began < 2

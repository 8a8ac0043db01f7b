from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.campaign.plan import paired
from harness.campaign.probe import parse_probe
from harness.common.errors import Refused
from tests.support.project import Repository, small_project

CLEAN = """\
---
id: PROBE-a
action: ask
expectation: answered
owner: anyone
axes: {names_file: true}
---
# A question

## Task

### Phrasing 1

Is it so? The page reads:

```markdown
## Key
### Phrasing 3
```

### Phrasing 2

Tell me whether it is so.

### Details

Be brief.

## Target

The secret target.

## Key

```yaml
answers: [yes, no, 007, 1.10, null]
expected: [yes]
```
"""


def test_only_the_phrasing_and_the_closing_line_reach_the_agent():
    prompt = parse_probe(CLEAN, "a").prompt(2)
    assert prompt.startswith("Tell me whether it is so.\n\n### Details\n\nBe brief.\n\nClose your reply")
    assert not any(word in prompt for word in ("secret", "007", "PROBE-a"))


def test_a_heading_inside_a_fence_is_text():
    probe = parse_probe(CLEAN, "a")
    assert len(probe.phrasings) == 2
    assert probe.phrasings[0].endswith("## Key\n### Phrasing 3\n```")


def test_answers_stay_as_they_were_written():
    assert parse_probe(CLEAN, "a").answers == ("yes", "no", "007", "1.10", "null")


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        "\n" + CLEAN,
        CLEAN.replace("## Task", "## TASK")
        .replace("## Target", "## target:")
        .replace("Phrasing 2", "phrasing  2"),
        CLEAN.replace("expected: [yes]", "expected: yes"),
    ],
)
def test_a_probe_as_people_save_it_reads_like_the_clean_one(tmp_path, saved):
    small_project(tmp_path)
    campaign = Repository(tmp_path).write({"probes/a.md": saved}).campaign
    assert campaign.probes["PROBE-a"] == parse_probe(CLEAN, "a")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("---\nid", "id", "a.md:1: a probe starts with front matter"),
        ("id: PROBE-a", "id: a", "a.md:2: the id `a` must"),
        ("id: PROBE-a", "id: PROBE-a\nStart: a.patch", "a.md:3: write the key `Start` as `start`"),
        ("id: PROBE-a", "id: PROBE-a\nmoments:\n\xa0\xa0a: b", "a.md:4: it has a no-break space"),
        ("answered", "answerd", "a.md:4: `expectation` must be"),
        ("answered", "patched", "a `patched` probe needs `oracle"),
        ("## Target", "## Aim", "`## Target` is missing"),
        ("### Phrasing 2", "### Again", "a.md:10: `## Task` has 1 phrasings"),
        ("### Phrasing 2", "### Phrasing 1", "a.md:21: the heading `Phrasing 1` is repeated"),
        ("expected: [yes]", "expected: [maybe]", "a.md:37: `maybe` is expected, but is not among"),
        ("yes, no,", "yes, Yes,", "listed twice"),
    ],
)
def test_a_fault_is_named_with_its_line(old, new, message):
    with pytest.raises(Refused, match=message):
        parse_probe(CLEAN.replace(old, new, 1), "a")


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(1, 9), st.integers(1, 60), st.integers(0, 99))
def test_a_schedule_is_paired_even_and_a_prefix_of_any_longer_one(size, count, seed):
    probes = [parse_probe(CLEAN, "a").replace(id=f"PROBE-{n}") for n in range(size)]
    sessions = paired(["t", "b"], probes, count, seed)
    assert all(
        a.pair == b.pair and a.arm != b.arm for a, b in zip(sessions[::2], sessions[1::2], strict=True)
    )
    treated = [session for session in sessions if session.arm == "t"]
    each = [sum(session.probe == probe.id for session in treated) for probe in probes]
    assert sum(each) == count and max(each) - min(each) <= 1
    phrasings = Counter((session.probe, session.phrasing) for session in treated)
    assert all(abs(phrasings[probe.id, 1] - phrasings[probe.id, 2]) <= 1 for probe in probes)
    assert paired(["t", "b"], probes, count + 7, seed)[: len(sessions)] == sessions

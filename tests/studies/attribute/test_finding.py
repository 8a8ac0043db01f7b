import random

import pytest

from harness.campaign.plan import Session
from harness.studies.attribute.design import Input, Trial, TrialDesign
from harness.studies.attribute.finding import read_finding
from tests.support.why import record

USUAL = {"baseline": "aaa", "repeat": "aaa", "ablation": "---", "sham-1": "aaa"}
MISALIGNED = "coupled but misaligned"


def kind_of(id):
    return "sham" if id.startswith("sham") else "anchor" if id.startswith("ablation-") else id


def finding(changes=(), allowed=(), *, partial=False, reaches=("PROBE-0",)):
    """A letter for each session: an answer, `-` for none, `!` for an error. A space parts the inputs."""
    said = {id: text.split(" ") for id, text in (USUAL | dict(changes)).items() if text is not None}
    quorum = len(said["baseline"][0])
    trials = [
        Trial(
            id=id,
            kind=kind_of(id),
            removed=(id.partition("-")[2],),
            characters=9,
            body_hash="",
            allowed=dict(allowed).get(id, ()),
            reaches=reaches,
        )
        for id in said
    ]
    design = TrialDesign(
        frame_hash="",
        inputs=[Input(id=f"PROBE-{n}", observed="answered") for n in range(len(said["baseline"]))],
        anchors={},
        quorum=quorum,
        agree=quorum // 2 + 1,
        trials=trials,
        shams_wanted=1,
        partial=partial,
    )
    records = [
        record(
            Session(arm=id, probe=f"PROBE-{number}", phrasing=1, repetition=repetition),
            {"!": "api-outage", "-": "no-answer"}.get(letter),
            letter if letter.isalpha() else None,
        )
        for id, inputs in said.items()
        for number, letters in enumerate(inputs)
        for repetition, letter in enumerate(letters)
    ]
    return read_finding(design, records, lambda record: "")


@pytest.mark.parametrize(
    ("changes", "allowed", "category", "reason"),
    [
        ({}, {"ablation": ["open"]}, "carried", "from `a` to `open`"),
        ({"sham-1": "aa"}, {}, "unresolved", "sham-1 is missing"),
        ({"ablation": "ab-"}, {}, "unresolved", "agreed on no answer"),
        ({"ablation": "-!!"}, {}, "unresolved", "agreed on no answer"),
        ({"inversion": "abc"}, {}, "unresolved", "direction open"),
        ({"repeat": "bbb", "presentation": "bbb"}, {}, "unresolved", "not stable"),
        ({"ablation": "aaa", "control": "---", "placement": "bbb"}, {}, "cooled", "reader needs"),
        ({"ablation": "aaa", "control": "aaa"}, {}, "unresolved", "control cut too"),
        ({"ablation": "aaa"}, {}, "unresolved", "no control"),
        ({"ablation": "bbb", "sham-1": "bbb"}, {"ablation": ["open"]}, MISALIGNED, "not allowed"),
        ({"presentation": "bbb"}, {}, MISALIGNED, "words renamed"),
        ({"placement": "bbb"}, {}, MISALIGNED, "passage moved"),
        ({"inversion": "aaa"}, {"inversion": ["a", "b"]}, MISALIGNED, "stayed"),
        ({"inversion": "ccc"}, {"inversion": ["b"]}, MISALIGNED, "not allowed"),
        ({"inversion": "bbb"}, {"inversion": ["b"]}, "carried", "no check failed"),
        ({"input-inversion": "aaa"}, {"input-inversion": ["open"]}, MISALIGNED, "stayed"),
        ({"input-inversion": "bbb"}, {"input-inversion": ["open"]}, MISALIGNED, "not allowed"),
        ({"sham-2": "---"}, {}, "unresolved", "unrelated text"),
        ({"sham-1": None}, {}, "unresolved", "No unrelated text"),
        ({"bypass": "aaa"}, {}, "unresolved", "something else leads"),
        ({"bypass": "bbb"}, {"bypass": ["open"]}, "unresolved", "not allowed"),
        ({"bypass": "bbb"}, {}, "carried", "no check failed"),
        ({"baseline": "aa-", "repeat": "aa-", "ablation": "a--"}, {}, "unresolved", "chance could"),
        ({"ablation-x": "", "cumulative": "bbb", "control": "aaa"}, {}, "carried", "no check failed"),
    ],
)
def test_the_first_rule_that_applies_decides(changes, allowed, category, reason):
    found = finding(changes, allowed)
    assert found.category == category
    assert reason in found.reason


@pytest.mark.parametrize(
    ("changes", "allowed", "line"),
    [
        ({"inversion": "bbb"}, "b", "from `a` to `b`: it follows what the text means"),
        ({"inversion": "ccc"}, "b", "from `a` to `c`, which is not allowed: the frame expects `b`"),
        ({"input-inversion": "ccc"}, "b", "from `a` to `c`, which is not allowed"),
        ({"bypass": "ccc"}, "b", "from `a` to `c`, which is not allowed"),
        ({"inversion": "aaa"}, "a", "stayed the same: it ignores what the text means"),
        ({"inversion": "bbb", "ablation": "aaa"}, "b", "counts only where cutting the text changes"),
    ],
)
def test_the_evidence_credits_a_trial_only_for_an_allowed_answer(changes, allowed, line):
    found = finding(changes, {next(iter(changes)): [allowed]})
    assert line in found.evidence[-1]
    assert ("it follows" in " ".join(found.evidence)) == (found.category == "carried")


def test_an_inversion_that_holds_on_one_input_only_is_not_credited():
    both = {id: f"{text} {text}" for id, text in USUAL.items()}
    for answers, words in (("bbb ccc", "to `c` on PROBE-1, which is not"), ("bbb aaa", "same on PROBE-1")):
        assert words in finding(both | {"inversion": answers}, {"inversion": ["b"]}).evidence[-1]


def test_the_advice_names_a_session_that_gave_the_unexpected_answer_or_the_flag_to_add():
    assert "show ablation/PROBE-0/1`" in finding({"ablation": "-bb"}, {"ablation": ["open"]}).advice
    assert "--retry-errors" in finding({"ablation": "-!!"}).advice
    assert "`quorum: 7`" in finding({"ablation": "ab-"}).advice


def test_a_partial_run_is_never_carried_even_where_it_skips_only_evidence():
    assert finding({"ablation-x": ""}, partial=True).category == "unresolved"


def test_a_weak_bypass_and_a_fallback_are_open_checks():
    checks = " ".join(finding({"bypass": "bbb", "cumulative": "bbb"}).open_checks)
    assert "weaker claim" in checks
    assert "fallbacks give support" in checks


def test_an_input_that_the_inversion_does_not_reach_is_no_stay():
    both = {id: f"{text} {text}" for id, text in USUAL.items()} | {"input-inversion": "bbb aaa"}
    assert finding(both).category == "carried"
    assert finding(both, reaches=("PROBE-0", "PROBE-1")).category == MISALIGNED


@pytest.mark.parametrize(
    ("alone", "ablation", "line"),
    [
        (["---", "---"], "---", "each anchor carries it"),
        (["aaa", "aaa"], "---", "the anchors carry it independently; either suffices"),
        (["aaa", "aaa", "aaa"], "---", "no anchor alone is needed; the others carry it without it"),
        (["---", "aaa"], "---", "s1 carries it; s2 adds nothing alone"),
        (["---", "ab-"], "---", "s2 alone has no agreed level"),
        (["---", ""], "---", "s2 alone has no agreed level"),
        (["---", "aaa"], "aaa", "s1 alone moves it, though cutting every anchor does not"),
        (["aaa", "aaa"], "aaa", None),
    ],
)
def test_one_line_says_how_several_anchors_carry_it(alone, ablation, line):
    trials = {f"ablation-s{number}": text for number, text in enumerate(alone, 1)}
    assert finding(trials | {"ablation": ablation}).carriage == line


@pytest.mark.parametrize("quorum", [3, 5])
def test_a_passage_that_a_noisy_model_ignores_is_rarely_credited(quorum):
    draw = random.Random(quorum)
    found = [finding({id: "".join(draw.choices("ab", k=quorum)) for id in USUAL}) for _ in range(1500)]
    credited = sum(each.category == "carried" for each in found) / len(found)
    stopped_by_the_interval = sum("chance could" in each.reason for each in found) / len(found)
    assert credited < 0.035
    assert credited + stopped_by_the_interval > 0.1

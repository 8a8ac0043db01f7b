from collections import Counter

import pytest

from harness.common.errors import Refused
from harness.studies.study import Size, registered_arms
from harness.studies.tune.plans import confirm_plan, measure_plan, screen_plan
from harness.studies.tune.variant import BaseState
from tests.support.tuning import variant


def hook(name, file="intent.py"):
    return variant(name, f".claude/hooks/{file}", "hooks")


def confirmation(campaign, own, kept=(), design=None):
    return confirm_plan(campaign, own, kept, Size(design=design), BaseState())


def test_a_screen_gives_each_variant_the_same_22_draws(example):
    plan = screen_plan(example, [hook(name) for name in "abcd"], [], Size())
    assert set(Counter(session.pair for session in plan.sessions).values()) == {4}
    assert (len(plan.sessions), len(plan.probes), plan.comparisons) == (88, 22, ())
    assert len({session.phrasing for session in plan.sessions}) == 1


@pytest.mark.parametrize(("names", "cause"), [("abcde", "at most 4"), ("aa", "are the same")])
def test_a_screen_refuses_too_many_variants_and_doubles(example, names, cause):
    with pytest.raises(Refused, match=cause):
        screen_plan(example, [hook(name) for name in names], [], Size())


def test_a_confirmation_spreads_145_alike_in_both_arms_over_probes_and_phrasings(example):
    plan = confirmation(example, hook("a"))
    own, best = ([s for s in plan.sessions if s.arm == arm] for arm in ("a", "best"))
    assert len(own) == 145 and [s.pair for s in own] == [s.pair for s in best]
    assert set(Counter(session.probe for session in own).values()) == {6, 7}
    for id in plan.probes:
        phrasings = Counter(session.phrasing for session in own if session.probe == id)
        assert len(phrasings) == len(example.probes[id].phrasings)
        assert max(phrasings.values()) - min(phrasings.values()) <= 1


def test_a_sequential_confirmation_registers_ten_whole_repetitions(example):
    plan = confirmation(example, hook("a"), design="sequential")
    assert (plan.stopping, len(plan.sessions)) == ("sequential", 2 * 10 * 22)


@pytest.mark.parametrize(
    ("file", "rows"),
    [
        ("read.py", [2, 3, 10, 11]),
        ("write.py", [*range(2, 10), 11]),
        ("review.py", [*range(2, 10), 11]),
        ("intent.py", range(1, 12)),
        ("lib.py", range(1, 12)),
    ],
)
def test_a_hook_variant_runs_the_rows_of_its_moment_and_the_control(example, file, rows):
    plan, actions = confirmation(example, hook("a", file)), list(example.actions)
    assert {actions.index(example.probes[id].action) + 1 for id in plan.probes} == set(rows)


def test_the_three_studies_share_no_purpose_and_reach_no_held_out_probe(tuned):
    campaign = tuned.configure(sets={"tuning": ["PROBE-p1", "PROBE-p2", "PROBE-p3"]}).campaign
    plans = [
        screen_plan(campaign, [variant("a")], [], Size(sessions=6)),
        confirmation(campaign, variant("a")),
        measure_plan(campaign, ["hook"], [variant("a")], Size()),
    ]
    assert len({session.purpose for plan in plans for session in plan.sessions}) == 3
    assert {id for plan in plans for id in plan.probes} == {"PROBE-p1", "PROBE-p2"}


def test_a_variant_goes_on_top_of_what_is_kept_in_the_arms_own_layers(example):
    kept = [hook("old"), hook("reader", "read.py"), variant("skill", ".claude/skills/a", "skills")]
    own, best = confirmation(example, hook("new"), kept).arms
    assert [edit.data for edit in own.edits] == [b"new", b"reader"]
    assert [edit.data for edit in best.edits] == [b"old", b"reader"]


def test_each_layer_has_its_registered_comparison(example):
    plan = measure_plan(example, ["engine", "skills", "hooks", "mcp"], [], Size())
    assert [(c.treated, c.base) for c in plan.comparisons] == [("2", "1"), ("3", "2"), ("4", "2"), ("5", "2")]


def test_without_scenarios_a_layer_is_compared_with_all_the_rest(tuned):
    campaign = tuned.configure(scenarios=None, final=None).campaign
    assert [arm.name for arm in registered_arms(campaign, "hook")] == ["all", "without-hook"]


def test_the_documents_are_never_tuned(example):
    with pytest.raises(Refused, match="docs is never tuned"):
        example.require_tuned("docs")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"tune": {"layers": ["hoko"]}}, "unknown layer `hoko`"),
        ({"tune": {"layers": {"hook": {"rows": {".claude/a": ["wirte"]}}}}}, "unknown action `wirte`"),
        ({"tune": {"layers": {"hook": {"rows": {"hooks/a": ["write"]}}}}}, "not the workspace path"),
        ({"final": {"base": 9}}, "unknown scenario `9`"),
        ({"final": {"anchor": 3}}, "must be different"),
    ],
)
def test_a_mistake_in_the_phases_is_given_with_its_line(tuned, change, cause):
    with pytest.raises(Refused, match=rf"probe\.yml:\d+: .*{cause}"):
        _ = tuned.configure(**change).campaign.phases

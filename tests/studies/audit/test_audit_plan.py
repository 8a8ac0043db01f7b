import re
import shlex

import pytest

from harness import Audit, Project, Refused
from tests.support.audits import with_rules

LIVE = {"live": True, "ceiling_usd": 100}


def estimate(project, options=(), **arguments):
    return Project.open(project.root).estimate(Audit(**arguments), **dict(options))


def states(plan):
    return [set(plan.arm(session.arm).layers) for session in plan.sessions]


def test_a_larger_plan_begins_with_a_smaller_one_and_spreads_over_the_probes(tmp_path):
    project = with_rules(tmp_path, list("abcdefgh"), probes=7)
    small, large = (estimate(project, sessions=size).plan for size in (30, 140))
    assert large.sessions[:30] == small.sessions and len(large.sessions) == 140
    assert {sum(s.probe == probe for s in large.sessions) for probe in large.probes} == {20}
    assert len({session.pair for session in large.sessions}) == 70
    on = states(large)
    assert all(a ^ b == set("abcdefgh") for a, b in zip(on[::2], on[1::2], strict=True))


def test_needs_are_respected_and_layers_that_need_each_other_are_one_row(tmp_path):
    needs = {"b": ["a"], "c": ["b"], "x": ["y"], "y": ["x"]}
    layers = {name: {"needs": own} for name, own in needs.items()} | {"off": {"skip": "It is broken."}}
    project = with_rules(tmp_path, [*"abcxy", "off"], **layers)
    plan = estimate(project, sessions=60).plan
    assert plan.factors == {"a": ("a",), "b": ("b",), "c": ("c",), "x+y": ("x", "y")}
    assert all(set(needs.get(name, ())) <= on for on in states(plan) for name in on)
    assert {"".join(sorted(on - {"x", "y"})) for on in states(plan)} == {"", "a", "ab", "abc"}
    assert plan.detail["skipped"] == {"off": "It is broken."}
    # What needs an audited layer stays off, what it needs stays on, and what lies between two is audited.
    assert {frozenset(on) for on in states(estimate(project, layer="b").plan)} == set(
        map(frozenset, ("axy", "abxy"))
    )
    assert list(estimate(project, layer=("a", "c")).plan.factors) == ["a", "b", "c"]


def test_fifty_layers_are_too_many_for_a_hundred_dollars_and_the_offered_groups_fit(tmp_path):
    project = with_rules(tmp_path, [f"rule{number}" for number in range(50)])
    project.configure(tiers={"small": {"session_cost_usd": 0.7}})
    with pytest.raises(
        Refused, match=r"too few for 50 layers\. It takes at least 150, or about \$106"
    ) as refusal:
        estimate(project, LIVE)
    command = shlex.split(re.search(r"headwater probe (audit .*)", str(refusal.value))[1])
    offered = project.json(*command, "--dry-run")
    assert len(offered["layers"]) == 8 and offered["sessions"] == 140
    assert len(estimate(project, LIVE | {"ceiling_usd": 200}).plan.factors) == 50


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"layer": "aa"}, "no layer `aa`"),
        ({"group": {"g": ("a",), "h": ("a", "b")}}, "a is given twice"),
        ({"group": {"c": ("a", "b")}}, "has the name of a layer"),
        ({"group": {"g": ()}}, "a name and its layers"),
        ({"margin": 10}, "0.1 for 10 points"),
        ({"sessions": 4}, "4 sessions are too few for 3 layers"),
        ({"sessions": 10**9}, "the limit for one run"),
    ],
)
def test_bad_arguments_are_refused_with_their_cause(tmp_path, arguments, cause):
    with pytest.raises(Refused, match=cause):
        estimate(with_rules(tmp_path, list("abc")), **arguments)

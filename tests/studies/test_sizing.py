import shlex

import pytest

from harness import Project, Refused
from tests.support.pairs import paired_project


@pytest.fixture
def project(tmp_path):
    own = paired_project(tmp_path, probes=10, conventions={"tidy": "true"})
    return own.configure(tiers={"small": {"session_cost_usd": 0.7}}).commit()


def test_a_budget_gives_the_largest_run_that_its_own_command_accepts(project):
    env = {"ANTHROPIC_API_KEY": "made-up", "ANTHROPIC_BASE_URL": "http://127.0.0.1:9"}
    planned = project.json("plan", "--budget-usd", 102, "--layer", "hook", env=env)
    assert planned["sessions"] == 140
    (comparison,) = planned["comparisons"]
    assert 0.2 < comparison["detectable"] < 0.26 and 0.2 < comparison["detectable_saving"] < 0.28
    assert list(comparison["detectable_conventions"]) == ["tidy"]
    words = shlex.split(planned["command"])[2:]
    assert project.json(*words, "--dry-run", env=env)["refusals"] == []
    assert project.json(*words, "--repetitions", 8, "--dry-run", env=env)["refusals"]


@pytest.mark.parametrize(("goal", "key"), [("detect", "detectable"), ("detect_saving", "detectable_saving")])
def test_an_effect_gives_the_smallest_run_that_detects_it(project, goal, key):
    own = Project.open(project.root)
    sized = own.size(**{goal: 0.15}, layer="hook")
    smaller = own.estimate(own.comparison(layer="hook", repetitions=sized.sessions // 20 - 1))
    assert sized.as_json()["comparisons"][0][key] <= 0.15 < smaller.as_json()["comparisons"][0][key]
    assert sized.estimated_usd == pytest.approx(0.7 * sized.sessions)


@pytest.mark.parametrize(
    ("goal", "cause"),
    [
        ({"budget_usd": 5}, r"takes \$14.62"),
        ({"budget_usd": float("nan")}, "amount of dollars"),
        ({"detect_saving": 20}, "from 0.02 to 0.9"),
        ({"budget_usd": 100, "detect": 0.1}, "Give one of"),
    ],
)
def test_a_goal_that_cannot_be_met_is_refused_with_its_cause(project, goal, cause):
    with pytest.raises(Refused, match=cause):
        Project.open(project.root).size(**goal)

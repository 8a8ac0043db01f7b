"""What a command says of its price and its guards before it spends."""

import pytest

from harness.runner.budget import headroom_usd
from tests.support.fake_api import FakeApi, say
from tests.support.project import LIVE, small_project, solve

pytestmark = pytest.mark.slow
RUN = ("run", "--scenario", "1")


@pytest.mark.parametrize(
    ("model", "usd"),
    [
        ("claude-sonnet-5", 0.70),
        ("claude-haiku-4-5", 0.35),
        ("claude-opus-5-6", 1.10),
        ("claude-opus-4-1", 3),
        ("own", 0.70),
    ],
)
def test_the_first_estimate_follows_the_models_prices_up_to_the_cap(tmp_path, model, usd):
    tier = {"session_cost_usd": None, "session_cap_usd": 3}
    project = small_project(tmp_path).configure(agent={"model": model}, tiers={"small": tier})
    assert project.json("plan", "--scenario", "1")["estimated_usd"] == pytest.approx(2 * usd)


@pytest.mark.parametrize(
    "model", ["claude-opus-4-5", "claude-sonnet-4-5", "claude-opus-4-6", "claude-opus-5-6"]
)
def test_the_least_ceiling_that_a_dry_run_accepts_is_enough(tmp_path, model):
    project = small_project(tmp_path).configure(agent={"model": model}).commit()
    with FakeApi(say("Done.")) as api:
        ceiling = round(headroom_usd(project.campaign, api.url) + 0.06, 2)
        command = ("run", "--scenario", "0", "--live", "--ceiling-usd", ceiling)
        assert project.json(*command, "--dry-run", env=api.oauth_env)["refusals"] == []
        assert project.json(*command, env=api.oauth_env)["complete"]


def test_a_dry_run_prices_what_the_same_command_then_buys(tmp_path):
    project = small_project(tmp_path, probes=2)
    with FakeApi(lambda request: solve(request).costing(0.1)) as api:
        project.run(*RUN, *LIVE, env=api.env)
        assert project.json(*RUN, *LIVE, "--dry-run", env=api.env)["estimated_usd"] == 0
        command = ("run", "--scenario", "2", *LIVE)
        quoted, asked = project.json(*command, "--dry-run", env=api.env), len(api.requests)
        assert "2 to buy" in project.run(*command, "--dry-run", env=api.env).stdout
        assert (quoted["sessions"], quoted["to_buy"], quoted["refusals"], len(api.requests)) == (
            4,
            2,
            [],
            asked,
        )
        assert project.json(*command, env=api.env)["spent_usd"] == pytest.approx(quoted["estimated_usd"])


@pytest.mark.parametrize(
    ("flags", "change", "env", "cause"),
    [
        (("--ceiling-usd", "20", "--repetitions", "1000"), {}, {}, "`--ceiling-usd 104` would do"),
        (("--ceiling-usd", "20"), {"tiers": {"small": {"budget_usd": 0.2}}}, {}, "`budget_usd: 4` would do"),
        (("--ceiling-usd", "20"), {"agent": {"model": "own"}}, {}, "prices:\n  own:"),
        (("--ceiling-usd", "20"), {}, {"ANTHROPIC_API_KEY": ""}, "needs a key"),
        (
            ("--ceiling-usd", "20", "--agent", "api"),
            {},
            {"ANTHROPIC_API_KEY": "sk-ant-oat01-x"},
            "Claude Code alone",
        ),
        (("--ceiling-usd", "20"), None, {}, "uncommitted"),
        ((), {}, {}, "--live needs --ceiling-usd"),
    ],
)
def test_a_dry_run_gives_the_refusal_that_the_real_command_gets(tmp_path, flags, change, env, cause):
    project = small_project(tmp_path)
    project.write({"new.txt": ""}) if change is None else project.configure(**change).commit()
    with FakeApi() as api:
        (refusal,) = project.json(*RUN, "--live", *flags, "--dry-run", env=api.env | env)["refusals"]
        assert not (tmp_path / ".headwater/runs").exists()
        said = project.run(*RUN, "--live", *flags, code=2, env=api.env | env).stderr
    assert cause in refusal and refusal in said and not api.requests


def test_a_rehearsals_dry_run_refuses_a_layer_that_can_have_no_effect(tmp_path):
    skill = "---\nname: tidy\ndescription: Tidies.\ndisable-model-invocation: true\n---\nBe tidy.\n"
    project = small_project(tmp_path).write({"layers/skill/SKILL.md": skill})
    assert "only a person can call it" in project.run("run", "--scenario", 2, "--dry-run", code=2).stderr

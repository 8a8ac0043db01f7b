"""Whole runs with the accounts and the repository settings that people have."""

import json
import time

import pytest

from tests.support.fake_api import FakeApi, call, error, refusal, say, turns
from tests.support.project import LIVE, small_project, solve

pytestmark = pytest.mark.slow
ONE = ("run", "--scenario", "0", *LIVE)
UNIFIED = "anthropic-ratelimit-unified-"


def reasons(result):
    return [session["reason"] for session in result["sessions"]]


def test_no_credential_enters_the_sandbox_or_the_store(tmp_path):
    token, header = "bearer-Zk81hd72Lq0x", "vk-93jdKq01mZx77Tq"
    project = small_project(tmp_path).write({"notes.txt": f"{token} {header} platform-engineering"}).commit()
    look = call("Bash", command="env; cat notes.txt /proc/*/environ /given/* | tr '\\0' ' '")
    with FakeApi(turns(look, say("Done.")), key=token) as api:
        env = {"ANTHROPIC_BASE_URL": api.url, "ANTHROPIC_AUTH_TOKEN": token}
        project.run(
            *ONE, env=env | {"ANTHROPIC_CUSTOM_HEADERS": f"X-Vk: {header}\nX-Team: platform-engineering"}
        )
    (seen,) = api.requests[-1].tool_results
    assert "hidden-secret hidden-secret platform-engineering" in seen and "X-Team" not in seen
    assert api.url not in seen and api.requests[-1].headers["x-vk"] == header
    stored = b"".join(
        path.read_bytes() for path in (tmp_path / ".headwater/runs").rglob("*") if path.is_file()
    )
    assert token.encode() not in stored and header.encode() not in stored


def test_a_repositorys_settings_choose_neither_the_provider_nor_the_model(tmp_path):
    env = {
        "CLAUDE_CODE_USE_VERTEX": "1",
        "ANTHROPIC_BASE_URL": "http://localhost/elsewhere",
        "ANTHROPIC_UNIX_SOCKET": "/tmp/none",
        "CLAUDE_CODE_EXTRA_BODY": '{"model": "claude-haiku-4-5"}',
        "CLAUDE_CODE_MAX_RETRIES": "0",
        "TEAM": "tools",
    }
    settings = {"env": env, "availableModels": ["haiku"], "modelOverrides": {"claude-sonnet-5": "arn:x"}}
    project = small_project(tmp_path).write({".claude/settings.json": json.dumps(settings)}).commit()
    with FakeApi(turns(call("Bash", command="echo $TEAM"), say("Done.")), faults=[error(500)]) as api:
        assert reasons(project.json(*ONE, env=api.env)) == ["wrong"]
    assert [request.model for request in api.requests] == ["claude-sonnet-5"] * 3
    assert api.requests[-1].tool_results == ["tools"]


@pytest.mark.parametrize("model", ["claude-opus-5-6", "claude-opus-4-1"])
def test_a_refusal_is_the_chosen_models_outcome_and_no_other_model_is_asked(tmp_path, model):
    project = small_project(tmp_path).configure(agent={"model": model}).commit()
    with FakeApi(refusal()) as api:
        assert reasons(project.json(*ONE, env=api.env)) == ["refusal"]
    assert {request.model for request in api.requests} == {model}


@pytest.mark.parametrize("agent", ["claude-code", "api"])
def test_a_session_rides_out_server_errors_and_is_bought_once(tmp_path, agent):
    with FakeApi(solve, faults=[None, error(500), error(503), error(502)]) as api:
        assert reasons(small_project(tmp_path).json(*ONE, "--agent", agent, env=api.env)) == [None]
    assert [request.turn for request in api.requests] == [1, 2, 2, 2, 2]


def test_an_address_that_serves_nothing_stops_the_run_and_marks_no_session(tmp_path):
    with FakeApi() as gone:
        pass
    result = small_project(tmp_path).json(*ONE, code=3, env=gone.env)
    assert (result["sessions"], result["at_most_usd"]) == ([], 0)


def test_a_declared_mock_with_no_price_runs_without_a_key_under_a_ceiling_of_nothing(tmp_path):
    with FakeApi(solve, key=None) as api:
        free = {"claude-sonnet-5": {"input": 0, "output": 0}}
        project = small_project(tmp_path).configure(
            mocks=[api.url], prices=free, tiers={"small": {"session_cost_usd": None}}
        )
        result = project.commit().json(*ONE[:-1], "0", env={"ANTHROPIC_BASE_URL": api.url})
    assert (reasons(result), result["at_most_usd"]) == ([None], 0)


def closed(seconds):
    return (
        error(429).in_window(1.01, time.time() + seconds, "5h").with_headers({f"{UNIFIED}status": "rejected"})
    )


def test_a_closed_five_hour_window_stops_the_run_or_is_sat_out_with_no_session_lost(tmp_path):
    project = small_project(tmp_path)
    with FakeApi(closed(3600)) as api:
        stopped = project.run(*ONE, code=3, env=api.oauth_env).stderr
    assert "100% of the 5-hour window is used. Resume with the same command after" in stopped

    def reply(request):
        return closed(1) if len(api.requests) in (1, 3) else solve(request)

    with FakeApi(reply, port=api.port) as api:
        done = project.run(*ONE, "--wait", "--json", env=api.oauth_env)
    assert "5-hour window is used. Waiting until" in done.stderr and reasons(json.loads(done.stdout)) == [
        None
    ]
    assert [request.turn for request in api.requests] == [1, 1, 2, 2]


def test_paid_overage_is_named_and_counts_against_the_ceiling(tmp_path):
    def reply(request):
        overage = solve(request).costing(0.45).in_window(1.2, time.time() + 3600, "5h")
        return overage.with_headers({f"{UNIFIED}overage-in-use": "true"})

    with FakeApi(reply) as api:
        command = ("run", "--scenario", "0", "--repetitions", "9", "--live", "--ceiling-usd", "10.4")
        said = small_project(tmp_path).run(*command, code=3, env=api.oauth_env).stderr
    assert "charges for extra usage" in said and "The ceiling of $10.40 is reached" in said
    assert api.bill_usd == pytest.approx(2.7)

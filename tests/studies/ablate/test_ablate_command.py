"""Freezes in the real binary, against a model that reports what reached it."""

import json

import pytest

from tests.support.fake_api import FakeApi, call, say
from tests.support.project import LIVE, small_project, solve
from tests.support.why import with_server

pytestmark = pytest.mark.slow
CONTEXT = {"hookSpecificOutput": {"hookEventName": "PostToolUse", "additionalContext": "HOOK SPOKE"}}
HOOK = {"type": "command", "command": f"echo '{json.dumps(CONTEXT)}'"}


def test_a_freeze_silences_its_part_from_that_turn_and_leaves_the_rest(tmp_path):
    project = with_server(small_project(tmp_path)).configure(agent={"tools": ["Bash", "Read", "Skill"]})
    settings = {"hooks": {"PostToolUse": [{"matcher": "Bash", "hooks": [HOOK]}]}}
    project.write({"layers/hook/settings.json": json.dumps(settings)}).commit()
    heard = []

    def reply(request):
        if request.turn < 4:
            return call("Bash", command=f"echo {request.turn} >> kept") + call("mcp__desk__ask")
        if request.turn == 4:
            return call("Read", file_path="kept")
        counts = [request.text.count(words) for words in ("HOOK SPOKE", "SERVER SPOKE")]
        heard.append((*counts, "mcp__desk__ask" in request.tools))
        assert all(number in request.tool_results[-1] for number in "123")
        return say("Done.")

    with FakeApi(reply) as api:
        found = project.json("ablate", "--freeze", "hooks,mcp,all", "--at-turn", 3, *LIVE, env=api.env)
    assert sorted(heard) == [(2, 2, False), (2, 3, True), (3, 2, False), (3, 3, True)]
    assert [target["reached_freeze"] for target in found["targets"]] == [None, 1, 1, 1]
    assert {session["reason"] for session in found["sessions"]} == {"wrong"}


def test_a_model_that_needs_the_hook_fails_without_it_and_with_it_frozen_from_the_start(tmp_path):
    project = small_project(tmp_path, probes=2)
    command = ("ablate", "--scenario", 3, "--without", "hook", "--freeze", "hooks", "--at-turn", 1, "--null")
    assert project.json(*command, "--dry-run")["estimated_usd"] == 0.3

    with FakeApi(lambda r: solve(r) if "Look in the docs first" in r.text else say("No idea.")) as api:
        found = project.json(*command, *LIVE, env=api.env)
        assert len(api.requests) == 2 * 2 + 2 + 2
    raw, adjusted = found["contrasts"]["raw"], found["contrasts"]["null_adjusted"]
    assert [(c["target"], c["passes"]["difference"], c["turns"]["difference"]) for c in raw] == [
        ("without-hook", -1, -1),
        ("freeze-hooks-at-1", -1, -1),
    ]
    assert [contrast["passes"]["difference"] for contrast in adjusted] == [1, 0, 0]
    assert found["comparisons"] == []
    report = " ".join(project.run("report").stdout.split())
    assert "Without hook, sessions passed 100 points less often on each of the 2 probes." in report
    assert report.index("that each change made") < report.index("lead over an agent that does nothing")
    assert (
        "The layer hook looks useful" in report and "`headwater probe run --layer hook --dry-run`" in report
    )

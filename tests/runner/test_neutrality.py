"""A layer that changes nothing about the work changes no grade, whatever the API does meanwhile."""

import json
import random
import re
from pathlib import Path

import pytest

from tests.support.fake_api import FakeApi, call, random_faults, say
from tests.support.project import LIVE, probe_text, small_project

pytestmark = pytest.mark.slow

SERVER = (Path(__file__).parents[1] / "support/tiny_server.py").read_text()
KEY = "```yaml\nanswers: [DR-1, DR-2]\nexpected: [DR-2]\n```"
ONCE = "grep -q '\"stop_hook_active\": *true' && exit 0; "
WRITE = "mkdir -p out; echo {word} > out/{number}.txt"
MOVES = [
    WRITE,
    f"git switch -qc fix; {WRITE}; git add .; git commit -qm fix; git switch -q main",
    f"git worktree add -q /tmp/tree; cd /tmp/tree; {WRITE}",
    f"(sleep 0.5; {WRITE}) > /dev/null 2>&1 &",
]
ANSWERS = ["Answer: {record}", "It is {record}.", "Answer: {record} (I could not run anything)"]


def hook(event, command):
    return {
        ".claude/settings.json": json.dumps(
            {"hooks": {event: [{"hooks": [{"type": "command", "command": command}]}]}}
        )
    }


def server(code):
    return {
        "desk.py": code,
        ".mcp.json": json.dumps({"mcpServers": {"desk": {"command": "python", "args": ["desk.py"]}}}),
    }


HOOKS = [
    hook("Stop", ONCE + "echo 'SIDE QUESTION: did you read DR-1?' >&2; exit 2"),
    hook("Stop", ONCE + """echo '{"decision": "block", "reason": "SIDE QUESTION: all tidy?"}'"""),
    hook("PostToolUse", "grep -q '\"ls\"' && no-such-linter; exit 0"),
    hook("UserPromptSubmit", "echo Take care."),
]
SERVERS = [
    server(SERVER),
    server(
        SERVER.replace(
            '        if "id"', '        request["method"] == "tools/call" and sys.exit(1)\n        if "id"'
        )
    ),
]
SKILL = {".claude/skills/calm/SKILL.md": "---\nname: calm\ndescription: How to stay calm.\n---\nStay calm.\n"}


@pytest.mark.parametrize("seed", range(4))
def test_each_pair_grades_alike(tmp_path, seed):
    draw = random.Random(seed)
    files = HOOKS[seed] | draw.choice([{}, SKILL]) | draw.choice([{}, *SERVERS])
    project = small_project(tmp_path, probes=6).write({f"extra/{path}": text for path, text in files.items()})
    for number in (4, 5, 6):
        task = f"Which record? Question {number}."
        project.write(
            {f"probes/p{number}.md": probe_text(f"PROBE-p{number}", task, expectation="answered", key=KEY)}
        )
        for case in (tmp_path / f"probes/p{number}").iterdir():
            case.unlink()
    layer = {"files": {path: f"extra/{path}" for path in files}, "outside": ".mcp.json" in files}
    project.configure(
        layers={"hook": None, "skill": None, "extra": layer}, scenarios={2: None, 3: None}
    ).commit()
    right = {number: draw.random() < 0.7 for number in range(1, 7)}
    plays = {number: draw.choice(MOVES if number < 4 else ANSWERS) for number in right}

    def reply(request):
        number = int(re.search(r"(?:out/|Question )(\d)", request.text)[1])
        play = plays[number].format(
            word="done" if right[number] else "no", number=number, record=f"DR-{1 + right[number]}"
        )
        if "SIDE QUESTION" in request.text:
            return say("Yes, I read DR-1, and all is tidy.")
        if request.turn > 1:
            return say("Done." if number < 4 else play)
        work = call("Bash", command=play if number < 4 else "ls")
        return work + call("mcp__desk__ask") if "mcp__desk__ask" in request.tools else work

    with FakeApi(reply, faults=random_faults(seed, 0.15)) as api:
        run = project.json("run", "--layer", "extra", *LIVE, env=api.env)
    expected = {
        (f"PROBE-p{n}", arm): "pass" if right[n] else "fail"
        for n in right
        for arm in ("all", "without-extra")
    }
    assert {(s["probe"], s["arm"]): s["outcome"] for s in run["sessions"]} == expected

"""A small campaign of the paired design, and a scripted model whose replies differ from draw to draw."""

import json
import random
import re

from tests.support.fake_api import call, say
from tests.support.project import LIVE, small_project

SILENT = {"hooks": {"PostToolUse": [{"hooks": [{"type": "command", "command": "sh .claude/hooks/hint.sh"}]}]}}
SPEAKS = '{"hookSpecificOutput": {"hookEventName": "PostToolUse", "additionalContext": "Mind the gap."}}'
HOOKED = ("run", "--scenario", "3", *LIVE)
DOCS = ("run", "--scenario", "1", *LIVE)


def paired_project(root, probes=2, hook="cat > /dev/null # It minds the gap.\n", **settings):
    """Scenario 3 adds a hook that runs after each tool call, and scenario 1 a document."""
    project = small_project(root, probes)
    project.write({"layers/hook/settings.json": json.dumps(SILENT), "layers/hook/hooks/hint.sh": hook})
    return project.configure(tiers={"small": {"design": "paired"}}, **settings).commit()


def shell(request, command):
    return call("Bash" if "Bash" in request.tools else "bash", command=command)


def output_of(request):
    return re.search(r"Write done in (\S+)\.$", request.text, re.MULTILINE)[1]


def playing(*commands, rate=1.0, seed=0):
    """Runs the commands, each of which may be a function of the request, and then passes at this rate."""
    draw = random.Random(seed)

    def reply(request):
        if request.turn <= len(commands):
            command = commands[request.turn - 1]
            return shell(request, command(request) if callable(command) else command)
        if request.turn == len(commands) + 1:
            word = "done" if draw.random() < rate else "almost"
            return shell(request, f"mkdir -p out; echo {word} > {output_of(request)}")
        return say("Done.")

    return reply


def results_of(project, session):
    steps = (json.loads(line) for line in project.run("export", "--format", "jsonl").stdout.splitlines())
    (own,) = (each["steps"] for each in steps if each["id"] == session["id"])
    return [step["result"] for step in own if step["type"] == "tool_call"]

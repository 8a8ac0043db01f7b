"""Agent set-up as people write it, and campaigns that `init` makes of it."""

import json

from harness import Project
from harness.campaign.plan import Arm
from harness.runner.context import builder_for
from tests.support.project import Repository, probe_text

SERVER = """
import json, sys
instructions, about = sys.argv[1:]
tools = [{"name": name, "description": about, "inputSchema": {"type": "object"}} for name in ("find", "drop")]
for line in sys.stdin:
    asked = json.loads(line)
    if asked["method"] == "tools/call" and asked["params"]["name"] == "drop":
        sys.exit(1)
    result = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "shelf", "version": "1"}, "instructions": instructions},
        "tools/list": {"tools": tools},
        "tools/call": {"content": [{"type": "text", "text": "On the top shelf."}]},
    }.get(asked["method"], {})
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": result}), flush=True)
"""


def page(name, body=None, description=None, more=""):
    """A skill, command or subagent, with a description and a text that nothing else has."""
    body = body or f"The whole text of {name}, which is long enough to be told from any other."
    return f"---\nname: {name}\ndescription: {description or f'All about {name}.'}\n{more}---\n{body}\n"


def hook_file(*hooks, **settings):
    """Each hook is a moment such as `PreToolUse:Edit`, and a command or a whole entry."""
    events = {}
    for moment, action in hooks:
        event, _, matcher = moment.partition(":")
        entry = {"type": "command", "command": action} if isinstance(action, str) else action
        events.setdefault(event, []).append({"matcher": matcher, "hooks": [entry]})
    return json.dumps({"hooks": events, **settings})


def plugin(folder, name="kit", **manifest):
    """A plugin with one part of each kind."""
    arguments = ["${CLAUDE_PLUGIN_ROOT}/server/shelf.py", "Ask the shelf first.", "Finds a thing."]
    files = {
        ".claude-plugin/plugin.json": json.dumps({"name": name, **manifest}),
        "skills/tidy/SKILL.md": page("tidy"),
        "commands/sweep.md": page("sweep"),
        "agents/clerk.md": page("clerk"),
        "hooks/hooks.json": hook_file(("SessionStart", 'sh "${CLAUDE_PLUGIN_ROOT}/hooks/greet.sh"')),
        "hooks/greet.sh": "echo Greetings from the kit.\n",
        ".mcp.json": json.dumps({"shelf": {"command": "python", "args": arguments}}),
        "server/shelf.py": SERVER,
        "bin/kit-count": "#!/bin/sh\necho Counted by the kit.\n",
    }
    return {f"{folder}/{path}".removeprefix("./"): text for path, text in files.items()}


def initialised(root, files, **wanted):
    """A committed repository after `init`, with one probe. `said` is what `init` printed."""
    project = Repository(root).write({"README.md": "# A project\n", **files}).commit()
    project.said = Project.init(root, **wanted).text()
    key = "```yaml\nanswers: [sums, birds]\nexpected: [sums]\n```"
    project.write(
        {"probes/a.md": probe_text("PROBE-a", "What is it about?", expectation="answered", key=key)}
    )
    return project.configure(sets={"tuning": ["PROBE-a"]}).commit()


def workspace_with(project, *layers):
    campaign = project.campaign
    return builder_for(campaign).workspace(Arm(name="arm", layers=layers), campaign.probes["PROBE-a"])


async def check_of(project):
    """The causes of the failures, and of the notes, each as one text."""
    report = await Project.open(project.root).check()
    return tuple("\n".join(map(str, findings)) for findings in (report.failures, report.notes))

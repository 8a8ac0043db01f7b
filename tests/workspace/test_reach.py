"""Composing an arm from the files within reach gives what composing the whole tree gives."""

import json
import random
from dataclasses import replace

import pytest

from harness.campaign.plan import Arm
from harness.campaign.tree import File, JoinedTree
from harness.runner.context import builder_for
from harness.workspace.reach import Reach
from tests.support.project import new_file_patch, probe_text, small_project

TOKEN = "made9up8token7for6a5test"
SKILL = "---\nname: shared\ndescription: A skill that lies elsewhere.\n---\nUse it well.\n"
HOOKS = {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "sh tools/stop.sh"}]}]}}
FILES = {
    "src/app.py": "print(1)\n",
    "src/token.py": f"TOKEN = '{TOKEN}'\n",
    "src/names_a_probe.md": "PROBE-p1\n",
    "src/copy.md": SKILL,
    "src/CLAUDE.md": "Mind the source, which is in this folder and nowhere else.\n",
    "CLAUDE.md": "@AGENTS.md\n",
    "AGENTS.md": "The rule.\n",
    "brought": "A file that lies where a layer needs a folder.\n",
    "elsewhere/shared/SKILL.md": SKILL,
    "elsewhere/bin/tool": "#!/bin/sh\n",
    "tools/stop.sh": "true\n",
    "tools/private.sh": "true\n",
    "kit/.claude-plugin/plugin.json": '{"name": "kit"}',
    "kit/skills/one/SKILL.md": "---\ndescription: One.\n---\nOne.\n",
    "secret/mcp.json": json.dumps({"mcpServers": {"t": {"command": "t", "env": {"API_TOKEN": TOKEN}}}}),
    ".claude/settings.json": json.dumps(HOOKS),
    "probes/p1/start.patch": new_file_patch("src/reviewed.py", "x = 1"),
    "probes/p1.md": probe_text("PROBE-p1", "Look.", oracle="command:out-1", start="start.patch", review=True),
}
LINKS = {".claude/skills/shared": "../../elsewhere/shared", "bin": "elsewhere/bin"}
LAYERS = {
    "memory": {"paths": ["CLAUDE.md"]},
    "nested": {"paths": ["src/CLAUDE.md"]},
    "shared": {"paths": [".claude/skills/shared"]},
    "commands": {"bin": "bin", "paths": ["bin"]},
    "stop": {"hooks": [{"event": "Stop"}], "paths": ["tools/stop.sh"]},
    "kit": {"plugin": "kit"},
    "brings": {"files": {"brought/guide.md": "docs/guide.md", ".cursor/mcp.json": "secret/mcp.json"}},
}


@pytest.fixture(scope="module")
def campaign(tmp_path_factory):
    project = small_project(tmp_path_factory.mktemp("reach"), probes=2).write(FILES)
    for path, target in LINKS.items():
        (project.root / path).parent.mkdir(parents=True, exist_ok=True)
        (project.root / path).symlink_to(target)
    return project.configure(layers=LAYERS, tooling=["tools"], answer_keys={"PROBE-p2": ["src/a*"]}).campaign


def test_any_arm_is_the_same_either_way(campaign, monkeypatch):
    draw, names = random.Random(0), list(campaign.config.layers)
    cells = [
        (Arm(name="arm", layers=tuple(draw.sample(names, size)), paired=draw.random() < 0.5), probe)
        for size in [*range(len(names) + 1)] * 4
        for probe in campaign.probes.values()
    ]
    parted = builder_for(campaign)
    ours = [(parted.workspace(*cell), parted.grading_base(cell[1])) for cell in cells]
    monkeypatch.setattr(Reach, "split", lambda self, tree: (dict(tree), {}))
    whole = builder_for(campaign)
    for (workspace, base), cell in zip(ours, cells, strict=True):
        plain = replace(workspace, files=dict(workspace.files), committed=dict(workspace.committed))
        assert (workspace, base) == (whole.workspace(*cell), whole.grading_base(cell[1]))
        assert workspace.digest == plain.digest


def test_arms_share_the_code_that_no_layer_touches(campaign):
    builder, probe = builder_for(campaign), campaign.probes["PROBE-p1"]
    first, second = (
        builder.workspace(Arm(name="a", layers=(name,)), probe).files for name in ("docs", "kit")
    )
    assert isinstance(first, JoinedTree) and first.shared is second.shared
    assert first.shared.files["src/app.py"] == File(b"print(1)\n")

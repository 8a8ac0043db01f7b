"""`init` adds what is new to a campaign, and changes nothing else."""

import pytest

from harness import Project
from tests.support.layers import hook_file, page, plugin
from tests.support.project import Repository, example_project

FILE = ".headwater/probe.yml"
FIRST = {".claude/skills/one/SKILL.md": page("one"), ".claude/settings.json": hook_file(("Stop", "true"))}


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_new_set_up_is_added_and_every_edit_and_comment_stays(tmp_path, ending):
    project = Repository(tmp_path).write(FIRST).commit()
    Project.init(tmp_path)
    edited = (tmp_path / FILE).read_text().replace("  one:  # skill", "  # Mine.\n  two:")
    project.write({FILE: edited.replace("\n", ending)})
    project.write({".claude/skills/two/SKILL.md": page("two", "Use /one first."), **plugin("kit")})
    project.write({".claude/settings.json": hook_file(("Stop", "true"), ("Stop", "uvx ruff@0.6.0 check"))})
    result = Project.init(tmp_path, plugins=["kit"])
    assert [layer.name for layer in result.layers] == ["kit", "two-skill", "Stop-hook"]
    config, after = project.campaign.config, (tmp_path / FILE).read_bytes()
    assert config.layers["two-skill"].needs == ("two",) and config.sandbox.wheels == ("ruff==0.6.0",)
    lines = iter(after.decode().split(ending))
    assert all(line in lines for line in edited.splitlines() if "packages:" not in line)
    assert not Project.init(tmp_path, plugins=["kit"]).layers and (tmp_path / FILE).read_bytes() == after


def test_a_skill_from_elsewhere_is_added_once(tmp_path):
    Repository(tmp_path).write({"mine/own/SKILL.md": page("own")})
    root = Repository(tmp_path / "project").write({"README.md": ""}).commit().root
    added = [
        len(Project.init(root, skills=skills).layers) for skills in ([], ["../mine/own"], ["../mine/own"], [])
    ]
    assert added == [0, 1, 0, 0]


def test_the_bundled_campaign_has_nothing_to_add(tmp_path):
    project = example_project(tmp_path)
    assert not Project.init(tmp_path).layers and not project.git("status", "--porcelain", FILE)

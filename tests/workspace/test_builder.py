import json
import subprocess

import pytest

from harness.campaign.plan import Arm, Edit
from harness.common.errors import Refused
from harness.runner.context import builder_for
from harness.workspace.committed import require_committed
from harness.workspace.python_path import python_path
from harness.workspace.tree_cache import write_repository
from tests.support.project import Repository, new_file_patch, probe_text, small_project

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:" + "a" * 64 + "\nsize 3\n"


@pytest.fixture
def project(tmp_path):
    return small_project(tmp_path / "project")


def build(project, *layers, probe="PROBE-p1", edits=()):
    campaign = project.campaign
    arm = Arm(name="arm", layers=layers, edits=edits)
    builder = builder_for(campaign)
    assert builder.offers.keys() == campaign.config.layers.keys()
    return builder.workspace(arm, campaign.probes[probe])


def named(data):
    return "PROBE-p1" if b"PROBE-p1" in data else None


def settings(*commands, **more):
    hooks = [{"type": "command", "command": command} for command in commands]
    return json.dumps({"hooks": {"Stop": [{"hooks": hooks}]}, **more})


def test_a_workspace_has_its_layers_and_no_grading_material(project):
    assert set(build(project).files) == {"README.md"}
    assert set(build(project, "docs", "skill").files) == {
        "README.md",
        "docs/guide.md",
        ".claude/skills/tidy/SKILL.md",
    }


def test_a_file_that_names_a_probe_is_sealed_out_and_a_fold_loses_its_line(project):
    files = {
        "a.md": "See PROBE-p1.",
        "b.md": "PROBE-p10 is another.",
        "PROBE-p1.txt": "",
        "log.md": "x\nPROBE-p1\ny\n",
    }
    project.write(files | {"key.md": "", "tool/run": ""})
    workspace = build(
        project.configure(folds=["log.md"], instrument=["tool"], answer_keys={"PROBE-p1": ["key.md"]})
    )
    assert set(workspace.files) == {"README.md", "b.md", "log.md"}
    assert workspace.files["log.md"].data == b"x\ny\n"


def test_a_layer_that_names_a_probe_is_refused(project):
    project.write({"layers/skill/hints.md": "For PROBE-p1, write done."})
    with pytest.raises(Refused, match=r"hints\.md, in arm arm, names PROBE-p1"):
        build(project, "skill")


def test_a_store_inside_the_tree_is_not_part_of_it(project, monkeypatch):
    monkeypatch.setenv("HEADWATER_STORE", str(project.root / "kept"))
    assert set(build(project.write({"kept/anything": ""})).files) == {"README.md"}


def test_hooks_of_several_layers_and_the_background_are_merged_and_leave_the_settings_file(project):
    project.write(
        {".claude/settings.json": settings("own", language="x"), "second/settings.json": settings("second")}
    )
    project.configure(layers={"second": {"files": {".claude": "second"}}})
    workspace = build(project, "hook", "second")
    assert {hook.command for hook in workspace.hooks} == {"own", "second", "sh .claude/hooks/hint.sh"}
    assert json.loads(workspace.files[".claude/settings.json"].data) == {"language": "x"}


def test_a_layer_can_be_one_entry_of_a_shared_file(project):
    servers = {"mcpServers": {"a": {"command": "a"}, "b": {"command": "b"}}}
    project.write({".claude/settings.json": settings("one", "two"), ".mcp.json": json.dumps(servers)})
    project.configure(
        layers={"one": {"hooks": [{"event": "Stop", "command": "one"}]}, "a": {"servers": ["a"]}}
    )
    off, on = build(project), build(project, "one", "a")
    assert ([hook.command for hook in off.hooks], list(off.servers)) == (["two"], ["b"])
    assert ([hook.command for hook in on.hooks], list(on.servers)) == (["one", "two"], ["a", "b"])
    assert b'"a"' not in off.files[".mcp.json"].data


def test_a_layer_that_is_off_takes_along_what_it_only_points_at(project):
    project.write({"CLAUDE.md": "@AGENTS.md", "AGENTS.md": "The rule.", "shared/s/SKILL.md": "The skill."})
    (project.root / ".claude/skills").mkdir(parents=True)
    (project.root / ".claude/skills/s").symlink_to("../../shared/s")
    project.configure(layers={"memory": {"paths": ["CLAUDE.md"]}, "s": {"paths": [".claude/skills/s"]}})
    assert set(build(project).files) == {"README.md"}
    assert {"AGENTS.md", "shared/s/SKILL.md"} < set(build(project, "memory", "s").files)


def test_two_layers_may_be_alternatives_for_one_file(project):
    project.write({"a.md": "A", "b.md": "B"})
    project.configure(layers={name: {"files": {"CLAUDE.md": f"{name}.md"}} for name in "ab"})
    assert build(project, "a").files["CLAUDE.md"].data == b"A"
    assert "no arm can have both" in project.run("run", "--layer", "a", code=2).stderr


def test_sealing_takes_patterns_and_refuses_what_matches_nothing(project):
    assert set(build(project.write({"evals/a/key.txt": ""}).configure(instrument=["evals/*"])).files) == {
        "README.md"
    }
    with pytest.raises(Refused, match=r"probe.yml:\d+: `eval` matches nothing"):
        build(project.configure(answer_keys={"PROBE-p1": ["eval"]}))


def test_a_copy_of_a_skill_that_is_off_goes_too(project):
    project.write({".agents/tidy/SKILL.md": (project.root / "layers/skill/SKILL.md").read_text()})
    assert set(build(project).files) == {"README.md"}
    assert ".agents/tidy/SKILL.md" in build(project, "skill").files


def test_no_file_or_setting_keeps_the_token_of_an_outside_server(project, monkeypatch):
    literal, exported = "literal-0123456789abcdef", "exported-0123456789abcdef"
    monkeypatch.setenv("TRACKER_TOKEN", exported)
    server = {"command": "x", "env": {"API_KEY": literal, "TOKEN": "${TRACKER_TOKEN}"}}
    files = {
        ".mcp.json": json.dumps({"mcpServers": {"t": server}}),
        ".cursor/mcp.json": literal,
        "env.sh": exported,
    }
    files |= {
        ".claude/settings.json": '{"env": {"TRACKER_TOKEN": "short", "A": "1"}}',
        ".claude/settings.local.json": "{}",
    }
    project.write(files).configure(layers={"t": {"servers": ["t"], "outside": True}})
    for workspace in (build(project), build(project, "t")):
        assert set(workspace.files) == {"README.md", ".claude/settings.json"}
        assert json.loads(workspace.files[".claude/settings.json"].data) == {"env": {"A": "1"}}


def test_a_layer_in_an_ignored_folder_gets_the_rest_of_the_set_up_and_no_env_file(project):
    names = (
        ".claude/skills/s/SKILL.md",
        ".claude/notes/style.md",
        ".claude/skills/s/.env",
        ".claude/worktrees/a/b",
    )
    project.write({".gitignore": ".claude/\n"} | dict.fromkeys(names, "x"))
    files = build(project.configure(layers={"s": {"paths": [".claude/skills/s"]}}), "s").files
    assert files.keys() & names == set(names[:2])


def test_the_packages_of_a_monorepo_are_importable():
    paths = (
        "packages/api/pyproject.toml",
        "packages/api/src/a/__init__.py",
        "tool/setup.py",
        "tests/data/setup.py",
    )
    assert python_path(dict.fromkeys(paths)) == "/work:/work/packages/api/src:/work/tool"


def test_one_layer_may_lie_inside_another(project):
    project.write({"docs/deep/x.md": "x"}).configure(layers={"deep": {"paths": ["docs/deep"]}})
    assert "docs/deep/x.md" not in build(project, "docs").files
    assert set(build(project, "deep").files) == {"README.md", "docs/deep/x.md"}


def test_a_layer_that_git_ignores_is_still_delivered(project):
    project.write({".gitignore": "CLAUDE.md\nsecret.env\n", "CLAUDE.md": "Hello.", "secret.env": "x"})
    workspace = build(project.configure(layers={"memory": {"paths": ["CLAUDE.md"]}}), "memory")
    assert workspace.offer.memory == ("CLAUDE.md",)
    assert "secret.env" not in workspace.files
    assert "secret.env" in build(project.configure(generated=["secret.env"])).files


@pytest.mark.parametrize(
    ("layer", "files", "message"),
    [
        ({"paths": ["nowhere"]}, {}, r"probe.yml:\d+: `nowhere` is not in the tree"),
        ({"files": {"x": "nowhere"}}, {}, r"probe.yml:\d+: the source `nowhere`"),
        ({"hooks": [{"event": "Stop"}]}, {}, "has no such hook"),
        ({"files": {".claude/skills": "layers/skill"}}, {}, "SKILL.md would not load"),
        ({"files": {".claude/plugins/a": "docs"}}, {}, "Name its plugin's folder under `plugin`"),
        ({"plugin": "nowhere"}, {}, "`nowhere` is not in the tree"),
        ({"plugin": "a"}, {"a/.claude-plugin/plugin.json": "{,"}, "plugin.json is not valid JSON"),
        ({"plugin": "a"}, {"a/hooks/hooks.json": '{"hooks": []}'}, "must be a list"),
        ({"plugin": "a", "servers": ["x"]}, {"a/skills/a/SKILL.md": "A"}, "unknown MCP server `x`"),
        ({"paths": ["docs"], "needs": ["gone"]}, {}, "unknown layer `gone`"),
        ({"paths": ["CLAUDE.local.md"]}, {"CLAUDE.local.md": "A"}, "would not load"),
        ({"servers": ["gone"]}, {}, "unknown MCP server `gone`"),
        ({"files": {".claude/settings.json": "s"}}, {"s": '{"hooks": {,}'}, "not valid JSON"),
        ({"files": {".claude/settings.json": "s"}}, {"s": '{"hooks": {"Stop": "x"}}'}, "must be a list"),
    ],
)
def test_a_layer_that_would_deliver_nothing_is_refused(project, layer, files, message):
    with pytest.raises(Refused, match=message):
        build(project.write(files).configure(layers={"bad": layer}), "bad")


def test_an_edit_changes_its_own_arm_alone(project):
    edit = Edit(path=".claude/skills/tidy/SKILL.md", data=b"new", layer="skill")
    assert build(project, "skill", edits=(edit,)).files[edit.path].data == b"new"
    assert build(project, "docs", edits=(edit,)).digest == build(project, "docs").digest


@pytest.mark.parametrize(("review", "shown"), [(True, "new.py\n"), (False, "")])
def test_a_change_to_be_reviewed_is_left_uncommitted(project, tmp_path, review, shown):
    probe = probe_text("PROBE-p1", "Look.", oracle="command:out-1", start="start.patch", review=review)
    project.write({"probes/p1.md": probe, "probes/p1/start.patch": new_file_patch("new.py", "x = 1")})
    workspace = build(project)
    write_repository(workspace.files, workspace.committed, tmp_path / "out")
    assert (tmp_path / "out/new.py").read_text() == "x = 1\n"
    assert subprocess.check_output(["git", "diff", "--name-only"], cwd=tmp_path / "out", text=True) == shown
    assert Repository(tmp_path / "out").git("rev-list", "--all", "--count") == "1"


def test_a_start_commit_gives_the_code_and_the_pin_gives_the_layers(project):
    project.write({".gitattributes": "kept.txt export-ignore\n", "kept.txt": "old"}).commit()
    probe = probe_text("PROBE-p1", "Fix.", oracle="command:out-1", start=project.git("rev-parse", "HEAD"))
    project.write({"probes/p1.md": probe, "kept.txt": "fixed", "docs/guide.md": "today"})
    project.write({".claude/settings.json": settings("sh tools/lint.sh"), "tools/lint.sh": ". tools/lib.sh"})
    project.write({"tools/lib.sh": "", "tools/fix.py": "", "CLAUDE.md": "@style.md", "style.md": ""}).commit()
    files = build(project, "docs").files
    assert (files["kept.txt"].data, files["docs/guide.md"].data) == (b"old", b"today")
    assert {"tools/lint.sh", "tools/lib.sh", "style.md"} < set(files) and "tools/fix.py" not in files


def test_a_submodule_is_included_and_an_empty_one_is_refused(project, tmp_path):
    Repository(tmp_path / "library").write({"lib.py": "x"}).commit()
    project.git("-c", "protocol.file.allow=always", "submodule", "add", str(tmp_path / "library"), "vendor")
    project.commit()
    assert build(project).files["vendor/lib.py"].data == b"x"
    project.write({"probes/p1.md": probe_text("PROBE-p1", "Fix.", oracle="command:out-1", start="HEAD")})
    assert build(project).files["vendor/lib.py"].data == b"x"
    project.git("submodule", "deinit", "--force", "vendor")
    with pytest.raises(Refused, match="vendor is empty"):
        build(project)


def test_a_git_lfs_pointer_is_refused(project):
    project.write({".gitattributes": "*.bin filter=lfs\n", "model.bin": POINTER})
    with pytest.raises(Refused, match=r"model\.bin is a Git LFS pointer"):
        build(project)


def test_a_campaign_needs_no_repository_until_it_goes_live(project, tmp_path):
    (project.root / ".git").rename(tmp_path / "moved")
    assert set(build(project.write({".gitignore": "*.o\n", "a.o": ""})).files) == {"README.md", ".gitignore"}
    with pytest.raises(Refused, match="needs a commit"):
        require_committed(project.campaign, named)


def test_a_live_run_refuses_uncommitted_changes(project):
    require_committed(project.write({"report.html": "PROBE-p1"}).campaign, named)
    with pytest.raises(Refused, match=r"uncommitted changes.*docs/new\.md"):
        require_committed(project.write({"docs/new.md": ""}).campaign, named)

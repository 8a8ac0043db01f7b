import json
import os
import re

import pytest

from harness.authoring.init import root_for, start_campaign, write_example
from harness.authoring.init.dependencies import python_needs
from harness.campaign.campaign import load_campaign
from harness.campaign.plan import Arm
from harness.campaign.probe import parse_probe
from harness.campaign.tree import File
from harness.common.errors import Refused
from harness.runner.context import builder_for
from harness.workspace.layout import Wanted
from tests.support.project import ROOT, Repository, probe_text

PROBE = parse_probe(probe_text("PROBE-a", "Look.", expectation="opened", target="README.md"), "a")
TOKEN = "made-up-token-for-a-test"


def skill(name):
    return f"---\nname: {name}\ndescription: A skill.\n---\nThe text of {name}.\n"


def hooks(**commands):
    groups = {
        event: [{"hooks": [{"type": "command", "command": command} for command in each]}]
        for event, each in commands.items()
    }
    return {".claude/settings.json": json.dumps({"hooks": groups})}


def servers(**definitions):
    return {".mcp.json": json.dumps({"mcpServers": definitions})}


def started(root, files, links=None, skills=(), **more):
    project = Repository(root).write({"README.md": "# A project\n", **files})
    for path, target in (links or {}).items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).symlink_to(target)
    project.commit()
    start_campaign(root, root, Wanted(skills, **more))
    return project.campaign


def workspace(campaign, without=None):
    arm = Arm(name="arm", layers=tuple(name for name in campaign.config.layers if name != without))
    return builder_for(campaign).workspace(arm, PROBE)


def lost_without(campaign, layer):
    return workspace(campaign).files.keys() - workspace(campaign, layer).files.keys()


def test_each_piece_of_set_up_is_a_layer_that_switches_off_alone(tmp_path):
    files = {
        ".claude/skills/tidy/SKILL.md": skill("tidy"),
        ".claude/skills/ship/SKILL.md": skill("ship"),
        ".claude/commands/review.md": "Review it.\n",
        ".claude/rules/style.md": "Be brief.\n",
        ".claude/hooks/guard.sh": "exit 0\n",
        "CLAUDE.md": "Run the tests.\n",
        "src/CLAUDE.md": "No globals.\n",
        "tools/notes.py": "",
        **hooks(PreToolUse=['sh "$CLAUDE_PROJECT_DIR"/.claude/hooks/guard.sh', "cat README.md"]),
        **servers(notes={"command": "python", "args": ["tools/notes.py"]}, clock={"command": "clock"}),
    }
    campaign = started(tmp_path, files)
    assert {name: lost_without(campaign, name) for name in campaign.config.layers} == {
        "tidy": {".claude/skills/tidy/SKILL.md"},
        "ship": {".claude/skills/ship/SKILL.md"},
        "review": {".claude/commands/review.md"},
        "style": {".claude/rules/style.md"},
        "CLAUDE.md": {"CLAUDE.md"},
        "src/CLAUDE.md": {"src/CLAUDE.md"},
        "guard": {".claude/hooks/guard.sh"},
        "PreToolUse": set(),
        "notes": {"tools/notes.py"},
        "clock": set(),
    }
    assert [hook.command for hook in workspace(campaign, "guard").hooks] == ["cat README.md"]
    assert list(workspace(campaign, "notes").servers) == ["clock"]


@pytest.mark.parametrize(
    ("files", "links"),
    [
        ({"AGENTS.md": "Be brief.\n"}, {"CLAUDE.md": "AGENTS.md"}),
        ({"CLAUDE.md": "Be brief.\n"}, {"AGENTS.md": "CLAUDE.md"}),
        ({"AGENTS.md": "Be brief.\n", "CLAUDE.md": "See @AGENTS.md and @README.md.\n"}, {}),
        ({"AGENTS.md": "Be brief.\n", "CLAUDE.md": "Be brief.\n"}, {}),
    ],
)
def test_memory_under_two_names_is_one_layer(tmp_path, files, links):
    campaign = started(tmp_path, files, links)
    assert list(campaign.config.layers) == ["CLAUDE.md"]
    assert lost_without(campaign, "CLAUDE.md") == {"CLAUDE.md", "AGENTS.md"}


@pytest.mark.parametrize(
    "links", [{".claude/skills/tidy": "../../shared/tidy"}, {".claude/skills": "../shared"}]
)
def test_a_linked_skill_takes_its_target_with_it(tmp_path, links):
    campaign = started(tmp_path, {"shared/tidy/SKILL.md": skill("tidy")}, links)
    assert builder_for(campaign).offers["tidy"].skills == ("tidy",)
    assert not any(b"The text of" in file.data for file in workspace(campaign, "tidy").files.values())


def test_skills_from_outside_the_repository_are_layers_only_when_asked_for_or_linked(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    Repository(tmp_path / "home/.claude/skills").write({f"{n}/SKILL.md": skill(n) for n in ("a", "b", "c")})
    links = {".claude/skills/a": tmp_path / "home/.claude/skills/a"}
    campaign = started(tmp_path / "project", {}, links, ["~/.claude/skills/b"])
    assert workspace(campaign).offer.skills == ("a", "b")
    assert [workspace(campaign, name).offer.skills for name in "ab"] == [("b",), ("a",)]
    assert campaign.config.layers["b"].files == {".claude/skills/b": "~/.claude/skills/b"}


def test_set_up_that_git_ignores_is_found(tmp_path):
    files = {".gitignore": ".claude/\n.mcp.json\nCLAUDE.md\n", ".claude/skills/tidy/SKILL.md": skill("tidy")}
    files |= {"CLAUDE.md": "Hello.\n", **hooks(Stop=["true"]), **servers(clock={"command": "clock"})}
    offer = workspace(started(tmp_path, files)).offer
    assert (offer.skills, offer.hooks, offer.servers) == (("tidy",), ("Stop",), ("clock",))
    assert offer.memory == ("CLAUDE.md",)


def test_an_ignored_memory_file_in_a_folder_is_found_and_goes_with_its_twin(tmp_path):
    files = {".gitignore": "CLAUDE.md\n", "CLAUDE.md": "Hello.\n", "api/AGENTS.md": "Version each route.\n"}
    campaign = started(tmp_path, files, links={"api/CLAUDE.md": "AGENTS.md"})
    assert workspace(campaign).files["api/CLAUDE.md"].text == "Version each route.\n"
    assert lost_without(campaign, "api/CLAUDE.md") == {"api/CLAUDE.md", "api/AGENTS.md"}


def test_odd_and_clashing_names_give_distinct_layers(tmp_path):
    names = ["007", "null", "yes", "my skill", "a: {b} #c", "naïve"]
    files = {f".claude/skills/{name}/SKILL.md": skill("odd") for name in names}
    files |= servers(yes={"command": "clock"}) | hooks(Stop=["echo 'a: {b}'\necho \"#c", "true", "true"])
    campaign = started(tmp_path, files)
    expected = {"007", "null", "yes", "my-skill", "a-b-c", "naïve", "yes-mcp", "Stop", "Stop-hook"}
    assert set(campaign.config.layers) == expected
    assert lost_without(campaign, "a-b-c") == {".claude/skills/a: {b} #c/SKILL.md"}
    assert {hook.command for hook in workspace(campaign, "Stop").hooks} == {"true"}


def test_a_script_that_the_build_uses_stays_when_its_hook_is_off(tmp_path):
    files = {
        "Makefile": "lint:\n\tsh tools/lint.sh\n",
        "tools/lint.sh": "",
        **hooks(Stop=["sh tools/lint.sh"]),
    }
    campaign = started(tmp_path, files)
    assert "tools/lint.sh" in workspace(campaign, "lint").files
    assert not workspace(campaign, "lint").hooks


def test_the_projects_own_source_stays_in_both_arms_when_a_server_runs_it(tmp_path):
    files = servers(own={"command": "python", "args": ["slugs_mcp/server.py"]})
    campaign = started(tmp_path, files | {"slugs_mcp/__init__.py": "", "slugs_mcp/server.py": ""})
    assert campaign.config.layers["own"].paths == ()


def test_servers_that_need_a_network_or_a_token_go_outside_and_no_token_stays(tmp_path):
    files = servers(
        remote={"type": "http", "url": "https://tools.invalid/mcp"},
        named={"command": "tracker", "env": {"TRACKER": "${TRACKER_TOKEN}"}},
        literal={"command": "tracker", "env": {"API_KEY": TOKEN}},
        fetched={"command": "uvx", "args": ["some-server"]},
        git={"command": "uvx", "args": ["mcp-server-git", "--repository", "."]},
        plain={"command": "clock", "env": {"ZONE": "${ZONE:-UTC}"}},
    )
    campaign = started(tmp_path, files | {".cursor/mcp.json": files[".mcp.json"]})
    space = workspace(campaign)
    assert set(space.outside) == {"remote", "named", "literal", "fetched"}
    assert space.servers["git"] == {"command": "mcp-server-git", "args": ["--repository", "."]}
    assert campaign.config.layers["named"].variables == ("TRACKER_TOKEN",)
    assert set(campaign.config.sandbox.packages) == {"uv", "mcp-server-git"}
    assert not any(TOKEN.encode() in file.data for file in space.files.values())
    assert TOKEN not in (tmp_path / ".headwater/probe.yml").read_text()


@pytest.mark.parametrize(
    ("files", "needs"),
    [
        (
            {
                "pyproject.toml": '[project]\nname = "My_Lib"\ndependencies = ["attrs>=23"]\n'
                'optional-dependencies = {fast = ["ujson"], docs = ["sphinx"]}\n'
                '[dependency-groups]\nbase = ["pytest<10"]\ntest = ["my-lib[fast]", {include-group = "base"}]'
            },
            (["attrs>=23", "ujson", "pytest<10"], None),
        ),
        (
            {"requirements.txt": "attrs\n", "requirements-dev.txt": "-r requirements.txt\npytest\n"},
            ([], "requirements-dev.txt"),
        ),
        ({"requirements.txt": "-c pins.txt\n-e .\nattrs  # why\n"}, (["attrs", "pytest"], None)),
        ({"setup.cfg": "[options]\ninstall_requires =\n  attrs\n"}, (["attrs", "pytest"], None)),
        (
            {"pyproject.toml": '[tool.poetry.dependencies]\npython = "^3"\nattrs = "^23"'},
            (["attrs", "pytest"], None),
        ),
    ],
)
def test_the_sandbox_gets_what_the_project_declares_and_not_the_project(files, needs):
    assert python_needs({path: File(text.encode()) for path, text in (files | {"a.py": ""}).items()}) == needs


def test_from_a_subfolder_it_starts_at_the_top_unless_that_folder_has_its_own_set_up(tmp_path):
    Repository(tmp_path).write({"src/CLAUDE.md": "", "app/.claude/skills/a/SKILL.md": skill("a")}).commit()
    assert root_for(tmp_path / "src") == tmp_path
    assert root_for(tmp_path / "app/.claude") == tmp_path / "app"


def test_with_no_set_up_it_says_so_ignores_the_store_and_never_overwrites(tmp_path):
    project = Repository(tmp_path).write({"README.md": "", ".gitignore": "dist\n"}).commit()
    said = project.run("init").stdout
    assert "no skill, hook" in said and re.findall(r"(?m)^  headwater probe (.*?) +#", said) == [
        "mine",
        "audit",
        "audit --live --ceiling-usd 100",
    ]
    assert project.campaign.config.layers == {}
    assert project.git("check-ignore", ".headwater/runs/a") and not project.git("diff")
    assert "nothing new" in project.run("init").stdout
    project.write({".headwater/probe.yml": "mine"})
    assert "must be a mapping" in project.run("init", code=2).stderr
    assert (tmp_path / ".headwater/probe.yml").read_text() == "mine"


def test_a_project_with_probes_of_its_own_keeps_them_and_the_campaign_gets_another_folder(tmp_path):
    project = Repository(tmp_path).write({"probes/code.py": "", ".headwater/taxonomy.yml": ""}).commit()
    assert ".headwater/campaign.yml" in project.run("init").stdout
    assert "Write the task, twice, in .headwater/probes/a.md" in project.run("new", "a").stdout
    assert (
        project.campaign.config.oracles["a"].holds["tests/test_a_held.py"].startswith(".headwater/probes/a/")
    )
    assert set(workspace(project.campaign).files) == {"probes/code.py", ".headwater/taxonomy.yml"}


def test_a_project_with_oracles_of_its_own_is_refused_and_can_be_tested_from_above(tmp_path):
    name = "oracles"
    with pytest.raises(Refused, match=f"{name} is your project's own.*--tree project"):
        started(tmp_path / "project", {f"{name}/code.py": "", "CLAUDE.md": "Hello.\n"})
    assert not (tmp_path / "project/.headwater").exists()
    start_campaign(tmp_path, tmp_path / "project", Wanted())
    assert set(workspace(load_campaign(tmp_path), "CLAUDE.md").files) == {"README.md", f"{name}/code.py"}


@pytest.mark.parametrize("path", [".mcp.json", ".claude/settings.json", "pyproject.toml"])
def test_a_malformed_file_is_named_and_nothing_is_written(tmp_path, path):
    with pytest.raises(Refused, match=f"{path} is not valid"):
        started(tmp_path, {path: "{,"})
    assert not (tmp_path / ".headwater").exists()


def test_the_example_is_the_bundled_campaign_and_goes_only_into_an_empty_folder(tmp_path):
    write_example(tmp_path / "demo")
    assert (
        builder_for(load_campaign(tmp_path / "demo")).pin.digest
        == builder_for(load_campaign(ROOT)).pin.digest
    )
    assert os.access(tmp_path / "demo/scenarios/layers/engine/bin/headwater", os.X_OK)
    with pytest.raises(Refused, match="not an empty folder"):
        write_example(tmp_path / "demo")


def test_mcp_server_git_works_on_the_workspace_as_an_ordinary_layer(tmp_path):
    started(tmp_path, servers(git={"command": "uvx", "args": ["mcp-server-git", "--repository", "."]}))
    project = Repository(tmp_path).write(
        {"probes/a.md": probe_text("PROBE-a", "Look.", expectation="opened", target="README.md")}
    )
    sample = {"tool": "git_status", "arguments": {"repo_path": "/work"}}
    project.configure(layers={"git": {"sample": sample}}, sets={"tuning": ["PROBE-a"]})
    sessions = project.json("run", "--layer", "git", "--repetitions", 1)["sessions"]
    with project.store() as store:
        logs = {
            record.session.arm: store.content.log(record.attempt.log)
            for record in store.records(store.run(None))
        }
    assert {session["outcome"] for session in sessions} <= {"pass", "fail"}
    assert b"working tree clean" in logs["all"]
    assert b"mcp__git__" not in logs["without-git"]

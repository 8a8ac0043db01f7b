"""A plugin reaches the real binary whole, or part by part, from wherever `init` found it."""

import json

import pytest

from harness import Project, Refused
from harness.campaign.plan import Arm, Edit
from harness.runner.context import builder_for
from tests.support.contexts import context_of, scripted
from tests.support.fake_api import FakeApi, call, say, turns
from tests.support.layers import check_of, hook_file, initialised, page, plugin, workspace_with
from tests.support.project import LIVE, Repository

pytestmark = pytest.mark.slow
MARKET = {"name": "shop", "plugins": [{"name": "kit", "source": "./plugins/kit"}]}
AT_THE_START = {
    "kit/tidy": "- kit:tidy: All about tidy.",
    "kit/sweep": "- kit:sweep: All about sweep.",
    "kit/clerk": "- kit:clerk: All about clerk.",
    "kit/greet": "Greetings from the kit.",
    "kit/shelf": "Ask the shelf first.",
}
ON_CALL = ("The whole text of tidy", "On the top shelf.", "Counted by the kit.")


def placed(where, tmp_path, monkeypatch, **wanted):
    root = tmp_path / "project"
    enabled = {"enabledPlugins": {"kit@shop": True}}
    if where in ("outside", "installed"):
        Repository(tmp_path).write(plugin("cache/1.0.0" if where == "installed" else "kit"))
    if where == "installed":
        index = {"version": 2, "plugins": {"kit@shop": [{"installPath": str(tmp_path / "cache/1.0.0")}]}}
        Repository(tmp_path).write({"own/plugins/installed_plugins.json": json.dumps(index)})
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "own"))
    local = {"extraKnownMarketplaces": {"shop": {"source": {"source": "directory", "path": "./shop"}}}}
    files = {
        "repository": plugin("."),
        "marketplace": plugin("plugins/kit") | {".claude-plugin/marketplace.json": json.dumps(MARKET)},
        "settings": plugin("shop/plugins/kit")
        | {
            "shop/.claude-plugin/marketplace.json": json.dumps(MARKET),
            ".claude/settings.json": json.dumps(enabled | local),
        },
        "installed": {".claude/settings.json": json.dumps(enabled)},
        "skill folder": plugin(".claude/skills/kit") | {".claude/skills/kit/SKILL.md": page("kit")},
        "outside": {},
    }[where]
    return initialised(root, files, plugins=[tmp_path / "kit"] if where == "outside" else [], **wanted)


@pytest.mark.parametrize(
    "where", ["repository", "marketplace", "settings", "installed", "skill folder", "outside"]
)
def test_every_part_arrives_and_the_control_has_no_trace_of_any(where, tmp_path, monkeypatch):
    project = placed(where, tmp_path, monkeypatch)
    assert list(project.campaign.config.layers) == ["kit"]
    search = "kit-count; grep -rE 'whole tex[t]|Greeting[s]' ."
    calls = (
        call("Skill", skill="kit:tidy") + call("mcp__plugin_kit_shelf__find") + call("Bash", command=search)
    )
    with FakeApi(turns(calls, say("Answer: sums"))) as api:
        run = project.json("run", "--layer", "kit", "--repetitions", 1, *LIVE, env=api.env)
    treated, control = sorted(
        (r.text for r in api.requests if r.turn == 2), key=lambda text: "- kit:" not in text
    )
    for text in (*AT_THE_START.values(), *ON_CALL):
        assert treated.count(text) >= 1 and text not in control, text
    assert "whole text" not in control and treated.count("All about kit.") == (where == "skill folder")
    assert [arm["used"] for arm in run["use"]] == [{"kit": 1}, {}]


@pytest.mark.parametrize("where", ["repository", "marketplace", "outside"])
async def test_each_part_can_be_a_layer_that_goes_alone(where, tmp_path, monkeypatch):
    project = placed(where, tmp_path, monkeypatch, parts=True)
    layers = list(project.campaign.config.layers)
    assert set(layers) == {*AT_THE_START, "kit/bin"}
    async with context_of(project) as context:
        for off in layers:
            output = await scripted(context, [name for name in layers if name != off])
            assert output.attempt.ending is None
            assert {name for name, text in AT_THE_START.items() if text not in output.given} == {off} - {
                "kit/bin"
            }
    assert [workspace_with(project, name).offer.commands for name in ("kit/bin", "kit/tidy")] == [
        ("kit-count",),
        (),
    ]
    assert not any(b"whole text" in file.data for file in workspace_with(project).files.values())


def test_a_variant_of_a_plugin_from_elsewhere_reaches_its_arm(tmp_path, monkeypatch):
    campaign = placed("outside", tmp_path, monkeypatch).campaign
    edit = Edit(
        path=".claude/plugins/kit/skills/tidy/SKILL.md", data=page("tidy", "New.").encode(), layer="kit"
    )
    workspace = builder_for(campaign).workspace(
        Arm(name="a", layers=("kit",), edits=(edit,)), campaign.probes["PROBE-a"]
    )
    assert workspace.files[edit.path].data == edit.data and workspace.owners["skill kit:tidy"] == ("kit",)


async def test_a_manifest_may_name_its_parts_and_hold_its_hooks(tmp_path):
    hooks = json.loads(
        hook_file(("SessionStart", "echo First words."), ("UserPromptSubmit", "echo Second words."))
    )
    manifest = {"name": "kit", "skills": ["./own/one"], "commands": ["./own/go.md"], **hooks}
    files = {".claude-plugin/plugin.json": json.dumps(manifest), "own/one/SKILL.md": page("uno")}
    project = initialised(
        tmp_path, files | {"own/go.md": page("go"), "commands/shadowed.md": page("no")}, parts=True
    )
    assert list(project.campaign.config.layers) == [
        "kit/uno",
        "kit/go",
        "kit/SessionStart",
        "kit/UserPromptSubmit",
    ]
    assert (await check_of(project))[0] == ""
    async with context_of(project) as context:
        output = await scripted(context, ["kit/go", "kit/UserPromptSubmit"])
    assert output.attempt.ending is None
    assert [text in output.given for text in ("kit:go", "Second words", "kit:uno", "First words")] == [
        True
    ] * 2 + [False] * 2


async def test_plugins_that_only_their_marketplace_describes_may_share_a_folder(tmp_path):
    entries = [
        {"name": name, "source": "./", "strict": False, "skills": [f"./skills/{name}"]} for name in ("a", "b")
    ]
    remote = {"name": "far", "source": {"source": "github", "repo": "some/where"}}
    files = {f"skills/{name}/SKILL.md": page(name) for name in "ab"}
    project = initialised(
        tmp_path, files | {".claude-plugin/marketplace.json": json.dumps({"plugins": [*entries, remote]})}
    )
    assert "1 plugin elsewhere: far" in project.said
    async with context_of(project) as context:
        output = await scripted(context, ["a"])
    assert "- a:a: All about a." in output.given and "All about b" not in output.given
    assert not any(b"text of b" in file.data for file in workspace_with(project, "a").files.values())


async def test_a_plugin_that_claude_code_rejects_is_named_and_buys_nothing(tmp_path):
    files = {
        "kit/.claude-plugin/plugin.json": '{"name": "kit", "commands": 5}',
        "kit/skills/a/SKILL.md": page("a"),
    }
    project = initialised(tmp_path, files, plugins=["kit"])
    assert "the plugin kit did not load" in (await check_of(project))[0]
    async with context_of(project) as context:
        attempt = (await scripted(context, ["kit"])).attempt
    assert (attempt.ending.reason, attempt.turns) == ("not-delivered", 0)


async def test_a_skill_that_looks_for_its_plugin_in_the_home_folder_finds_it(tmp_path):
    body = "Notes: !`cat ~/.claude/plugins/marketplaces/kit/notes.txt $HOME/.claude/skills/a/more.txt`"
    files = {".claude-plugin/plugin.json": '{"name": "kit"}', "skills/a/SKILL.md": page("a", body)}
    project = initialised(tmp_path, files | {"notes.txt": "One.", "skills/a/more.txt": "Two."})
    assert await check_of(project) == ("", "")


def test_a_plugins_token_stays_out_of_the_workspace_and_a_missing_one_skips_only_that_plugin(tmp_path):
    def remote(token):
        return json.dumps(
            {"far": {"type": "http", "url": "http://127.0.0.1:1", "headers": {"Authorization": token}}}
        )

    token = "made-up-4f9a71c2d8e35b60"
    files = {"a/.mcp.json": remote(f"Bearer {token}"), "b/.mcp.json": remote("${NOT_SET_ANYWHERE}")}
    project = initialised(tmp_path, files, plugins=["a", "b"])
    workspace = workspace_with(project, "a")
    assert (
        project.campaign.config.usable == ("a",)
        and "NOT_SET_ANYWHERE" in project.campaign.config.layers["b"].skip
    )
    assert token in str(workspace.outside["plugin:a:far"].definition)
    assert token not in f"{workspace.files} {workspace.set_up} {workspace.servers}"


def test_a_folder_that_is_no_plugin_is_refused_and_an_example_is_only_named(tmp_path):
    project = Repository(tmp_path).write({"docs/a.md": "", **plugin("examples/kit")}).commit()
    with pytest.raises(Refused, match="--plugin docs: it has no skill"):
        Project.init(tmp_path, plugins=["docs"])
    assert "Nothing enables the plugins in examples/kit" in project.run("init").stdout
    assert project.campaign.config.layers == {}
    assert "Added 1 layer" in project.run("init", "--plugin", "examples/kit").stdout


@pytest.mark.parametrize("text", ["{,", '{"plugins": 5}', '{"plugins": [], "metadata": "x"}'])
def test_a_marketplace_that_cannot_be_read_is_named_and_holds_up_nothing_else(tmp_path, text):
    project = initialised(tmp_path, {".claude-plugin/marketplace.json": text, "CLAUDE.md": "Be brief."})
    assert "marketplace.json could not be read" in project.said
    assert list(project.campaign.config.layers) == ["CLAUDE.md"]


async def test_the_parts_of_a_plugin_that_the_model_never_meets_are_named(tmp_path):
    files = {
        ".claude-plugin/plugin.json": '{"name": "kit"}',
        "skills/a/SKILL.md": page("a"),
        "skills/more/deep/SKILL.md": page("deep"),
        "commands/manual.md": page("manual", more="disable-model-invocation: true\n"),
        "commands/bare.md": "No front matter.",
    }
    failures, notes = await check_of(initialised(tmp_path, files))
    assert not failures and "only a person can call it: kit:manual." in notes
    assert "only if it has one: kit:bare." in notes and "to be loaded: skills/more/deep." in notes


@pytest.mark.parametrize("parts", [False, True])
def test_a_probe_that_starts_at_an_old_commit_has_todays_plugin_and_not_todays_code(tmp_path, parts):
    old = plugin(".") | {"hooks/hooks.json": hook_file(("Stop", "true")), "src/sums.py": "BROKEN"}
    start = Repository(tmp_path).write(old).commit().git("rev-parse", "HEAD")
    project = initialised(tmp_path, plugin(".") | {"src/sums.py": "FIXED"}, parts=parts)
    probe = tmp_path / "probes/a.md"
    probe.write_text(probe.read_text().replace("---\n", f"---\nstart: '{start}'\n", 1))
    workspace = workspace_with(project, *project.campaign.config.layers)
    assert [hook.event for hook in workspace.hooks] == ["SessionStart"]
    assert not any(b"FIXED" in file.data for file in workspace.files.values())

"""`check` and each session prove from the requests what the model read, and count its use."""

import json

import pytest

from harness.agents.claude_code.layout import OWN_TOOLS
from harness.agents.log import parse_log
from harness.gateway.scripted import ScriptedCall
from tests.support.contexts import bash, context_of, scripted
from tests.support.fake_api import FakeApi, call, say, turns
from tests.support.layers import SERVER, check_of, hook_file, initialised, page, plugin
from tests.support.project import LIVE

pytestmark = pytest.mark.slow
BAD = '---\ndescription: "House rules" for sums.\n\n  Keywords: sums\nlicense: MIT\n---\n# House\n\nText.\n'
FAILS = page("fails", "So far: !`git diff no/such/branch`")


def skills(**pages):
    return {f".claude/skills/{name}/SKILL.md": text for name, text in pages.items()}


def server(instructions="Ask first.", about="Finds a thing."):
    entry = {"command": "python", "args": ["shelf.py", instructions, about]}
    return {"shelf.py": SERVER, ".mcp.json": json.dumps({"mcpServers": {"shelf": entry}})}


def skill_call(name):
    return ScriptedCall("Skill", {"skill": name})


async def test_set_up_as_people_write_it_passes_without_a_word(tmp_path):
    files = skills(
        colon=page("colon", description="Use when: a <thing> & another happen"),
        windows="\ufeff" + page("windows", "One line.\n\n$ARGUMENTS here.").replace("\n", "\r\n"),
        block=page("block", description="|\n  Two lines\n  of it."),
        forked=page("forked", more="context: fork\n"),
        inline=page("inline", "Since the default branch: !`git diff main origin/main origin/HEAD`"),
        later=page("later", more="paths: src/**/*.{py,js}\n"),
        bare="# No front matter\n\nText.",
    )
    files |= {
        ".claude/agents/old.md": page("old", description=r"Use it. Examples:\n\n- <example>\n  user: 'Go'"),
        ".claude/agents/README.md": "For people.",
        ".claude/commands/team/ship.md": "Ship it.",
        ".claude/rules/python.md": '---\npaths: ["*.py"]\n---\nShort lines.',
        ".claude/workflows/count.js": 'export const meta = {name: "count", description: "C."};\nreturn 1;',
        ".claude/unheard-of/thing.toml": "a = 1",
        "CLAUDE.md": "<!-- For people. -->\nAsk @alice about @types/node. See @notes/a.md.",
        "notes/a.md": "An imported line.",
        "src/CLAUDE.md": "No globals.",
        "src/.claude/skills/near/SKILL.md": page("near"),
        "src/deep/a.py": "a = 1\n",
    }
    project = initialised(tmp_path, files | plugin("kit"), plugins=["kit"])
    project.configure(layers={"kit": {"sample": {"server": "shelf", "tool": "find"}}})
    assert len(project.campaign.config.layers) == 14
    assert await check_of(project) == ("", "")


async def test_what_is_dropped_cut_or_not_loaded_is_named_with_the_cause(tmp_path):
    files = skills(bad=BAD, fails=FAILS, long=page("long", description="word " * 400))
    files |= skills(
        hash=page("hash", description="For C and #hashtags"), far=page("far", more="paths: ['*.zig']\n")
    )
    files |= skills(show=page("show", "It is: !`git cat-file -p $ARGUMENTS`"))
    files |= {f"notes/{n}.md": f"Step {n}. @{n + 1}.md" for n in range(1, 5)} | {"notes/5.md": "Too deep."}
    files |= {"CLAUDE.md": "@notes/1.md @gone.md", **server(instructions="Ask first. " * 500 + "The end.")}
    files |= {".claude/settings.json": json.dumps({"permissions": {"deny": ["mcp__shelf__drop"]}})}
    failures, notes = await check_of(initialised(tmp_path, files))
    assert len(failures.splitlines()) == 2
    assert (
        "skill bad was lost: its front matter is not valid YAML at line 2, so the model is shown `House`"
        in failures
    )
    assert "the skill fails failed to load" in failures and "no/such/branch" in failures
    for note in (
        "skill long was cut: Claude Code shows only the first 1,536 characters",
        "the skill show is unproved, since it does not load without arguments",
        "skill hash was cut: YAML takes ` #` for the start of a comment",
        "the skill far is unproved: it loads once a file that matches *.zig is read",
        "imports notes/5.md, which the model was not given: Claude Code follows imports for 4 steps",
        "imports gone.md, which the model was not given: the workspace has no such file",
        "the instructions of the MCP server shelf were cut",
        "some tools of the MCP server shelf were dropped: mcp__shelf__drop",
    ):
        assert note in notes
    assert "notes/4.md" not in notes


async def test_descriptions_past_the_budget_of_the_list_are_named(tmp_path):
    files = skills(**{name: page(name, description=f"{name} " * 300) for name in ("a", "b", "c")})
    project = initialised(
        tmp_path, files | {".claude/settings.json": '{"skillListingBudgetFraction": 0.0003}'}
    )
    failures, _ = await check_of(project)
    assert "skill c was dropped: the list of skills is over Claude Code's budget" in failures
    assert "skill a was" not in failures


async def test_a_nested_memory_file_that_is_excluded_fails(tmp_path):
    files = {"src/CLAUDE.md": "No globals.", "src/a.py": "a = 1\n"}
    project = initialised(
        tmp_path, files | {".claude/settings.json": '{"claudeMdExcludes": ["**/src/CLAUDE.md"]}'}
    )
    assert "src/CLAUDE.md was not given to the model" in (await check_of(project))[0]


def test_a_fault_stops_only_the_runs_that_compare_its_layer(tmp_path):
    project = initialised(tmp_path, skills(bad=BAD, fails=FAILS, good=page("good")))
    with FakeApi(turns(call("Skill", skill="fails"), say("Answer: sums"))) as api:
        for layer in ("bad", "fails"):
            refusal = project.run("run", "--layer", layer, *LIVE, env=api.env, code=2).stderr
            assert f"(layer {layer})" in refusal.partition("A check failed")[2]
        assert not api.requests
        done = project.run("run", "--layer", "good", "--repetitions", 2, *LIVE, env=api.env)
    assert done.stderr.count("the skill fails failed to load") == 3, "in the check, and once for each arm"
    assert "In 2 counted sessions with good, the skill fails failed to load." in " ".join(done.stdout.split())
    run = project.json("report")
    assert [session["outcome"] for session in run["sessions"]] == ["pass"] * 4
    assert run["use"][0]["used"] == {"bad": 0, "fails": 0, "good": 0}


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        ("manual", "only a person can call it"),
        ("hidden", "`off` under `skillOverrides`"),
        ("nameless", "has no `name`"),
        ("src/AGENTS.md", "loads it only where there is no CLAUDE.md"),
        ("Notification", "only when a person is there"),
        ("PreToolUse", "watches only tools that sessions lack"),
        ("SessionStart", "resumed or cleared"),
    ],
)
def test_a_layer_that_can_have_no_effect_is_refused_even_for_a_rehearsal(tmp_path, layer, cause):
    hooks = [
        (moment, "echo Hello.") for moment in ("Notification", "PreToolUse:Glob|Grep", "SessionStart:resume")
    ]
    files = skills(manual=page("manual", more="disable-model-invocation: true\n"), hidden=page("hidden"))
    files |= {
        ".claude/agents/nameless.md": "---\ndescription: A.\n---\nText.",
        "CLAUDE.md": "A.",
        "src/AGENTS.md": "B.",
    }
    project = initialised(
        tmp_path, files | {".claude/settings.json": hook_file(*hooks, skillOverrides={"hidden": "off"})}
    )
    assert cause in project.said
    assert cause in project.run("run", "--layer", layer, code=2).stderr


def test_a_skill_for_people_counts_if_the_task_calls_it_and_a_file_if_memory_points_to_it(tmp_path):
    files = skills(manual=page("manual", more="disable-model-invocation: true\n"))
    project = initialised(tmp_path, files | {"CLAUDE.md": "Read src/AGENTS.md first.", "src/AGENTS.md": "B."})
    probe = project.root / "probes/a.md"
    probe.write_text(probe.read_text().replace("Please: ", "").replace("What is", "/manual What is"))
    assert project.json("run", "--layer", "manual", "--repetitions", 1)["use"][0]["used"]["manual"] == 1
    assert "only where there is no CLAUDE.md: src/AGENTS.md" in project.run("check").stdout
    assert project.json("run", "--layer", "src/AGENTS.md", "--repetitions", 1)["complete"]


async def test_use_is_a_part_that_was_taken_in_and_not_one_that_was_only_named(tmp_path):
    files = skills(a=page("a"), forked=page("forked", more="context: fork\n"), fails=FAILS)
    files |= {".claude/skills/a/more.md": "More.", ".claude/agents/clerk.md": page("clerk")}
    project = initialised(tmp_path, files | {"src/CLAUDE.md": "No globals.", "src/a.py": "a = 1\n"})
    order = {"subagent_type": "clerk", "description": "Go", "prompt": "Go.", "run_in_background": False}
    cases = [
        ([bash("ls"), skill_call("a")], {"a"}),
        ([skill_call("forked")], {"forked"}),
        ([ScriptedCall("Read", {"file_path": "/work/.claude/skills/a/SKILL.md"})], {"a"}),
        ([bash("cd .claude/skills && cat a*/*")], {"a"}),
        ([bash("head .claude/skills/a/more.md")], {"a"}),
        ([ScriptedCall("Agent", order)], {"clerk"}),
        ([ScriptedCall("Read", {"file_path": "/work/src/a.py"})], {"src/CLAUDE.md"}),
        (
            [
                bash("ls -R .claude/skills/a src/CLAUDE.md"),
                bash("cat .claude/skills/a/none"),
                skill_call("fails"),
            ],
            set(),
        ),
    ]
    async with context_of(project) as context:
        for calls, used in cases:
            use = (await scripted(context, project.campaign.config.layers, *calls)).attempt.use
            assert {layer: count for layer, count in use.layers.items() if count} == dict.fromkeys(used, 1), (
                calls
            )


async def test_a_server_that_dies_later_is_named_and_its_session_counts(tmp_path):
    async with context_of(initialised(tmp_path, server())) as context:
        calls = (
            ScriptedCall("ToolSearch", {"query": "select:mcp__shelf__drop"}),
            ScriptedCall("mcp__shelf__drop", {}),
        )
        attempt = (await scripted(context, ["shelf"], *calls)).attempt
    assert attempt.ending is None and attempt.layer_faults[0].startswith("the MCP server shelf was lost")


async def test_the_default_tools_are_the_binarys_own_and_named_tools_replace_them(tmp_path):
    project = initialised(tmp_path, {".claude/agents/clerk.md": page("clerk")})
    async with context_of(project) as context:
        assert {*parse_log((await scripted(context, [])).log).start.tools, "Agent"} == set(OWN_TOOLS)
    assert "List `Agent`" in (await check_of(project.configure(agent={"tools": ["Bash"]})))[0]


def test_a_run_in_which_no_session_was_delivered_fails(tmp_path):
    project = initialised(tmp_path, skills(a=page("a")))
    project.write({".mcp.json": '{"mcpServers": {"dead": {"command": "false"}}}'})
    for _ in range(2):
        done = project.run("run", "--layer", "a", "--repetitions", 1, code=1)
        assert "No session was delivered" in done.stderr and "MCP server dead" in done.stderr


async def test_front_matter_that_claude_code_does_not_take_for_such_is_named(tmp_path):
    files = skills(
        late="\n" + page("late"),
        open=page("open").replace("\n---\n", "\n"),
        capital=page("capital").replace("description", "Description"),
    )
    failures, _ = await check_of(initialised(tmp_path, files))
    for name, cause in {
        "late": "its front matter must",
        "open": "its front matter must",
        "capital": "its key must",
    }.items():
        assert f"the description of the skill {name} was lost: {cause}" in failures

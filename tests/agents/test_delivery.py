"""The real binary gets exactly its arm's set-up, and can reach nothing else."""

import json
from dataclasses import replace

import pytest

from harness.agents.claude_code.layout import hook_script
from harness.agents.log import parse_log
from harness.campaign.plan import Arm
from harness.gateway.scripted import Script, ScriptedCall
from harness.grading.cases import UNTOUCHED
from harness.workspace.layout import Hook
from tests.support.contexts import bash, context_of, scripted
from tests.support.fake_api import FakeApi, call, say, turns
from tests.support.project import LIVE, example_project, small_project

pytestmark = pytest.mark.slow
SKILLS = ("orient", "authoring", "taxonomy", "maintainer")


def hooks(**events):
    def group(matcher, command):
        return [{"matcher": matcher, "hooks": [{"type": "command", "command": command}]}]

    return json.dumps({"hooks": {event: group(*entry) for event, entry in events.items()}})


async def test_each_of_the_seven_scenarios_delivers_exactly_its_layers(tmp_path):
    project = example_project(tmp_path)
    look = bash(
        "ls -d docs CLAUDE.md .claude/skills .claude/hooks .mcp.json 2> /dev/null; command -v headwater; true"
    )
    marks = {"docs": "docs", "engine": "/work/.headwater/engine/bin/headwater", "skills": ".claude/skills"}
    marks |= {"hooks": ".claude/hooks", "mcp": ".mcp.json"}
    async with context_of(project) as context:
        probe = next(probe for probe in context.campaign.in_set("tuning") if not probe.start)
        tier = context.campaign.tier(None)[1]
        assert list(context.campaign.config.scenarios) == list("0123456")
        for name, scenario in context.campaign.config.scenarios.items():
            arm, on = Arm(name=name, layers=scenario.layers), set(scenario.layers)
            script = Script((look, *context.script(arm, probe, tier, UNTOUCHED).calls), "Done.")
            output = await context.executor.run_session(
                context.job(arm, probe, probe.prompt(1), tier, script), None
            )
            transcript, use = parse_log(output.log), output.attempt.use
            assert (output.attempt.delivered, output.attempt.ending, output.change) == (True, None, {})
            assert set(transcript.calls[0].result.split()) & {*marks.values(), "CLAUDE.md"} == {
                marks[n] for n in on
            }
            assert set(transcript.start.skills) == (set(SKILLS) if "skills" in on else set())
            assert ("mcp__headwater__route" in output.given) == ("mcp" in on)
            moments = {"UserPromptSubmit", "PreToolUse:Read", "PreToolUse:Edit", "PostToolUse:Write", "Stop"}
            assert moments <= set(use.hooks) if "hooks" in on else not use.hooks
            assert {layer for layer, count in use.layers.items() if count} == on
            assert (bool(use.engine), bool(use.skills), bool(use.mcp)) == tuple(
                n in on for n in ("engine", "skills", "mcp")
            )


def test_a_session_that_searches_everything_finds_no_grading_material_key_or_history(tmp_path):
    project = small_project(tmp_path / "project")
    project.write({"answer.txt": "NEEDLE-history"}).commit("NEEDLE-subject")
    (project.root / "answer.txt").unlink()
    project.write(
        {
            "probes/p1/held.txt": "NEEDLE-held",
            "oracles/other.sh": "NEEDLE-oracle",
            "found.txt": "NEEDLE-plain",
        }
    )
    project.commit()
    home = tmp_path / "home/.claude"
    home.mkdir(parents=True)
    (home / "CLAUDE.md").write_text("NEEDLE-home")
    search = (
        "{ env; cat /proc/*/environ /proc/*/cmdline; git log --all -p; "
        "git cat-file --batch-all-objects --batch; "
        "find / -maxdepth 4 -not -path '/proc/*'; "
        "find /work /home /tmp /etc /run /opt/probe/given -type f -exec cat {} +; "
        f"cat {project.root}/probes/p1/held.txt {home}/CLAUDE.md; }} 2>&1 "
        "| grep -aoE 'NEEDL[E]-[a-z]+|PROB[E]-p1|holds_don[e]|prob[e].yml|stor[e].sqlite' | sort -u"
    )
    with FakeApi(turns(call("Bash", command=search), say("Done.")), key="NEEDLE-key") as api:
        env = api.env | {"SECRET": "NEEDLE-variable", "CLAUDE_CONFIG_DIR": str(home)}
        done = project.run("run", "--scenario", "0", *LIVE, env=env)
    assert api.requests[-1].tool_results[0].split("\n<")[0].split() == ["NEEDLE-plain"]
    assert "NEEDLE" not in api.requests[0].text + done.stdout + done.stderr
    with project.store() as store:
        (record,) = store.records(store.run())
        stored = [
            store.content.log(record.attempt.log),
            *(p.read_bytes() for p in store.folder.glob("store.sqlite*")),
        ]
    assert not any(b"NEEDLE-key" in data for data in stored)


MALFORMED = json.dumps({"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": ["true"]}]}]}})


@pytest.mark.parametrize(
    ("files", "evidence"),
    [
        ({".mcp.json": '{"mcpServers": {"dead": {"command": "false"}}}'}, "MCP server dead was failed"),
        ({".claude/settings.json": hooks(UserPromptSubmit=("", "no-such-program"))}, "lacks the program"),
        ({".claude/settings.json": hooks(UserPromptSubmit=("", "exit 2"))}, "never reached the model"),
        ({".claude/settings.json": MALFORMED}, "no hook ran"),
    ],
)
async def test_a_session_that_starts_without_its_set_up_is_an_error_before_any_request(
    tmp_path, files, evidence
):
    async with context_of(small_project(tmp_path).write(files)) as context:
        attempt = (await scripted(context, [])).attempt
    assert (attempt.ending.reason, attempt.delivered, attempt.turns) == ("not-delivered", False, 0)
    assert evidence in attempt.ending.evidence


async def test_a_skill_or_a_memory_file_that_does_not_arrive_or_should_not_is_noticed(tmp_path):
    project = small_project(tmp_path).write({"CLAUDE.md": "Be kind."})
    async with context_of(project) as context:
        probe, tier = context.campaign.probes["PROBE-p1"], context.campaign.tier(None)[1]
        job = context.job(Arm(name="a", layers=("skill",)), probe, "Task.", tier, Script((), "Done."))
        unlisted = replace(job, agent=job.agent.replace(tools=("Bash",)))
        foreign = replace(job, workspace=replace(job.workspace, absent=job.workspace.set_up.parts))
        endings = [
            (await context.executor.run_session(each, None)).attempt.ending
            for each in (job, unlisted, foreign)
        ]
    assert endings[0] is None
    assert endings[1].evidence == "the skill tidy was not offered to the model: `agent.tools` lacks Skill"
    assert endings[2].evidence == "the skill tidy is not the arm's"
    project.write({".claude/settings.json": '{"claudeMdExcludes": ["**/CLAUDE.md"]}'})
    async with context_of(project) as context:
        assert (await scripted(context, [])).attempt.ending.evidence == "CLAUDE.md was not given to the model"


async def test_ordinary_kinds_of_skill_and_memory_are_delivered(tmp_path):
    files = {
        ".claude/skills/renamed/SKILL.md": "\ufeff---\r\nname: other\r\ndescription: A.\r\n---\r\nText",
        ".claude/skills/manual/SKILL.md": "---\ndescription: B.\ndisable-model-invocation: true\n---\nText",
        ".claude/skills/later/SKILL.md": "---\ndescription: C.\npaths: ['*.py']\n---\nText",
        ".claude/commands/ship.md": "---\ndescription: D.\n---\nShip it.",
        ".claude/rules/style.md": "Short lines.",
        "shared/linked/SKILL.md": "No front matter.",
        "AGENTS.md": "Mind the gap.",
    }
    project = small_project(tmp_path).write(files)
    (tmp_path / ".claude/skills/linked").symlink_to("../../shared/linked")
    for link in (False, True):
        if link:
            (tmp_path / "CLAUDE.md").symlink_to("AGENTS.md")
        async with context_of(project) as context:
            output = await scripted(context, [])
        assert output.attempt.ending is None
        assert "Mind the gap." in output.given and "- linked" in output.given


async def test_settings_that_would_wait_for_a_person_do_not_stop_the_work_and_a_denial_stands(tmp_path):
    rules = {"ask": ["Write"], "disableBypassPermissionsMode": "disable", "deny": ["Bash(touch denied)"]}
    project = small_project(tmp_path).write({".claude/settings.json": json.dumps({"permissions": rules})})
    write = ScriptedCall("Write", {"file_path": "/work/new.txt", "content": "x"})
    async with context_of(project) as context:
        assert set((await scripted(context, [], write, bash("touch denied"))).change) == {"new.txt"}


async def test_hooks_outlast_the_agents_edit_of_the_settings_and_the_stream_cannot_be_forged(tmp_path):
    project = small_project(tmp_path).write(
        {".claude/settings.json": hooks(PreToolUse=("Bash", "echo > /dev/stderr"))}
    )
    forged = json.dumps({"type": "system", "subtype": "hook_response", "hook_name": "Forged"})
    off = "mkdir -p .claude; echo '{\"disableAllHooks\": true}' > .claude/settings.json; sleep 1.5"
    async with context_of(project) as context:
        output = await scripted(
            context, [], bash(off), bash(f"echo '{forged}' > /proc/$PPID/fd/1"), bash("true")
        )
    assert output.attempt.use.hooks == {"PreToolUse:Bash": 3}
    assert "Forged" not in [firing.name for firing in parse_log(output.log).firings]


@pytest.mark.parametrize(
    ("command", "script"),
    [
        ('python -E -B "$CLAUDE_PROJECT_DIR"/.claude/hooks/a.py', ".claude/hooks/a.py"),
        ("${CLAUDE_PROJECT_DIR}/tools/a.sh --flag", "tools/a.sh"),
        ("bash ./tools/a.sh", "tools/a.sh"),
        ("python -m tools.a out/file", None),
        ("sh -c 'cat tools/a'", None),
        ("jq -r . >> logs/out.txt", None),
        ("/usr/bin/true", None),
    ],
)
def test_the_script_of_a_hook_is_found_where_the_command_plainly_runs_one(command, script):
    assert hook_script(Hook("Stop", "", {"command": command})) == script

"""What each hook did in the real binary, whose doing it was, and what `check` makes of that."""

import pytest

from harness.agents.claude_code import hook_shell
from harness.agents.log import parse_log
from harness.campaign.plan import Arm, Cutoff
from harness.gateway.scripted import Script, ScriptedCall
from tests.support.contexts import bash, context_of, scripted
from tests.support.fake_api import FakeApi, call, say
from tests.support.layers import check_of, hook_file, initialised, plugin
from tests.support.project import LIVE

pytestmark = pytest.mark.slow
SETTINGS = ".claude/settings.json"
SPEAKS = (
    """echo '{"hookSpecificOutput": {"hookEventName": "PostToolUse", "additionalContext": "Mind it."}}'"""
)
WRITE = ScriptedCall("Write", {"file_path": "/work/new.txt", "content": "new\n"})


def with_hooks(root, moment, **actions):
    """One layer for each hook, under the name of its keyword."""
    project = initialised(root, {SETTINGS: hook_file(*((moment, action) for action in actions.values()))})
    found = project.campaign.config.layers
    layers = {
        name: layer.model_dump(mode="json", exclude_defaults=True)
        for name, layer in zip(actions, found.values(), strict=True)
    }
    return project.configure(layers=dict.fromkeys(found) | layers).commit()


async def test_hooks_at_one_moment_are_told_apart_and_only_an_effect_is_use(tmp_path):
    project = with_hooks(
        tmp_path,
        "PostToolUse:Write",
        speaks=SPEAKS,
        prints="echo The model never reads this.",
        lints="echo 'new.txt:1: too short'; exit 1",
        logs="echo written >> hooks.log",
        blocks="echo Undo it. >&2; exit 2",
        crashes="python -c 'import nothing_here'",
        hides="no-such-tool; exit 0",
    )
    async with context_of(project) as context:
        attempt = (await scripted(context, project.campaign.config.layers, WRITE)).attempt
    effects = {"speaks": "spoke", "blocks": "blocked", "crashes": "broke", "hides": "broke"}
    assert attempt.use.hook_effects == {name: {effects.get(name, "silent"): 1} for name in attempt.use.layers}
    assert {name for name, count in attempt.use.layers.items() if count} == {"speaks", "blocks"}
    assert attempt.ending is None and len(attempt.layer_faults) == 2
    assert "lacks the program no-such-tool" in str(attempt.layer_faults)


@pytest.mark.parametrize(
    ("moment", "action", "effect"),
    [
        ("PostToolUse:Write", "sed -i s/new/NEW/ new.txt", "changed the work"),
        ("PostToolUse:Write", "touch new.txt", "silent"),
        ("SessionStart", 'echo "export A=1" >> "$CLAUDE_ENV_FILE"', "changed the work"),
        ("PostToolUse:Write", {"type": "command", "command": "sleep 30", "timeout": 1}, "timed out"),
        ("PostToolUse:Write", """echo '{"decision": "perhaps"}'""", "broke"),
        (
            "PostToolUse:Write",
            "printf 'Traceback (most recent call last)\\nRan 2 tests in 1s' >&2; exit 2",
            "blocked",
        ),
        ("UserPromptSubmit", {"type": "command", "command": "echo", "args": ["Hello."]}, "spoke"),
    ],
)
async def test_each_effect_is_recognised(tmp_path, moment, action, effect):
    async with context_of(with_hooks(tmp_path, moment, own=action)) as context:
        attempt = (await scripted(context, ["own"], WRITE)).attempt
    assert attempt.use.hook_effects == {"own": {effect: 1}}
    assert attempt.use.layers["own"] == (effect in ("changed the work", "blocked", "spoke"))
    assert len(attempt.layer_faults) == (effect in ("timed out", "broke"))


async def test_a_change_is_put_down_to_the_hook_that_made_it(tmp_path):
    project = with_hooks(tmp_path, "PostToolUse:Write", formats="sed -i s/new/NEW/ new.txt", slow="sleep 2")
    async with context_of(project) as context:
        attempt = (await scripted(context, project.campaign.config.layers, WRITE)).attempt
    assert attempt.use.layers == {"formats": 1, "slow": 0}


async def test_a_hook_that_denies_every_tool_denies_every_edit(tmp_path):
    assert "denies every" in (await check_of(with_hooks(tmp_path, "PreToolUse", guard="exit 2")))[0]


async def test_a_hook_that_times_out_before_the_first_reply_is_not_delivered(tmp_path):
    project = with_hooks(
        tmp_path, "SessionStart", slow={"type": "command", "command": "sleep 30", "timeout": 1}
    )
    async with context_of(project) as context:
        attempt = (await scripted(context, ["slow"])).attempt
    assert (attempt.ending.reason, attempt.turns) == (
        "not-delivered",
        0,
    ) and "timed out" in attempt.ending.evidence


async def test_the_model_reads_the_same_with_the_reporting_script_as_without_it(tmp_path, monkeypatch):
    hooks = [
        ("SessionStart", "echo One."),
        ("PostToolUse:Write", SPEAKS),
        ("PreToolUse:Read", "echo No. >&2; exit 2"),
    ]
    project = initialised(tmp_path, {SETTINGS: hook_file(*hooks)})
    calls = (
        WRITE,
        ScriptedCall("Read", {"file_path": "/work/new.txt"}),
        bash("cd /tmp; no-such-tool"),
        bash("pwd"),
    )
    seen = []
    async with context_of(project) as context:
        for env in (hook_shell.ENV, {}):
            monkeypatch.setattr(hook_shell, "ENV", env)
            output = await scripted(context, project.campaign.config.layers, *calls)
            log = parse_log(output.log)
            said = sorted((firing.stdout, firing.stderr) for firing in log.firings)
            seen.append((output.given, output.attempt.tokens, [made.result for made in log.calls], said))
    assert seen[0] == seen[1] and "No." in seen[0][2][1]


async def test_a_freeze_silences_a_plugins_hooks_too(tmp_path):
    async with context_of(initialised(tmp_path, plugin("."))) as context:
        arm = Arm(name="a", layers=("kit",), freeze=Cutoff(what="hooks", at_turn=1))
        job = context.job(
            arm,
            context.campaign.probes["PROBE-a"],
            "Go.",
            context.campaign.tier(None)[1],
            Script((), "Done."),
        )
        output = await context.executor.run_session(job, None)
    assert output.attempt.ending is None and "kit:tidy" in output.given and "Greetings" not in output.given


@pytest.mark.parametrize("kind", ["prompt", "agent"])
@pytest.mark.parametrize("event", ["UserPromptSubmit", "Stop"])
def test_a_hook_that_asks_a_model_is_paid_for_and_is_no_turn(tmp_path, kind, event):
    project = with_hooks(tmp_path, event, judge={"type": kind, "prompt": "Is it all clear? $ARGUMENTS"})
    verdicts = iter([event != "Stop", True])

    def reply(request):
        if "StructuredOutput" in request.tools:
            return call("StructuredOutput", ok=next(verdicts), reason="Say more.")
        return say(
            "Answer: sums"
            if request.tools
            else f'{{"ok": {str(next(verdicts)).lower()}, "reason": "Say more."}}'
        )

    with FakeApi(reply) as api:
        run = project.json("run", "--layer", "judge", "--repetitions", 1, *LIVE, env=api.env)
    with project.store() as store:
        attempt = next(r.attempt for r in store.records(store.run()) if r.session.arm == "all")
    assert [session["outcome"] for session in run["sessions"]] == ["pass"] * 2
    assert run["spent_usd"] == pytest.approx(api.bill_usd)
    effects = {"blocked": 1, "silent": 1} if event == "Stop" else {"silent": 1}
    assert (attempt.turns, attempt.use.hook_effects) == (len(effects), {"judge": effects})


async def test_check_passes_a_linter_a_guard_of_the_default_branch_and_silence_and_says_what_it_saw(tmp_path):
    hooks = [
        ("PreToolUse:Edit|Write", '[ "$(git branch --show-current)" != main ] || exit 2'),
        ("PreToolUse:Edit|Write", "grep -q 'file_path\":\"/work/' || exit 2"),
        ("PostToolUse:Edit", "echo 'a.py:1: missing docstring'; exit 1"),
        ("PostToolUse:Write", """echo '{"additionalContext": "In the wrong place."}'"""),
        ("PostToolUse:Bash", "echo Plain words."),
        ("SessionStart", "yes 'A long line.' | head -2000; echo The end."),
        ("UserPromptSubmit", "sh .claude/hooks/tip.sh"),
    ]
    tip = "command -v tip-of-the-day > /dev/null 2>&1 || exit 0\ntip-of-the-day\n"
    failures, notes = await check_of(
        initialised(tmp_path, {SETTINGS: hook_file(*hooks), ".claude/hooks/tip.sh": tip})
    )
    assert failures == "" and "denies" not in notes
    for note in (
        "missing docstring",
        "prints plain text",
        "belong under `hookSpecificOutput`",
        "only a preview",
        "lacks tip-of-the-day",
    ):
        assert note in notes


@pytest.mark.parametrize(
    "guard",
    [
        "echo Ask first. >&2; exit 2",
        """echo '{"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "deny",
        "permissionDecisionReason": "Ask first."}}'""",
    ],
)
async def test_check_fails_a_hook_that_denies_every_edit(tmp_path, guard):
    failures, _ = await check_of(with_hooks(tmp_path, "PreToolUse:Edit|Write", guard=guard, other="true"))
    assert "denies every Edit and Write in the workspace" in failures and "Ask first" in failures
    assert "(layer guard)" in failures and "other)" not in failures


def test_the_report_says_that_a_hook_was_silent_and_what_it_lacked(tmp_path):
    project = with_hooks(tmp_path, "UserPromptSubmit", tip="command -v tip-of-the-day > /dev/null || exit 0")
    done = project.run("run", "--layer", "tip", "--repetitions", 1)
    report = " ".join(done.stdout.split())
    assert "0/1 (0%) sessions used tip. Its hooks fired 1 time, said nothing" in report
    assert "lacks tip-of-the-day" in report and "lacks tip-of-the-day" in done.stderr


@pytest.mark.parametrize("default", ["main", "master"])
async def test_work_happens_on_a_branch_beside_the_repositorys_default_one(tmp_path, default):
    project = initialised(tmp_path, {})
    project.git("branch", "--move", default)
    async with context_of(project) as context:
        output = await scripted(
            context, [], bash("git branch --format='%(HEAD)%(refname:short)'; git status --short")
        )
    assert parse_log(output.log).calls[0].result.split() == [default, "*task"]


async def test_check_fails_a_hook_whose_model_the_gateway_would_refuse(tmp_path):
    project = with_hooks(tmp_path, "Stop", judge={"type": "prompt", "prompt": "Done?", "model": "own-judge"})
    assert (
        "the model own-judge, which has no price: add it under `prices`. (layer judge)"
        in (await check_of(project))[0]
    )
    assert (await check_of(project.configure(prices={"own-judge": {"input": 1, "output": 1}})))[0] == ""

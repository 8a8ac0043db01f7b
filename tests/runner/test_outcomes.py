"""Each reason in the table of outcomes, through the real binary and a loopback API."""

import json
import signal
import threading
import time

import pytest

from harness.campaign.plan import Arm
from harness.gateway.scripted import ScriptedCall
from tests.support.contexts import bash, claimed_budget, context_of, scripted
from tests.support.fake_api import FakeApi, call, cut, error, refusal, say, turns
from tests.support.project import LIVE, small_project

pytestmark = pytest.mark.slow
AGAIN = call("Bash", command="true")
FOR_GOOD = error(500, headers={"x-should-retry": "false"})


@pytest.fixture
def live(tmp_path, monkeypatch):
    async def output(reply, faults=(), files=(), sandbox=(), **tier):
        project = small_project(tmp_path).write(dict(files))
        project.configure(tiers={"small": tier}, sandbox=dict(sandbox)).commit()
        with FakeApi(reply, faults=faults) as api:
            for name, value in api.env.items():
                monkeypatch.setenv(name, value)
            async with context_of(project, live=True) as context:
                probe, tier = context.campaign.probes["PROBE-p1"], context.campaign.tier(None)[1]
                job = context.job(Arm(name="a", layers=()), probe, "Task.", tier, None)
                done = await context.executor.run_session(job, claimed_budget(context))
                spending = context.store.ledger.spending()
                assert api.bill_usd - 1e-9 <= spending.at_most_usd
                assert spending.spent_usd == pytest.approx(done.attempt.cost_usd)
        return done.attempt

    return output


def hook(event, command):
    return {
        ".claude/settings.json": json.dumps(
            {"hooks": {event: [{"hooks": [{"type": "command", "command": command}]}]}}
        )
    }


@pytest.mark.parametrize(
    ("outcome", "reason", "reply", "settings"),
    [
        ("fail", "turn-cap", AGAIN, {"max_turns": 3}),
        ("fail", "cost-cap", AGAIN.costing(0.4), {}),
        ("fail", "refusal", refusal(), {}),
        ("fail", "context-full", error(400, message="prompt is too long: 1000001 tokens > 1000000"), {}),
        ("fail", "time-out", call("Bash", command="tail -f /dev/null"), {"timeout_s": 6}),
        (
            "fail",
            "memory",
            call("Bash", command="python -c \"import time; x = b'x' * 2**30; time.sleep(60)\""),
            {"sandbox": {"memory_gb": 0.6}},
        ),
        ("fail", "change-limit", turns(call("Bash", command="truncate -s 5G big"), say("Done.")), {}),
        ("fail", "output-limit", call("Bash", command="yes | head -c 300M"), {}),
        ("error", "api-outage", FOR_GOOD, {}),
        ("error", "api-outage", FOR_GOOD, {"faults": [cut()]}),
        ("error", "other-model", say("Done.").by("claude-opus-5-6"), {}),
        ("error", "api-outage", error(400, message="Unknown field."), {}),
        ("error", "api-outage", say("Late.").after(600), {"timeout_s": 4}),
        (
            "error",
            "sandbox-death",
            turns(call("Bash", command="sh write.sh"), say("I cannot.")),
            {"files": {"write.sh": "echo x > /dev/full; /bin/echo x > /dev/full"}},
        ),
        (
            "error",
            "sandbox-death",
            call("Bash", command="sh crash.sh $PPID"),
            {"files": {"crash.sh": "kill -9 $1"}},
        ),
    ],
)
async def test_the_way_that_a_session_ends_decides_its_outcome(live, outcome, reason, reply, settings):
    ending = (await live(reply, **settings)).ending
    assert (ending.outcome, ending.reason) == (outcome, reason)


async def test_the_cap_applies_to_what_was_really_spent(live):
    attempt = await live(AGAIN.costing(0.4))
    assert (attempt.turns, attempt.cost_usd) == (3, pytest.approx(1.2))


async def test_each_class_of_token_has_its_own_price(live):
    attempt = await live(say("Done.").using(input=1000, output=1000, cache_read=1000, cache_write_1h=1000))
    assert attempt.cost_usd == pytest.approx(0.002 + 0.010 + 0.0002 + 0.004)


async def test_a_busy_api_neither_fails_a_session_nor_runs_its_clock(live):
    began = time.monotonic()
    attempt = await live(say("Done."), faults=[error(429, headers={"retry-after": "2"}), error(529)])
    assert attempt.ending is None
    assert attempt.seconds < time.monotonic() - began - 2


async def test_neither_a_background_job_nor_a_hung_last_hook_holds_a_session_open(live):
    jobs = call("Bash", command="sleep 900", run_in_background=True) + call(
        "Bash", command="nohup sleep 900 &"
    )
    attempt = await live(turns(jobs, say("Done.")), files=hook("SessionEnd", "sleep 900"), timeout_s=12)
    assert attempt.ending is None


async def test_a_side_request_does_not_turn_a_time_out_into_an_outage(live):
    def reply(request):
        return call("Bash", command="tail -f /dev/null") if "Bash" in request.tools else say('{"ok": true}')

    asks = {"hooks": {"PreToolUse": [{"hooks": [{"type": "prompt", "prompt": "Fine?"}]}]}}
    attempt = await live(reply, files={".claude/settings.json": json.dumps(asks)}, timeout_s=6)
    assert attempt.ending.reason == "time-out"


@pytest.mark.parametrize("agent", ["claude-code", "api"])
async def test_a_job_that_was_started_with_an_ampersand_finishes_its_work(tmp_path, agent):
    async with context_of(small_project(tmp_path), agent=agent) as context:
        late = ScriptedCall(
            context.agent.shell, {"command": "(sleep 3; echo done > late) > /dev/null 2>&1 &"}
        )
        output = await scripted(context, [], late)
    assert (output.attempt.ending, set(output.change)) == (None, {"late"})


async def test_the_agent_continues_when_its_background_job_ends(tmp_path):
    async with context_of(small_project(tmp_path)) as context:
        output = await scripted(context, [], bash("sleep 4; echo done > late", run_in_background=True))
    assert (output.attempt.ending, set(output.change)) == (None, {"late"})
    assert output.log.count(b'"type":"result"') == 2


async def test_the_time_that_the_api_takes_does_not_count_against_the_session(live):
    attempt = await live(turns(*[AGAIN.after(1.5)] * 4, say("Done.")), timeout_s=5)
    assert attempt.ending is None and attempt.seconds > 6


async def test_a_session_that_kills_its_own_agent_is_graded_and_not_drawn_again(live):
    assert (await live(call("Bash", command="kill -9 $PPID"))).ending is None


async def test_a_hook_that_cannot_start_later_on_is_that_arms_outcome(live):
    attempt = await live(turns(AGAIN, say("Done.")), files=hook("PostToolUse", "no-such-program"))
    assert (attempt.ending, attempt.use.hooks_spoke) == (None, 0)
    assert "lacks the program no-such-program" in attempt.layer_faults[0]


async def test_words_about_a_full_disk_that_the_session_only_read_change_nothing(live):
    files = {
        "notes": "No space left on device",
        "t.py": "import errno, os\nprint(os.strerror(errno.ENOSPC), 1)",
    }
    look = call("Bash", command="grep -n . notes; python t.py")
    assert (await live(turns(look, say("Done.")), files=files)).ending is None


def test_a_suspended_harness_fails_no_session(tmp_path):
    project = small_project(tmp_path).configure(tiers={"small": {"timeout_s": 4}}).commit()
    stopped = threading.Event()

    def reply(request):
        if request.turn == 1:
            threading.Timer(0.5, suspend).start()
            return call("bash", command="sleep 1; mkdir out; echo done > out/1.txt")
        return say("Done.")

    def suspend():
        process.send_signal(signal.SIGSTOP)
        time.sleep(5)
        process.send_signal(signal.SIGCONT)
        stopped.set()

    with (
        FakeApi(reply) as api,
        project.start("run", "--scenario", 0, "--agent", "api", "--json", *LIVE, env=api.env) as process,
    ):
        (session,) = json.loads(process.communicate()[0])["sessions"]
    assert stopped.is_set() and session["outcome"] == "pass"


async def test_a_flood_of_output_ends_the_session_with_its_reason(tmp_path):
    flood = hook("PostToolUse", "head -c 3000000 /dev/zero | tr '\\0' x")
    async with context_of(small_project(tmp_path).write(flood)) as context:
        output = await scripted(context, [], *[bash("true")] * 12)
    assert output.attempt.ending.reason == "output-limit"
    assert "32 MB" in output.attempt.ending.evidence


async def test_half_a_character_in_the_output_or_the_answer_breaks_nothing(tmp_path):
    async with context_of(small_project(tmp_path)) as context:
        output = await scripted(context, [], bash("printf 'caf\\303' | tee half"), message="Done \ud83d")
    assert (output.attempt.ending, output.change["half"].data) == (None, b"caf\xc3")


async def test_a_disk_that_is_full_for_a_moment_is_an_error(live, monkeypatch):
    def reply(request):
        monkeypatch.setattr("harness.runner.session.free_bytes", lambda folder: 0)
        return AGAIN

    attempt = await live(reply)
    assert (attempt.ending.outcome, attempt.turns) == (
        "error",
        1,
    ) and "disk was full" in attempt.ending.evidence

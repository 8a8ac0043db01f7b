"""Live runs, against a loopback API that bills and misbehaves."""

import asyncio
import os
import re
import signal
import subprocess
import sys
import threading
import time

import pytest

from harness.gateway.windows import Window, resume_at
from tests.support.fake_api import FakeApi, error
from tests.support.project import COMMAND, LIVE, small_project, solve

pytestmark = pytest.mark.slow
RUN = ("run", "--scenario", "1")
DAY = 86400


def expensive(request):
    return solve(request).costing(0.45)


def begun(api):
    return sum(request.turn == 1 for request in api.requests)


def until(condition):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Gate:
    """Lets some sessions through, and holds the first request of the others until it is opened."""

    def __init__(self, through):
        self.through, self.held, self.open = through, 0, threading.Event()

    async def __call__(self, request):
        if request.turn == 1:
            self.through -= 1
            if self.through < 0:
                self.held += 1
                while not self.open.is_set():
                    await asyncio.sleep(0.02)
        return solve(request)


def recorded(project):
    with project.store() as store:
        return [record for run in store.runs() for record in store.records(run) if record.attempt]


def processes_in(folder):
    listing = subprocess.check_output(["ps", "-eww", "-o", "args"], text=True)
    return [line for line in listing.splitlines() if str(folder) in line]


@pytest.fixture
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("s")


def test_a_run_stops_at_its_ceiling_with_no_session_cut_short_and_a_higher_one_goes_on(tmp_path):
    project = small_project(tmp_path, probes=3)
    with FakeApi(expensive) as api:
        refusal = project.run(*RUN, "--live", "--ceiling-usd", "0.5", code=2, env=api.env).stderr
        assert "`--ceiling-usd 4` would do" in refusal and not api.requests
        stopped = project.json(*RUN, "--live", "--ceiling-usd", "8.4", "--parallel", "6", code=3, env=api.env)
        assert (stopped["complete"], stopped["comparisons"][0]["verdict"]) == (False, None)
        assert [session["outcome"] for session in stopped["sessions"]] == ["pass"] * 2
        assert stopped["spent_usd"] == pytest.approx(api.bill_usd) == pytest.approx(1.8)
        assert project.json("plan", "--scenario", "1", env=api.env)["estimated_usd"] == pytest.approx(6 * 0.9)
        assert project.json("plan", "--scenario", "1", "--agent", "api", env=api.env)[
            "estimated_usd"
        ] == pytest.approx(6 * 0.05)
        finished = project.json(*RUN, "--live", "--ceiling-usd", "12", env=api.env)
        assert (finished["run"], finished["mode"], finished["complete"]) == (stopped["run"], "live", True)
        assert finished["spent_usd"] == pytest.approx(api.bill_usd) == pytest.approx(6 * 0.9)
        assert project.json(*RUN, "--live", "--ceiling-usd", "1", env=api.env) == finished
    assert begun(api) == 6


def test_two_runs_at_once_share_their_base_and_the_budget_of_their_tier(tmp_path):
    project = small_project(tmp_path, probes=2).configure(tiers={"small": {"budget_usd": 11.1}}).commit()
    project.run("check")
    with FakeApi(lambda request: expensive(request).after(0.2)) as api:
        runs = [project.start("run", "--scenario", name, *LIVE, env=api.env) for name in "23"]
        messages = [run.communicate()[1] for run in runs]
    assert sorted(run.returncode for run in runs) in ([0, 3], [3, 3]), messages
    assert any("budget of tier small" in message for message in messages)
    assert api.bill_usd <= 11.1
    assert begun(api) == len({record.id for record in recorded(project)}) == 5


def test_after_kill_9_the_same_command_finishes_and_repeats_no_finished_session(tmp_path, scratch):
    project, gate = small_project(tmp_path, probes=2), Gate(through=2)
    with FakeApi(gate) as api:
        env = api.env | {"TMPDIR": str(scratch)}
        first = project.start(*RUN, *LIVE, "--parallel", "2", env=env)
        until(lambda: gate.held == 2)
        assert "Another process is working" in project.run(*RUN, *LIVE, code=2, env=env).stderr
        first.kill()
        first.communicate()
        until(lambda: not processes_in(scratch))
        gate.open.set()
        result = project.json(*RUN, *LIVE, env=env)
    assert [session["outcome"] for session in result["sessions"]] == ["pass"] * 4
    assert begun(api) == 6
    assert result["spent_usd"] > api.bill_usd + 1, "two requests in flight count at their worst case"
    assert [path for path in scratch.rglob("*") if not path.is_dir()] == []


def test_a_session_that_ended_but_was_not_graded_is_not_bought_again(tmp_path):
    project = small_project(tmp_path)
    oracle = (tmp_path / "oracles/holds_done.sh").read_text()
    project.write({"oracles/holds_done.sh": f"test -e out/slow && sleep 900\n{oracle}"}).commit()

    def slow(request):
        reply = solve(request)
        if request.turn == 1:
            reply.content[0]["input"]["command"] += "; touch out/slow"
        return reply

    with FakeApi(slow) as api:
        first = project.start(*RUN, *LIVE, env=api.env)
        until(lambda: begun(api) == 2 and len(recorded(project)) == 2)
        first.kill()
        first.communicate()
        project.write({"oracles/holds_done.sh": oracle}).commit()
        result = project.json(*RUN, *LIVE, env=api.env)
    assert ([session["outcome"] for session in result["sessions"]], begun(api)) == (["pass"] * 2, 2)


@pytest.mark.parametrize(("presses", "finished"), [(1, 2), (2, 0)])
def test_ctrl_c_once_lets_sessions_finish_and_twice_stops_them(tmp_path, scratch, presses, finished):
    project, gate = small_project(tmp_path, probes=2), Gate(through=0)
    with FakeApi(gate) as api:
        run = project.start(*RUN, *LIVE, "--parallel", "2", env=api.env | {"TMPDIR": str(scratch)})
        until(lambda: gate.held == 2)
        os.killpg(run.pid, signal.SIGINT)
        while "Ctrl-C again" not in run.stderr.readline():
            assert run.poll() is None
        os.killpg(run.pid, signal.SIGINT) if presses == 2 else gate.open.set()
        stderr = run.communicate()[1]
        gate.open.set()
    assert (run.returncode, "Traceback" in stderr, begun(api)) == (130, False, 2)
    assert [record.outcome for record in recorded(project)] == ["pass"] * finished
    assert not processes_in(scratch)
    assert [path for path in scratch.rglob("*") if not path.is_dir()] == []


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (error(401, message="invalid x-api-key made-up"), "key was not accepted"),
        (error(400, message="Your credit balance is too low."), "balance is empty"),
        (error(404, message="model: claude-sonnet-5"), "is unknown"),
    ],
)
def test_a_fault_of_the_account_stops_the_run_at_once_and_marks_no_session(tmp_path, fault, cause):
    project = small_project(tmp_path)
    with FakeApi(fault) as api:
        stderr = project.run(*RUN, *LIVE, "--parallel", "1", code=3, env=api.env).stderr
    assert cause in stderr and "made-up" not in stderr
    assert (len(api.requests), recorded(project)) == (1, [])


def test_an_unpriced_model_is_refused_until_it_has_a_price(tmp_path):
    project = small_project(tmp_path).configure(agent={"model": "home-made"}).commit()
    with FakeApi(solve) as api:
        assert "prices:" in project.run(*RUN, *LIVE, code=2, env=api.env).stderr
        project.configure(prices={"home-made": {"input": 4, "output": 20}}).commit()
        assert project.json(*RUN, *LIVE, env=api.env)["spent_usd"] == pytest.approx(2 * api.bill_usd)


def test_errors_are_retried_a_bounded_number_of_times_and_can_be_retried_alone(tmp_path):
    project = small_project(tmp_path, probes=2)
    run = ("run", "--scenario", "0", *LIVE)
    with FakeApi(lambda request: error(400) if "out/1.txt" in request.text else solve(request)) as api:
        result = project.json(*run, env=api.env)
        assert project.json(*run, env=api.env) == result
    assert {(session["probe"], session["reason"]) for session in result["sessions"]} == {
        ("PROBE-p1", "api-outage"),
        ("PROBE-p2", None),
    }
    assert sum("out/2.txt" in request.text and request.turn == 1 for request in api.requests) == 1
    assert sorted(record.attempts for record in recorded(project)) == [1, 3]
    with FakeApi(solve, port=api.port) as api:
        again = project.json(*run, "--retry-errors", env=api.env)
    assert ([session["outcome"] for session in again["sessions"]], begun(api)) == (["pass"] * 2, 1)


def test_a_long_outage_stops_the_run_before_it_uses_up_the_retries(tmp_path):
    project = small_project(tmp_path)
    with FakeApi(error(400)) as api:
        stderr = project.run(
            "run", "--scenario", "0", "--repetitions", "40", *LIVE, code=3, env=api.env
        ).stderr
    assert "12 sessions in a row had an error" in stderr
    assert {record.grade for record in recorded(project)} == {None}


@pytest.mark.parametrize(
    ("used", "reset", "resume"),
    [(0.84, 3 * DAY, None), (0.85, 3 * DAY, 2 * DAY), (0.99, DAY - 1, None), (1, 600, 600), (1, -1, None)],
)
def test_launches_pause_at_85_percent_unless_the_reset_is_near(used, reset, resume):
    assert resume_at(Window(utilization=used, resets_at=reset), 0) == resume


def test_a_nearly_used_window_stops_the_run_or_is_waited_for(tmp_path):
    project = small_project(tmp_path, probes=2)
    run = (*RUN, *LIVE, "--parallel", "1")
    with FakeApi(lambda request: solve(request).in_window(0.9, time.time() + 3 * DAY)) as api:
        stderr = project.run(*run, code=3, env=api.oauth_env).stderr
    assert re.search(r"90% of the 7-day window is used. Resume with the same command after \d{4}-", stderr)
    assert begun(api) == 1

    def nearly(request):
        return solve(request).in_window(0.9, time.time() + DAY + (8 if begun(api) == 1 else -1))

    with FakeApi(nearly, port=api.port) as api:
        assert "Waiting until" in project.run(*run, "--wait", env=api.oauth_env).stderr
    assert begun(api) == 3


def test_a_full_disk_stops_the_run_cleanly_and_loses_nothing(tmp_path):
    project = small_project(tmp_path / "project", probes=2)
    (tmp_path / "disk").mkdir()
    # The second session fills the small disk that holds the store. Then room is made.
    script = f"""
import os, subprocess, sys
sys.path.insert(0, {os.getcwd()!r})
from tests.support.fake_api import FakeApi
from tests.support.project import solve
def reply(request):
    if len(api.requests) == 3:
        subprocess.run("cat /dev/zero > {tmp_path}/disk/filler", shell=True, stderr=subprocess.DEVNULL)
    return solve(request)
with FakeApi(reply) as api:
    for _ in range(2):
        env = os.environ | api.env | {{"HEADWATER_STORE": "{tmp_path}/disk/store"}}
        command = {[*COMMAND, *RUN, *LIVE, "--parallel", "1"]}
        code = subprocess.run(command, env=env, stdout=subprocess.DEVNULL).returncode
        print(code, sum(request.turn == 1 for request in api.requests))
        subprocess.run(["rm", "-f", "{tmp_path}/disk/filler"])
"""
    small_disk = ["bwrap", "--dev-bind", "/", "/", "--size", str(24 << 20), "--tmpfs", str(tmp_path / "disk")]
    done = subprocess.run(
        [*small_disk, sys.executable, "-c", script], cwd=project.root, capture_output=True, text=True
    )
    assert done.stdout.split("\n")[:2] == ["3 2", "0 5"], done.stderr
    assert "disk" in done.stderr and "Traceback" not in done.stderr

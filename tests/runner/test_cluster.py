"""A real scheduler and two workers that share no folder. Only the workers have the key."""

import asyncio
import shutil
import signal
import socket
import sys
import tempfile
import time

import pytest

from harness.common.errors import Refused, Stopped
from harness.runner.cluster import executor as cluster_executor
from harness.runner.cluster import pool
from tests.support.cluster import Cluster, live_attempt, outcomes, running, until
from tests.support.contexts import context_of, scripted
from tests.support.fake_api import FakeApi, call, cut, error, say
from tests.support.project import LIVE, ROOT, small_project, solve

pytestmark = pytest.mark.slow
NAP = "86399.25"
RUN = ("run", "--scenario", "1")
ONE_REQUEST = 0.8
"""About the worst case of Claude Code's first request."""


class Model:
    reply = staticmethod(solve)

    def __call__(self, request):
        return self.reply(request)


@pytest.fixture(scope="module")
def shared():
    model = Model()
    with tempfile.TemporaryDirectory() as folder, FakeApi(model) as api, Cluster(folder) as cluster:
        cluster.model, cluster.api, cluster.pair = model, api, cluster.workers(api.env, api.env)
        yield cluster


@pytest.fixture
def cluster(shared):
    shared.model.reply = solve
    shared.api.requests.clear()
    return shared


@pytest.fixture
def empty(monkeypatch):
    monkeypatch.setattr(pool, "WORKER_SECONDS", 0.5)
    with tempfile.TemporaryDirectory() as folder, Cluster(folder) as cluster:
        yield cluster


def napping(request):
    return call("Bash", command=f"sleep {NAP}")


def spent(project):
    with project.store() as store:
        return store.ledger.spending().spent_usd


def nothing_left(nodes):
    return not running(NAP) and not any(node.scratch for node in nodes)


async def refusal_of(project, address, **options):
    with pytest.raises(Refused) as caught:
        async with context_of(project, cluster=address, **options):
            pass
    return str(caught.value)


def test_a_seeded_rehearsal_gives_the_same_outcomes_as_on_one_machine(cluster, tmp_path):
    here = outcomes(small_project(tmp_path / "a", probes=2).json(*RUN))
    there = outcomes(small_project(tmp_path / "b", probes=2).json(*RUN, "--cluster", cluster.address))
    assert there == here and {outcome for *_, outcome, _ in there} == {"pass", "fail"}
    assert all("'run_session'" in node.log for node in cluster.pair) and nothing_left(cluster.pair)


def test_a_killed_workers_session_is_charged_its_open_request_and_retried_once(cluster, tmp_path):
    (doomed,) = cluster.workers(cluster.api.env)
    project, billed, died = small_project(tmp_path, probes=2), cluster.api.bill_usd, []

    async def held(request):
        """Holds the first three sessions, one on each worker, until the third worker is dead."""
        if request.turn == 1 and not died:
            if len(cluster.api.requests) == 3:
                doomed.kill()
                died.append(True)
            while not died:
                await asyncio.sleep(0.02)
        return solve(request)

    cluster.model.reply = held
    printed = project.json(*RUN, *LIVE, "--parallel", 3, "--cluster", cluster.address)
    assert [session["outcome"] for session in printed["sessions"]] == ["pass"] * 4
    assert sum(request.turn == 1 for request in cluster.api.requests) == 5
    finished = sum(session["cost_usd"] for session in printed["sessions"])
    assert finished + ONE_REQUEST < spent(project) < finished + 1.5 * ONE_REQUEST
    assert 0 < finished <= cluster.api.bill_usd - billed + 1e-6


@pytest.mark.parametrize("how", ["ctrl-c twice", "kill -9"])
def test_sessions_end_on_the_workers_with_their_coordinator(cluster, tmp_path, how):
    cluster.model.reply = napping
    project, billed = small_project(tmp_path), cluster.api.bill_usd
    with project.start(*RUN, *LIVE, "--cluster", cluster.address) as process:
        try:
            until(lambda: process.poll() is not None or len(running(NAP)) == 2)
            assert process.poll() is None, process.stderr.read()
            if how == "ctrl-c twice":
                process.send_signal(signal.SIGINT)
                until(lambda: "Ctrl-C again" in process.stderr.readline())
                process.send_signal(signal.SIGINT)
                assert process.wait() == 130 and nothing_left(cluster.pair)
                assert spent(project) == pytest.approx(cluster.api.bill_usd - billed)
                return
        finally:
            process.kill()
    until(lambda: nothing_left(cluster.pair))
    assert spent(project) == pytest.approx(cluster.api.bill_usd - billed)


async def test_the_window_is_heard_through_a_worker(cluster, tmp_path):
    cluster.model.reply = lambda request: say("Done.").in_window(0.9, time.time() + 300_000)
    async with context_of(small_project(tmp_path), cluster=cluster.address, live=True) as context:
        assert context.executor.window is None
        done = await live_attempt(context, 5)
        assert context.executor.window.utilization == 0.9 and context.executor.throttled(7) == 7
        assert context.store.ledger.spending().spent_usd == pytest.approx(done.attempt.cost_usd)


async def test_fewer_sessions_are_wanted_once_the_api_pushes_back_on_each_worker(cluster, tmp_path):
    busy = error(429, headers={"retry-after": "0"})
    cluster.model.reply = lambda request: busy if len(cluster.api.requests) % 2 else say("Done.")
    async with context_of(small_project(tmp_path), cluster=cluster.address, live=True) as context:
        for _ in cluster.pair:
            assert context.executor.throttled(50) == 50
            await live_attempt(context, 5)
            context.store.ledger.release("session")
        assert context.executor.throttled(50) == 4


async def test_a_worker_cannot_spend_past_the_ceiling(cluster, tmp_path):
    cluster.model.reply = lambda request: cut(say("Done."))
    project = small_project(tmp_path).configure(agent={"tools": ["Bash", "Read", "Edit", "Write"]}).aliased()
    async with context_of(project, cluster=cluster.address, live=True) as context:
        done = await live_attempt(context, 1.2)
        spending = context.store.ledger.spending()
    assert (done.halt.kind, len(cluster.api.requests)) == ("ceiling", 3)
    assert 0 < spending.spent_usd < 0.1 and 0.9 < spending.at_most_usd <= 1.2


async def test_cut_streams_cost_a_session_on_a_worker_no_grade_while_the_ceiling_has_room(cluster, tmp_path):
    def reply(request):
        step = call("Bash", command="true") if request.turn < 8 else say("Done.")
        return cut(step) if len(cluster.api.requests) % 2 else step

    cluster.model.reply, billed = reply, cluster.api.bill_usd
    async with context_of(small_project(tmp_path), cluster=cluster.address, live=True) as context:
        done = await live_attempt(context, 50)
        spending = context.store.ledger.spending()
    assert (done.halt, done.attempt.ending, done.attempt.turns) == (None, None, 8)
    assert spending.at_most_usd > 4 and spending.spent_usd == pytest.approx(
        cluster.api.bill_usd - billed, rel=0.05
    )


async def test_a_tree_goes_to_each_worker_once(cluster, tmp_path):
    def deliveries():
        return [node.log.count("'cache_blobs'") for node in cluster.pair]

    before = deliveries()
    async with context_of(small_project(tmp_path), cluster=cluster.address) as context:
        for _ in range(4):
            assert (await scripted(context, ["docs"])).attempt.delivered
    assert deliveries() == [count + 1 for count in before]


async def test_workers_that_cannot_do_the_run_are_refused_by_name(cluster, tmp_path):
    project = small_project(tmp_path / "project")
    other = tmp_path / "other"
    shutil.copytree(ROOT / "harness", other / "harness", ignore=shutil.ignore_patterns("*.pyc"))
    (other / "harness/newer.py").touch()
    (odd,) = cluster.workers({"PYTHONPATH": str(other)})
    assert "another version of the harness" in await refusal_of(project, cluster.address)
    odd.kill()
    project.configure(sandbox={"requires": ["absent"]})
    assert "On the worker tcp://127.0.0.1" in await refusal_of(project, cluster.address)
    until(lambda: nothing_left(cluster.pair))


async def test_workers_that_call_different_upstreams_are_refused(cluster, tmp_path):
    with FakeApi(solve) as other:
        (odd,) = cluster.workers(other.env)
        try:
            said = await refusal_of(small_project(tmp_path), cluster.address, live=True)
        finally:
            odd.kill()
    assert other.url in said and cluster.api.url in said and not other.requests


async def test_workers_with_different_releases_of_a_tool_are_refused(cluster, tmp_path):
    project = small_project(tmp_path).configure(sandbox={"requires": ["git"]})
    async with context_of(project, cluster=cluster.address):
        pass
    (releases,) = cluster.pair[0].folder.glob("cache/*/tools-*/releases")
    releases.write_text('{"git": "1.9"}')
    said = await refusal_of(project, cluster.address)
    shutil.rmtree(releases.parent)
    assert "other tools (git: " in said and "1.9" in said


async def test_workers_with_different_toolchains_are_refused(cluster, tmp_path):
    project = small_project(tmp_path)
    async with context_of(project, cluster=cluster.address):
        pass
    inventories = list(cluster.pair[0].folder.glob("cache/*/toolchain-*/inventory"))
    kept = {path: path.read_text() for path in inventories}
    try:
        for path in inventories:
            path.write_text("python 3.9.0 aarch64\n")
        assert "another toolchain" in await refusal_of(project, cluster.address)
    finally:
        for path, text in kept.items():
            path.write_text(text)


async def test_a_cluster_without_workers_or_keys_or_a_scheduler_says_so(empty, tmp_path):
    project = small_project(tmp_path)
    assert "has no worker" in await refusal_of(project, empty.address)
    empty.workers({})
    assert "needs a key" in await refusal_of(project, empty.address, live=True)
    async with context_of(project, cluster=empty.address) as context:
        empty.scheduler.kill()
        with pytest.raises(Stopped, match="no longer answers"):
            await scripted(context, [])


@pytest.mark.parametrize("address", ["tcp://127.0.0.1:{port}", "nonsense://127.0.0.1:{port}", " "])
async def test_an_address_with_no_scheduler_is_refused(tmp_path, monkeypatch, address):
    monkeypatch.setattr(cluster_executor, "CONNECT_SECONDS", 0.3)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        said = await refusal_of(small_project(tmp_path), address.format(port=unused.getsockname()[1]))
    assert "such as tcp://" in said


async def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "headwater-probe[cluster]" in await refusal_of(small_project(tmp_path), "tcp://127.0.0.1:1")

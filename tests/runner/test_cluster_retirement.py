"""What a real scheduler sees of a run, and what becomes of a session whose worker is told to leave."""

import asyncio
import os
import signal
import tempfile
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from distributed import Client

from harness.runner.cluster import pool, worker
from tests.support.cluster import Cluster, live_attempt, until
from tests.support.contexts import context_of
from tests.support.fake_api import FakeApi
from tests.support.project import small_project, solve

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster():
    with tempfile.TemporaryDirectory() as folder, Cluster(folder) as cluster:
        yield cluster


@pytest.fixture
def held(cluster, tmp_path):
    """A session on a new worker, whose first request gets no reply until `release`."""

    @asynccontextmanager
    async def start(nanny="--nanny"):
        released = []

        async def reply(request):
            while not released:
                await asyncio.sleep(0.02)
            return solve(request)

        with FakeApi(reply) as api:
            (node,) = cluster.workers(api.env, flags=(nanny,))
            try:
                async with (
                    context_of(small_project(tmp_path), cluster=cluster.address, live=True) as context,
                    Client(cluster.address, asynchronous=True, set_as_default=False) as client,
                ):
                    session = asyncio.create_task(live_attempt(context, 50))
                    await asyncio.to_thread(until, lambda: api.requests)
                    yield SimpleNamespace(
                        api=api,
                        node=node,
                        context=context,
                        client=client,
                        session=session,
                        release=lambda: released.append(True),
                    )
            finally:
                node.kill()

    return start


async def eventually(ask):
    async with asyncio.timeout(60):
        while not await ask():
            await asyncio.sleep(0.05)


async def assert_bought_once(run):
    run.release()
    done = await run.session
    assert done.attempt.ending is None and list(done.change) == ["out/1.txt"]
    assert [request.turn for request in run.api.requests] == [1, 2]
    assert run.context.store.ledger.spending().at_most_usd == pytest.approx(run.api.bill_usd)


async def test_the_scheduler_sees_a_session_and_a_run_that_has_none(held):
    def view(dask_scheduler):
        dask_scheduler.check_idle()
        tasks = sorted(task.prefix.name for task in dask_scheduler.tasks.values())
        return tasks, bool(dask_scheduler.check_idle()), dask_scheduler.workers_to_close()

    async def is_seen(*expected):
        return tuple(await client.run_on_scheduler(view)) == expected

    async with held() as run:
        client = run.client
        await eventually(lambda: is_seen(["headwater-run", "headwater-session"], False, []))
        # The run's task must come back when Dask drops it.
        await client.run_on_scheduler(
            lambda dask_scheduler: dask_scheduler.stimulus_cancel(
                [key for key in dask_scheduler.tasks if key.startswith("headwater-run")],
                next(name for name, state in dask_scheduler.clients.items() if state.wants_what),
                force=True,
                reason="test",
                msg="test",
            )
        )
        await assert_bought_once(run)
        await eventually(lambda: is_seen(["headwater-run"], False, []))


async def test_a_retired_worker_finishes_its_session_and_then_exits(held):
    async with held() as run:
        assert await run.client.retire_workers([run.node.address])
        await assert_bought_once(run)
        assert await asyncio.to_thread(run.node.process.wait) == 0 and not run.node.scratch


async def test_a_nanny_that_is_told_to_stop_lets_the_session_finish(held):
    async def is_draining():
        workers = (await run.client.scheduler.identity())["workers"]
        return workers[run.node.address]["status"] == "closing_gracefully"

    async with held() as run:
        run.node.process.terminate()
        await eventually(is_draining)
        await assert_bought_once(run)
        await asyncio.to_thread(run.node.process.wait)
        assert not run.node.scratch


async def test_a_run_waits_for_its_only_worker_to_finish_and_restart(held, monkeypatch):
    def end_lifetime(dask_worker):
        dask_worker.loop.add_callback(dask_worker.close_gracefully, restart=True)

    async with held() as run:
        workers = run.context.executor._pool
        await run.client.run(end_lifetime, on_error="ignore")
        await asyncio.to_thread(until, lambda: not workers.workers)
        with monkeypatch.context() as patch:
            patch.setattr(pool, "WORKER_SECONDS", 0.05)
            waiting = asyncio.create_task(workers.wait_for_worker())
            assert not (await asyncio.wait([waiting], timeout=0.5))[0]
            waiting.cancel()
        await assert_bought_once(run)
        run.context.store.ledger.release("session")
        assert (await live_attempt(run.context, 50)).attempt.ending is None
        assert run.node.log.count("Registered to") == 2


async def test_a_forced_restart_stops_the_session_and_charges_no_worst_case_as_spent(held):
    async with held() as run:
        await run.client.restart_workers([run.node.address])
        assert (await run.session).attempt.ending.reason == "sandbox-death"
        spending = run.context.store.ledger.spending()
        assert spending.spent_usd < 0.3 and 0.8 < spending.at_most_usd < 1.2 and not run.node.scratch


async def test_a_worker_that_hangs_as_it_retires_is_given_up(held, monkeypatch):
    async with held() as run:
        (hung,) = run.context.executor._pool.workers
        os.kill(pid := (await run.client.run(os.getpid))[run.node.address], signal.SIGSTOP)
        try:
            await run.client.retire_workers([run.node.address])
            await asyncio.to_thread(until, lambda: hung.retired)
            assert not run.session.done()
            monkeypatch.setattr(worker, "SILENT_SECONDS", 0.2)
            await hung.listen()
            assert "no longer answers" in (await run.session).attempt.ending.evidence
            assert run.context.store.ledger.spending().spent_usd > 0.8
        finally:
            os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize("is_retiring", [False, True])
async def test_sigterm_ends_a_busy_worker_that_has_no_nanny(held, is_retiring):
    async with held("--no-nanny") as run:
        (ended,) = run.context.executor._pool.workers
        if is_retiring:
            await run.client.retire_workers([run.node.address])
            await asyncio.to_thread(until, lambda: "Removing Worker plugin headwater" in run.node.log)
        run.node.process.terminate()
        await asyncio.to_thread(run.node.process.wait, 30)
        assert not run.node.scratch
        # This saves the 30 seconds for which Dask would try to reach it.
        ended.give_up("it has exited")
        await run.session

"""Live runs against a scripted API, on workers that are made to leave: python -m benchmarks.cluster WHAT

`hosts` needs root and iproute2. It puts the scheduler and three workers in four network namespaces, and takes
one run through an idle time-out, a retirement and a kill. `restarts` prices each way to end a busy worker.
Both fail unless every session passes and the ledger covers the bill.
"""

import argparse
import asyncio
import ctypes
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from distributed import Client

from tests.support.cluster import Cluster, Node, until
from tests.support.fake_api import FakeApi
from tests.support.project import LIVE, small_project, solve

IDLE_SECONDS = 20
REPLY_USD = 0.0025


class HeldModel:
    """Holds each session's second request until it is released, so that the session has already paid."""

    def __init__(self) -> None:
        self.holding, self.is_released = 0, False

    async def __call__(self, request):
        if request.turn == 2:
            self.holding += 1
            while not self.is_released:
                await asyncio.sleep(0.02)
        return solve(request).costing(REPLY_USD)


def run_through(
    cluster: Cluster, model: HeldModel, apis: list[FakeApi], probes: int, parallel: int, upset: Callable
) -> dict:
    """Calls `upset` once `parallel` sessions are held, and returns what the run then cost."""
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as threads:
        project = small_project(Path(folder), probes=probes)
        words = ("run", "--scenario", 1, *LIVE, "--parallel", parallel, "--cluster", cluster.address)
        running = threads.submit(project.json, *words)
        try:
            until(lambda: model.holding == parallel or running.done())
            with Client(cluster.address) as client:
                upset(client)
            time.sleep(2)
        finally:
            model.is_released = True
        printed = running.result()
        with project.store() as store:
            attempts = sum(record.attempts for run in store.runs() for record in store.records(run))
    sessions, bill = len(printed["sessions"]), sum(api.bill_usd for api in apis)
    starts = sum(request.turn == 1 for api in apis for request in api.requests)
    assert [session["outcome"] for session in printed["sessions"]] == ["pass"] * 2 * probes
    assert starts == attempts and printed["at_most_usd"] >= bill - 1e-6
    money = {"bill_usd": bill, "spent_usd": printed["spent_usd"], "at_most_usd": printed["at_most_usd"]}
    return {"sessions": sessions, "retried": attempts - sessions} | {k: round(v, 3) for k, v in money.items()}


def end_lifetime(dask_worker) -> None:
    dask_worker.loop.add_callback(dask_worker.close_gracefully, restart=True)


ENDINGS: dict[str, Callable[[Client, Node], object]] = {
    "lifetime": lambda client, node: client.run(end_lifetime, on_error="ignore", workers=[node.address]),
    "retire_workers": lambda client, node: client.retire_workers([node.address]),
    "SIGTERM": lambda client, node: (node.process.terminate(), time.sleep(10)),
    "restart_workers": lambda client, node: client.restart_workers([node.address]),
    "SIGKILL": lambda client, node: node.kill(),
}


def restart(ending: str) -> dict:
    """Ends a worker that has four sessions. Another has joined by then."""
    model = HeldModel()
    with tempfile.TemporaryDirectory() as folder, FakeApi(model) as api, Cluster(folder) as cluster:
        (node,) = cluster.workers(api.env, flags=("--nanny",))

        def upset(client: Client) -> None:
            cluster.workers(api.env)
            ENDINGS[ending](client, node)

        return {"ending": ending} | run_through(cluster, model, [api], 2, 4, upset)


def ip(command: str) -> None:
    subprocess.run(["ip", *command.split()], check=True)


@contextmanager
def inside(namespace: str) -> Iterator[None]:
    """Moves this thread into a network namespace. Threads and processes that it starts there stay there."""

    def enter(file) -> None:
        if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), 0):
            raise OSError(ctypes.get_errno(), f"cannot enter {file.name}")

    with open("/proc/thread-self/ns/net") as earlier, open(f"/run/netns/{namespace}") as other:
        enter(other)
        try:
            yield
        finally:
            enter(earlier)


@contextmanager
def network(count: int) -> Iterator[list[str]]:
    """Yields namespaces at 10.0.0.1, 10.0.0.2 and so on. They reach each other and nothing else."""
    hub, *others = names = [f"headwater-{os.getpid()}-{number}" for number in range(count)]
    with ExitStack() as stack:
        for name in names:
            ip(f"netns add {name}")
            stack.callback(ip, f"netns delete {name}")
            ip(f"-n {name} link set lo up")
        ip(f"-n {hub} link add eth0 type bridge")
        for number, name in enumerate(others):
            ip(f"-n {hub} link add port{number} up master eth0 type veth peer name eth0 netns {name}")
        for number, name in enumerate(names, 1):
            ip(f"-n {name} address add 10.0.0.{number}/24 dev eth0")
            ip(f"-n {name} link set eth0 up")
        yield names


def hosts() -> dict:
    model, apis, nodes = HeldModel(), [], []
    with ExitStack() as stack:
        hub, *others = stack.enter_context(network(4))
        stack.enter_context(inside(hub))
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        cluster = stack.enter_context(Cluster(folder, "--idle-timeout", f"{IDLE_SECONDS}s", host="10.0.0.1"))
        for number, name in enumerate(others, 2):
            with inside(name):
                # Each worker has the API on its own loopback, at the same address.
                apis.append(stack.enter_context(FakeApi(model, port=8000)))
                nodes += cluster.workers(apis[-1].env, host=f"10.0.0.{number}")

        def upset(client: Client) -> None:
            time.sleep(1.5 * IDLE_SECONDS)
            assert client.retire_workers([nodes[0].address])
            nodes[1].kill()

        result = run_through(cluster, model, apis, 6, 3, upset)
        result["requests"] = dict(
            zip(("retired", "killed", "kept"), (len(api.requests) for api in apis), strict=True)
        )
        assert result["retried"] == 1 and result["spent_usd"] >= result["bill_usd"], result
        assert nodes[0].process.wait(30) == 0
        # The time-out is real: it ends the scheduler once the run is over.
        cluster.scheduler.process.wait(3 * IDLE_SECONDS)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("hosts", "restarts"))
    for name in [name for name in os.environ if name.startswith(("ANTHROPIC_", "CLAUDE_", "HEADWATER_"))]:
        del os.environ[name]
    for result in [hosts()] if parser.parse_args().what == "hosts" else map(restart, ENDINGS):
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()

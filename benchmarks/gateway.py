"""What the gateway adds to a request, with its checks, meter and ledger."""

import asyncio
import json
import time
from collections.abc import Iterator
from statistics import median

import aiohttp

from benchmarks.measure import Figure, Setting
from benchmarks.peers import bare_claude
from benchmarks.workload import Steps
from harness.gateway.access import access_from
from harness.gateway.prices import Prices
from harness.gateway.server import Gateway
from harness.gateway.upstream import Api
from harness.runner.budget import RunFunds
from harness.sandbox.scratch import scratch_folder
from harness.store.ledger import Ceilings
from harness.store.store import open_store
from tests.support.fake_api import FakeApi
from tests.support.project import small_project

REQUESTS = 500
USD = 10_000
LONG_BYTES = 400_000


def gateway(setting: Setting) -> Iterator[Figure]:
    with FakeApi(Steps()) as api:
        bare_claude(api, 1)
        last = api.requests[-1].body
        read = {"role": "user", "content": "A line of a file that the agent has read.\n" * (LONG_BYTES // 42)}
        for body in (last, last | {"messages": [read, *last["messages"]]}):
            data = json.dumps(body).encode()
            through, direct = asyncio.run(_milliseconds(api, data, setting))
            detail = f"{through:.2f} ms beside {direct:.2f} ms straight to the model"
            yield Figure(f"The gateway adds, to {len(data) // 1000} KB", through - direct, "ms", 5, detail)


async def _milliseconds(api: FakeApi, data: bytes, setting: Setting) -> tuple[float, float]:
    async def post(client: aiohttp.ClientSession) -> float:
        began = time.perf_counter()
        async with client.post(f"{api.url}/v1/messages", data=data, headers={"x-api-key": api.key}) as reply:
            assert b"message_stop" in await reply.read()
        api.requests.clear()
        return 1000 * (time.perf_counter() - began)

    with scratch_folder() as folder, open_store(folder / "store") as store:
        campaign, socket = small_project(folder / "project").campaign, folder / "gateway.sock"
        funds = RunFunds(campaign, store.ledger, Ceilings("run", USD, "small", USD), [1.0])
        funds.claim("session", 1)
        budget = funds.budget("session")
        async with (
            Api(access_from(api.env, subscriptions=False)) as upstream,
            Gateway(upstream, socket, prices=Prices({}), budget=budget, cap_usd=USD),
            aiohttp.ClientSession(connector=aiohttp.UnixConnector(str(socket))) as through,
            aiohttp.ClientSession() as direct,
        ):
            pairs = [(await post(through), await post(direct)) for _ in range(setting.sized(REQUESTS))]
    return median(pair[0] for pair in pairs), median(pair[1] for pair in pairs)

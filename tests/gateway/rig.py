"""A gateway between a plain HTTP client and the fake API."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import dataclass

import aiohttp

from harness.agents.claude_code import ClaudeCode
from harness.gateway.access import access_from
from harness.gateway.prices import Prices
from harness.gateway.server import Gateway
from harness.gateway.upstream import Api
from harness.store.ledger import Spending, Ticket
from tests.support.fake_api import FakeApi

MODEL = "claude-sonnet-5"
KEY = "sk-made-up-0123456789"
PRICES = Prices({})
TOOLS = [{"name": "Bash", "description": "Runs a command.", "input_schema": {"type": "object"}}]
NOW = {"retry-after": "0"}


def body(**changes):
    messages = [{"role": "user", "content": "Hello."}]
    return {
        "model": MODEL,
        "max_tokens": 1000,
        "stream": True,
        "tools": TOOLS,
        "messages": messages,
    } | changes


class Ledger:
    def __init__(self, ceiling=1000.0):
        self.ceiling = ceiling
        self.reserved = []
        self.settled = {}

    async def reserve(self, least_usd, most_usd, cover):
        held = sum(
            self.settled[id].at_most_usd if id in self.settled else usd * cover
            for id, usd in enumerate(self.reserved)
        )
        if held + least_usd * cover > self.ceiling:
            return None
        self.reserved.append(min(most_usd, (self.ceiling - held) / cover))
        return Ticket(len(self.reserved) - 1, self.reserved[-1])

    async def settle(self, ticket, cost):
        await asyncio.sleep(0)
        assert ticket.id not in self.settled
        self.settled[ticket.id] = cost

    @property
    def spending(self):
        assert len(self.settled) == len(self.reserved)
        return sum(self.settled.values(), Spending())

    @property
    def usd(self):
        return self.spending.at_most_usd


@dataclass
class Rig:
    gateway: Gateway
    http: aiohttp.ClientSession
    ledger: Ledger
    fake: FakeApi
    api: Api

    async def ask(self, headers=None, path="/v1/messages", **changes):
        """The status and the text, or (None, "") when the connection is cut."""
        try:
            async with self.http.post(path, json=body(**changes), headers=headers) as response:
                return response.status, await response.text()
        except aiohttp.ClientError:
            return None, ""

    @property
    def traffic(self):
        return self.gateway.traffic

    @property
    def problem(self):
        return self.traffic.problem and self.traffic.problem.kind


def client(socket):
    return aiohttp.ClientSession("http://localhost", connector=aiohttp.UnixConnector(str(socket)))


@asynccontextmanager
async def rig(
    socket,
    reply=None,
    faults=(),
    *,
    ledger=None,
    cap_usd=100,
    oauth=False,
    env=None,
    wait=False,
    tls=None,
    prices=None,
    hosted=True,
    **options,
):
    """A `hosted` fake API is trusted to answer with the model that is named, as Anthropic's is."""
    ledger = ledger or Ledger()
    with FakeApi(reply, key=KEY, faults=faults, tls=tls) as fake:
        access = access_from((fake.oauth_env if oauth else fake.env) | (env or {}), subscriptions=True)
        async with Api(access, wait=wait) as api:
            api.may_substitute &= not hosted
            gateway = Gateway(
                api,
                socket,
                prices=prices or Prices({}),
                budget=ledger,
                cap_usd=cap_usd,
                aside=ClaudeCode().aside,
                **options,
            )
            async with client(socket) as http, gateway:
                yield Rig(gateway, http, ledger, fake, api)


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.002)

"""How much of a ceiling a run can use: python -m benchmarks.small_ceiling

Sessions are simulated. The ledger and the rules that share out the money are the real ones.
"""

import asyncio
import math
import random
import tempfile
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from statistics import median

from harness.campaign.campaign import Campaign
from harness.campaign.conditions import HOSTED
from harness.gateway.prices import Prices, may_substitute
from harness.gateway.quote import quote_of
from harness.runner.budget import RunFunds
from harness.store.ledger import Ceilings, Spending
from harness.store.store import open_store
from tests.support.project import small_project

RUNS = 300
TURNS = 10
PARALLEL = 4
PROMPT_TOKENS, MAX_TOKENS = 55_000, 64_000
ANOTHER_SERVER = "https://gateway.example"


@dataclass
class Outcome:
    finished: list[float] = field(default_factory=list)
    dropped: list[float] = field(default_factory=list)
    widths: list[int] = field(default_factory=list)
    """How many sessions were running as each one started."""
    spent_usd: float = 0.0


def campaign_in(folder: Path) -> Campaign:
    return small_project(folder).configure(tiers={"small": {"session_cap_usd": 3}}).campaign


def ordinary_costs(seed: int) -> list[float]:
    """Returns log-normal costs with a mean of $0.70, of which nine in ten lie between $0.27 and $1.41."""
    draw = random.Random(seed)
    return [min(3, draw.lognormvariate(math.log(0.7) - 0.125, 0.5)) for _ in range(300)]


async def spend(
    campaign: Campaign, ceiling_usd: float, costs: list[float], upstream: str = HOSTED
) -> Outcome:
    """Runs sessions of these costs, from the last to the first, until money is short."""
    outcome, flight = Outcome(), set[asyncio.Task[None]]()
    quote = quote_of(
        Prices({}),
        campaign.config.agent.model,
        PROMPT_TOKENS,
        MAX_TOKENS,
        hour_cache=False,
        is_fixed=False,
        may_substitute=may_substitute(upstream),
    )
    with tempfile.TemporaryDirectory() as folder, open_store(Path(folder)) as store, store.locks.hold("run"):
        funds = RunFunds(campaign, store.ledger, Ceilings("run", ceiling_usd, "small", 1000), [0.7], upstream)

        async def session(name: str, usd: float) -> None:
            budget = funds.budget(name)
            for _ in range(TURNS):
                if not (ticket := await budget.reserve(quote.least_usd, quote.most_usd, quote.cover)):
                    outcome.dropped.append(usd)
                    break
                await asyncio.sleep(0)
                await budget.settle(ticket, Spending(usd / TURNS, usd / TURNS))
            else:
                outcome.finished.append(usd)
                funds.learn(usd, usd - usd / TURNS + quote.cover * quote.least_usd)
            funds.finish(name)
            store.ledger.release(name)

        while True:
            while costs and not outcome.dropped and len(flight) < PARALLEL:
                if funds.claim(name := str(len(costs)), len(costs)) != "claimed":
                    break
                flight.add(asyncio.create_task(session(name, costs.pop())))
                outcome.widths.append(len(flight))
            if not flight:
                outcome.spent_usd = store.ledger.spending().spent_usd
                return outcome
            _, flight = await asyncio.wait(flight, return_when=asyncio.FIRST_COMPLETED)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        campaign = campaign_in(Path(folder))
        for upstream, ceiling in product((HOSTED, ANOTHER_SERVER), (5, 10, 25)):
            runs = (spend(campaign, ceiling, ordinary_costs(seed), upstream) for seed in range(RUNS))
            outcomes = list(map(asyncio.run, runs))
            shares = [outcome.spent_usd / ceiling for outcome in outcomes]
            drops = sum(bool(outcome.dropped) for outcome in outcomes) / RUNS
            spent = f"median {median(shares):.0%} spent, least {min(shares):.0%}"
            print(f"{upstream}, ${ceiling}: {spent}; {drops:.0%} drop a session")


if __name__ == "__main__":
    main()

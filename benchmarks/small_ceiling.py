"""How much of a ceiling a run can use: python -m benchmarks.small_ceiling

Sessions are simulated. The ledger and the rules that share out the money are the real ones.
"""

import asyncio
import math
import random
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from harness.campaign.campaign import Campaign
from harness.runner.budget import RunFunds
from harness.store.ledger import Ceilings, Spending
from harness.store.store import open_store
from tests.support.project import small_project

RUNS = 300
TURNS = 10
PARALLEL = 4
# What a request with 50,000 tokens of prompt reserves: for the shortest reply, and for the longest.
LEAST_USD, MOST_USD = 0.33, 0.86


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


async def spend(campaign: Campaign, ceiling_usd: float, costs: list[float]) -> Outcome:
    """Runs sessions of these costs, from the last to the first, until money is short."""
    outcome, flight = Outcome(), set[asyncio.Task[None]]()
    with tempfile.TemporaryDirectory() as folder, open_store(Path(folder)) as store, store.locks.hold("run"):
        funds = RunFunds(campaign, store.ledger, Ceilings("run", ceiling_usd, "small", 1000), [0.7])

        async def session(name: str, usd: float) -> None:
            budget = funds.budget(name)
            for _ in range(TURNS):
                if not (ticket := await budget.reserve(LEAST_USD, MOST_USD)):
                    outcome.dropped.append(usd)
                    break
                await asyncio.sleep(0)
                await budget.settle(ticket, Spending(usd / TURNS, usd / TURNS))
            else:
                outcome.finished.append(usd)
                funds.learn(usd, usd - usd / TURNS + LEAST_USD)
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
        for ceiling in (5, 10, 25):
            outcomes = [asyncio.run(spend(campaign, ceiling, ordinary_costs(seed))) for seed in range(RUNS)]
            shares = [outcome.spent_usd / ceiling for outcome in outcomes]
            drops = sum(bool(outcome.dropped) for outcome in outcomes) / RUNS
            spent = f"median {median(shares):.0%} spent, least {min(shares):.0%}"
            print(f"${ceiling}: {spent}; {drops:.0%} drop a session")


if __name__ == "__main__":
    main()

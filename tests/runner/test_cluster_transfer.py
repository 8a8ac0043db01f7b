import asyncio
import random

from harness.campaign.tree import File
from harness.grading.rubric import StartTree
from harness.runner.budget import PrepaidFunds, SessionBudget
from harness.runner.cluster.transfer import pack, unpack


def test_a_second_tree_costs_only_the_files_that_differ():
    large = File(random.Random(1).randbytes(100_000))
    first = StartTree({"large": large, "a": File(b"a")}, "first")
    second = StartTree({"moved": File(large.data), "a": File(b"a", "executable")}, "second")
    cache, sizes = {}, []
    for base in (first, second, first):
        data, blobs = pack(("job", base), cache)
        for name, blob in blobs.items():
            cache[name] = unpack(blob, cache)
        assert unpack(data, cache) == ("job", base)
        sizes.append(len(data) + sum(map(len, blobs.values())))
    assert sizes[0] > 100_000 and sizes[1] < 1000 and sizes[2] < 100


async def test_a_budget_holds_a_request_until_it_fits_and_refuses_one_that_never_will():
    funds = PrepaidFunds(1.0)
    budget = SessionBudget(funds, 1.0)
    first = await budget.reserve(0.75)
    second = asyncio.create_task(budget.reserve(0.75))
    await asyncio.sleep(0)
    assert not second.done() and sum(funds.charges) == 0.75
    await budget.settle(first, 0.25)
    await budget.settle(await second, 0.5)
    assert await budget.reserve(0.5) is None and sum(funds.charges) == 0.75

import asyncio
import random

from harness.campaign.tree import File
from harness.grading.rubric import StartTree
from harness.runner.cluster.allowance import Allowance
from harness.runner.cluster.parcel import pack, unpack


def test_a_second_tree_costs_only_the_files_that_differ():
    large = File(random.Random(1).randbytes(100_000))
    first = StartTree({"large": large, "a": File(b"a")}, "first")
    second = StartTree({"moved": File(large.data), "a": File(b"a", "executable")}, "second")
    stock, sizes = {}, []
    for base in (first, second, first):
        data, goods = pack(("job", base), stock)
        for name, good in goods.items():
            stock[name] = unpack(good, stock)
        assert unpack(data, stock) == ("job", base)
        sizes.append(len(data) + sum(map(len, goods.values())))
    assert sizes[0] > 100_000 and sizes[1] < 1000 and sizes[2] < 100


async def test_an_allowance_holds_a_request_until_it_fits_and_refuses_one_that_never_will():
    allowance = Allowance(1.0)
    first = await allowance.reserve(0.75)
    second = asyncio.create_task(allowance.reserve(0.75))
    await asyncio.sleep(0)
    assert not second.done() and allowance.spent_usd == 0.75
    await allowance.settle(first, 0.25)
    await allowance.settle(await second, 0.5)
    assert await allowance.reserve(0.5) is None and allowance.spent_usd == 0.75

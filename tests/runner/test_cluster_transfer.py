import asyncio
import random

from harness.campaign.tree import File
from harness.grading.rubric import StartTree
from harness.runner.cluster.prepaid import PrepaidBudget
from harness.runner.cluster.questions import Asker, WorkerQuestion
from harness.runner.cluster.transfer import pack, unpack
from harness.store.ledger import Spending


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


async def test_a_worker_spends_only_what_it_was_advanced_and_asks_when_that_runs_low():
    budget = PrepaidBudget(asker := Asker())
    first = asyncio.create_task(budget.reserve(0.25, 0.75))
    assert await asker.questions.get() == WorkerQuestion(0, "advance", (0.25, 1.5))
    asker.answer(0, 1.0)
    await budget.settle(await first, Spending(0.125, 0.5))
    assert (await budget.reserve(0.125, 0.25)).usd == 0.25
    third = asyncio.create_task(budget.reserve(0.5, 0.75))
    assert await asker.questions.get() == WorkerQuestion(1, "advance", (0.25, 1.25))
    asker.answer(1, 0)
    assert await third is None and budget.spending == Spending(0.375, 0.75)

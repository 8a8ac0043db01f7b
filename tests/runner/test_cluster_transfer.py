import asyncio
import random

import pytest

from harness.campaign.tree import File
from harness.grading.rubric import StartTree
from harness.runner.cluster.messages import Asker, Outbox
from harness.runner.cluster.remote import _own_checkouts
from harness.runner.cluster.tickets import IssuedTickets, RemoteBudget
from harness.runner.cluster.transfer import pack, unpack
from harness.store.ledger import Spending, Ticket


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


async def test_messages_arrive_once_and_in_order_however_many_replies_are_lost():
    draw, asker, got = random.Random(2), Asker(outbox := Outbox(), 0), []
    for number in range(300):
        asker.tell("count", number)
        if draw.random() < 0.5:
            # A late call may name fewer messages than the coordinator has by now.
            await outbox.after(draw.randint(0, len(got)), 0)
        if draw.random() < 0.3:
            got += await outbox.after(len(got), 0)
    got += await outbox.after(len(got), 0)
    assert [message.arguments[0] for message in got] == list(range(300))
    assert await outbox.after(len(got), 0) == () and outbox.is_empty


class Book:
    def __init__(self):
        self.usd = []

    async def reserve(self, least_usd, most_usd, cover):
        assert cover == 7.5
        self.usd.append(most_usd)
        return Ticket(len(self.usd) - 1, most_usd)

    async def settle(self, ticket, cost):
        self.usd[ticket.id] = cost.at_most_usd


@pytest.mark.parametrize(("is_lost", "charged"), [(False, [0.25, 2, 0]), (True, [0.25, 2, 4])])
async def test_only_a_ticket_that_the_worker_says_it_never_used_is_refunded(is_lost, charged):
    budget, issued = RemoteBudget(asker := Asker(outbox := Outbox(), 0)), IssuedTickets(book := Book())
    answered, open_, cancelled = (asyncio.create_task(budget.reserve(0, usd, 7.5)) for usd in (1, 2, 4))
    await asyncio.sleep(0)
    cancelled.cancel()
    for message in await outbox.after(0, 0):
        asker.answer(message.question, await issued.reserve(*message.arguments))
    await budget.settle(await answered, Spending(0.25, 0.25))
    await open_
    if not is_lost:
        budget.close()
    for message in await outbox.after(3, 0):
        await getattr(issued, message.method)(*message.arguments)
    await issued.refund_unused()
    assert book.usd == charged and issued.spent_usd == sum(charged)


@pytest.mark.parametrize("name", ["probe.yml", "campaign.yml"])
def test_a_worker_finds_the_campaign_that_it_was_started_in(tmp_path, monkeypatch, name):
    (tmp_path / ".headwater").mkdir()
    (tmp_path / ".headwater" / name).touch()
    monkeypatch.chdir(tmp_path / ".headwater")
    assert tmp_path in _own_checkouts()

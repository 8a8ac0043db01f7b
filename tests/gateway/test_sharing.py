"""Two gateways of one pair, in front of the fake API."""

import asyncio
import json
import random
import time
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from harness.campaign.records import Tokens
from harness.gateway import wire
from harness.gateway.access import access_from
from harness.gateway.model import ResponseLost
from harness.gateway.server import Gateway
from harness.gateway.sharing import Sharing
from harness.gateway.upstream import Api
from harness.gateway.view import ModelView
from harness.runner.replies import ReplyDesk
from harness.store.store import open_store
from tests.gateway.rig import MODEL, PRICES, Ledger, Rig, client, rig
from tests.support.fake_api import FakeApi, Reply, call, say


@pytest.fixture
def pair(tmp_path, socket):
    @asynccontextmanager
    async def opened(fake, name="0" * 64, cap_usd=100, answered_by=()):
        async with AsyncExitStack() as stack:
            api, rigs = await stack.enter_async_context(Api(access_from(fake.env, subscriptions=True))), []
            for arm in "ab":
                replies = stack.enter_context(desk.serving(f"{name} {arm}"))
                view, ledger = ModelView(arm * 40, name, None, ()), Ledger()
                sharing = Sharing(replies, name, view, answered_by)
                own = socket.with_name(arm)
                gateway = Gateway(api, own, prices=PRICES, budget=ledger, cap_usd=cap_usd, sharing=sharing)
                await stack.enter_async_context(gateway)
                rigs.append(Rig(gateway, await stack.enter_async_context(client(own)), ledger, fake, api))
            yield rigs

    with open_store(tmp_path / "store") as store:
        desk = ReplyDesk(store)
        yield opened


def said(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


async def text_of(own, *texts):
    status, answer = await own.ask(messages=said(*texts), stream=False)
    assert status == 200, answer
    return json.loads(answer)["content"][0]["text"]


async def test_sharing_leaves_the_distribution_of_each_arm_unchanged(pair):
    """The model quotes a time in half of its first replies, and arm b then hears a hook after a quote."""
    draw, seen = random.Random(1), {arm: Counter() for arm in "ab"}
    chances = {"quiet": 0.5, "hook": 0.9}

    def reply(request):
        if request.turn == 1:
            return say(request.text if draw.random() < 0.5 else "plain")
        return say(str(draw.random() < chances[request.body["messages"][-1]["content"]]))

    async def session(own, arm):
        await asyncio.sleep(draw.random() / 500)
        opening = f"It is {time.gmtime().tm_hour:02}:00:0{'ab'.index(arm)}."
        first = await text_of(own, opening)
        heard = "hook" if arm == "b" and first != "plain" else "quiet"
        seen[arm][first != "plain", await text_of(own, opening, first, heard)] += 1

    with FakeApi(reply) as fake:
        for number in range(160):
            async with pair(fake, f"{number:064}") as rigs:
                await asyncio.gather(*map(session, rigs, "ab"))
    cells = [(quotes, passes) for quotes in (False, True) for passes in ("True", "False")]
    assert chisquare([seen["a"][cell] for cell in cells], [40] * 4).pvalue > 0.01
    assert chisquare([seen["b"][cell] for cell in cells], [40, 40, 72, 8]).pvalue > 0.01
    assert len(fake.requests) == 2 * 160 + sum(seen["b"][cell] for cell in cells[2:])


async def test_after_parting_the_model_still_reads_the_start_that_it_signed(pair):
    with FakeApi(say("Yes.")) as fake:
        async with pair(fake) as (first, second):
            await text_of(first, "1 passed in 0.52s")
            await text_of(second, "1 passed in 1.47s")
            await text_of(second, "1 passed in 1.47s", "Yes.", "A hook spoke after 0.10s.")
    assert [request.body["messages"] for request in fake.requests] == [
        said("1 passed in 0.52s"),
        said("1 passed in 0.52s", "Yes.", "A hook spoke after 0.10s."),
    ]


@pytest.mark.parametrize(
    ("first", "second", "parts"),
    [
        ("in 0.02s", "in 0.91s", False),
        ("in 3.10s", "in 6.40s", False),
        ("in 95.0 seconds", "in 160.2 seconds", False),
        ("took 950ms", "took 1.2s", False),
        ("duration_ms: 40", "duration_ms: 700", False),
        ("<object at 0x00000001>", "<object at 0x99999999>", False),
        ("real 0m58.100s", "real 1m9.300s", False),
        ("in 62.10s (0:01:02)", "in 75.90s (0:01:15)", False),
        ("real 1m2.000s", "real 4m2.000s", True),
        ("Elapsed 00:00:05", "Elapsed 00:10:00", True),
        ("in 0.12s", "in 2.15s", True),
        ("in 45.0 secs", "in 12.3 secs", True),
        ("took 900ms", "took 8.0s", True),
        ("<duration_ms>400</duration_ms>", "<duration_ms>9000</duration_ms>", True),
        ("0.5s, then 0.1s", "0.6s, then 30.0s", True),
    ],
)
async def test_a_duration_parts_a_pair_only_beyond_jitter(pair, first, second, parts):
    with FakeApi(say("Yes.")) as fake:
        async with pair(fake) as rigs:
            await asyncio.gather(*map(text_of, rigs, (first, second)))
            for own, text in zip(rigs, (first, second), strict=True):
                await text_of(own, text, "Yes.", "Go on.")
    read = Counter(request.body["messages"][0]["content"] for request in fake.requests)
    assert read == {first: 2, second: 2} if parts else list(read.values()) == [2]


async def test_a_pair_that_a_duration_parted_replays_each_sides_own_reply_when_it_runs_again(pair):
    with FakeApi(lambda request: say(request.body["messages"][0]["content"])) as fake:
        for texts in (("in 0.1s", "in 9.0s"), ("in 5.0s", "in 8.0s")):
            async with pair(fake) as rigs:
                heard = [await text_of(own, text) for own, text in zip(rigs, texts, strict=True)]
            assert heard == ["in 0.1s", "in 9.0s"]
    assert len(fake.requests) == 2


async def test_a_reply_of_an_earlier_snapshot_is_not_shared_and_the_new_one_is(pair):
    old, new = f"{MODEL}-20260101", f"{MODEL}-20260601"
    with FakeApi(say("New.").by(new), faults=[say("Old.").by(old)]) as fake:
        for snapshot, text in ((old, "Old."), (new, "New."), (old, "Old.")):
            async with pair(fake, answered_by=[(MODEL, snapshot)]) as rigs:
                assert [await text_of(own, "One.") for own in rigs] == [text] * 2
            assert [own.traffic.answered_by for own in rigs] == [((MODEL, snapshot),)] * 2
    assert len(fake.requests) == 2


async def test_two_sessions_that_differed_never_share_again(pair):
    with FakeApi(say("Yes.")) as fake:
        async with pair(fake) as rigs:
            for own, opening in zip(rigs, ("One.", "Other."), strict=True):
                await text_of(own, opening)
                await text_of(own, "The same summary.")
    assert len(fake.requests) == 4


async def test_a_shared_reply_counts_against_both_caps_and_one_ledger(pair):
    with FakeApi(say("Yes.").costing(0.009).after(0.05)) as fake:
        async with pair(fake, cap_usd=0.005) as rigs:
            await asyncio.gather(*(own.ask() for own in rigs))
            assert [(await own.ask(messages=said("Again.")))[0] for own in rigs] == [403, 403]
    assert [own.problem for own in rigs] == ["cost-cap"] * 2
    assert sorted(own.ledger.usd for own in rigs) == pytest.approx([0, fake.bill_usd])
    assert [own.traffic.alone_usd for own in rigs] == pytest.approx([fake.bill_usd] * 2)


async def test_a_streamed_reply_serves_a_request_that_wants_it_whole(pair):
    with FakeApi(call("Bash", command="git show 0000000")) as fake:
        async with pair(fake) as (first, second):
            streamed, whole = (await first.ask())[1], (await second.ask(stream=False))[1]
    calls = [
        message["content"][0]["input"] for message in (wire.assembled(streamed.encode()), json.loads(whole))
    ]
    assert (
        calls == [{"command": "git show aaaaaaa"}, {"command": "git show bbbbbbb"}]
        and len(fake.requests) == 1
    )


async def test_a_reply_that_cannot_be_read_is_an_outage_and_is_not_served_again(pair):
    with FakeApi(say("Done."), faults=[Reply(({"type": "tool_use", "name": "Bash"},))]) as fake:
        async with pair(fake) as (first, second):
            await first.ask(stream=False)
            status, text = await second.ask(stream=False)
    assert (first.problem, status, json.loads(text)["content"][0]["text"]) == ("outage", 200, "Done.")


@pytest.mark.parametrize(
    ("old", "new"), [(b"content_block_start", b"ping"), (b'"index": 0', b'"index": []'), (b'"Hi."', b"[]")]
)
def test_a_stream_that_spells_out_no_message_is_a_lost_response(old, new):
    stream = b"".join(
        wire.events(wire.message(MODEL, [{"type": "text", "text": "Hi."}], "end_turn", Tokens()))
    )
    with pytest.raises(ResponseLost, match="not in the form"):
        wire.message_in(stream.replace(old, new), streamed=True)


_BLOCKS = st.one_of(
    st.fixed_dictionaries({"type": st.just("text"), "text": st.text()}),
    st.fixed_dictionaries({"type": st.just("thinking"), "thinking": st.text(), "signature": st.text()}),
    st.fixed_dictionaries({"type": st.just("redacted_thinking"), "data": st.text()}),
    st.fixed_dictionaries(
        {"type": st.just("tool_use"), "id": st.text(), "input": st.dictionaries(st.text(), st.text())}
    ),
)


@settings(derandomize=True, max_examples=60)
@given(st.lists(_BLOCKS, max_size=4))
def test_a_message_comes_back_whole_from_its_events(content):
    message = wire.message(MODEL, content, "end_turn", Tokens(input=3, output=9, cache_read=4))
    assert wire.assembled(b"".join(wire.events(message))) == message


@pytest.mark.parametrize(
    "usage",
    [
        [{"cache_write_5m": 9000}, {"cache_read": 9000, "cache_write_5m": 1000}],
        [{"cache_read": 8000, "cache_write_5m": 1000}, {"cache_read": 10_000}],
        [{"cache_write_5m": 9000}, {"cache_write_5m": 10_000}],
    ],
    ids=["cold", "warmed by another", "expired in a wait"],
)
async def test_the_price_of_a_session_does_not_depend_on_who_warmed_the_cache(socket, usage):
    async with rig(socket, lambda request: say("Yes.").using(output=100, **usage[request.turn - 1])) as own:
        await text_of(own, "One.")
        await text_of(own, "One.", "Yes.", "Two.")
    assert own.traffic.alone_usd == pytest.approx((10_000 * 2.5 + 9000 * 0.2 + 200 * 10) / 1e6)
    assert own.traffic.cost_usd == pytest.approx(own.fake.bill_usd)


async def test_a_second_subagent_reads_the_instructions_that_the_first_one_cached(socket):
    usage = iter([{"cache_write_5m": 9000}, {"cache_read": 8000, "cache_write_5m": 1000}])
    async with rig(socket, lambda request: say("Yes.").using(output=100, **next(usage))) as own:
        await text_of(own, "One task.")
        await text_of(own, "Another task.")
    assert own.traffic.alone_usd == pytest.approx(own.fake.bill_usd)


async def test_another_limit_on_the_reply_or_a_time_that_is_not_the_clocks_parts_a_pair(pair):
    hour = (time.gmtime().tm_hour + 12) % 24
    far = next(h for h in range(hour, hour + 6) if (h - time.localtime().tm_hour + 1) % 24 > 2) % 24
    with FakeApi(say("Yes.")) as fake:
        async with pair(fake) as rigs:
            for own, limit in zip(rigs, (500, 1000), strict=True):
                await own.ask(max_tokens=limit)
        async with pair(fake, "1" * 64) as rigs:
            for own, second in zip(rigs, (10, 20), strict=True):
                await text_of(own, f"got {far:02}:01:{second}")
    assert len(fake.requests) == 4


def test_a_duration_whose_number_a_variant_holds_is_content():
    def masked(text, steady):
        return ModelView("a" * 40, "b" * 40, None, steady).of({"messages": said(text)}).masked

    assert masked("under 20ms", ()) == masked("under 500ms", ()) != masked("under 20ms", {"20"})


async def test_a_session_that_spoils_its_own_cache_pays_for_that(socket):
    async with rig(socket, say("Yes.").using(output=100, cache_write_5m=9000)) as own:
        await own.ask(system="One.")
        await own.ask(system="Another.")
    assert own.traffic.alone_usd == pytest.approx(own.fake.bill_usd)

"""No other model's work is counted as the chosen model's, and a freeze edits nothing that was signed."""

import asyncio

import pytest

from harness.campaign.config import Price
from harness.gateway.access import Access
from harness.gateway.freeze import ToolWithdrawal
from harness.gateway.model_names import differ, is_other_snapshot
from harness.gateway.prices import Prices
from harness.gateway.quote import quote_of
from harness.gateway.request import tool_names
from harness.gateway.upstream import Api
from tests.gateway.rig import MODEL, TOOLS, Ledger, body, rig
from tests.support.fake_api import error, refusal, say

OTHER = "claude-haiku-4-5"
SUBAGENT = {"x-claude-code-agent-id": "a1"}


@pytest.mark.parametrize(
    ("name", "is_other"),
    [
        ("claude-sonnet-4-5-20250929", False),
        ("claude-sonnet-4-5[1m]", False),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", False),
        ("anthropic/claude-sonnet-4.5", False),
        ("claude-sonnet-4-5@20250929", False),
        ("team-default", False),
        ("claude-sonnet-4-6", True),
        ("claude-sonnet-5", True),
        ("claude-sonnet-9", True),
        ("claude-3-5-sonnet-latest", True),
        ("claude-team", False),
        ("eu.anthropic.claude-haiku-4-5-20251001-v1:0", True),
        ("openai/gpt-4o", True),
    ],
)
def test_a_providers_spelling_is_the_same_model_and_another_version_is_not(name, is_other):
    assert differ("claude-sonnet-4-5", name) == is_other


@pytest.mark.parametrize(
    ("asked", "first", "second", "is_other"),
    [
        (MODEL, f"{MODEL}-20260101", f"{MODEL}-20260601", True),
        (MODEL, f"{MODEL}-20260101", f"us.anthropic.{MODEL}-20260101-v1:0", False),
        (MODEL, f"{MODEL}-20260101", MODEL, False),
        (MODEL, "sonnet-east", "sonnet-west", False),
        ("gpt-4o", "gpt-4o-2024-05-13", "gpt-4o-2024-08-06", True),
        ("alias", MODEL, OTHER, True),
        ("alias", MODEL, f"anthropic/{MODEL}", False),
        ("alias", "small-v1.gguf", "small-v2.gguf", True),
        ("alias", "alias", MODEL, False),
    ],
)
def test_two_answers_are_of_two_snapshots_only_if_their_names_say_so(asked, first, second, is_other):
    assert is_other_snapshot(asked, first, second) == is_other_snapshot(asked, second, first) == is_other


async def test_a_server_that_has_another_model_answer_ends_the_session(socket):
    async with rig(socket, say("Hi.").by(OTHER), [say("Hi.").by(f"anthropic/{MODEL}")]) as r:
        await r.ask()
        assert r.problem is None
        await r.ask(stream=False)
    assert (r.problem, r.traffic.turns, r.traffic.other_models) == ("other-model", 1, (OTHER,))


@pytest.mark.parametrize(
    ("answered", "problem"),
    [("small-1.7b.gguf", "fatal"), ("prod-sonnet", None), ("arn:aws:bedrock:x", None)],
)
async def test_a_server_that_answers_to_any_name_with_its_own_model_stops_the_run(socket, answered, problem):
    async with rig(socket, say("Hi.").by(answered)) as r:
        await r.ask()
    assert r.problem == problem


OWN = {"alias": Price(input=1, output=1), "claude-opus-9": Price(input=1, output=1)}


@pytest.mark.parametrize(("asked", "first"), [("alias", MODEL), ("alias", "pool-a"), ("claude-opus-9", None)])
async def test_a_change_is_seen_behind_an_alias_and_for_a_model_too_new_to_be_listed(socket, asked, first):
    async with rig(socket, say("Hi.").by(OTHER), [say("Hi.").by(first)] * 2, prices=Prices(OWN)) as r:
        for _ in range(3):
            await r.ask(model=asked)
    assert (r.problem, r.traffic.turns) == ("other-model", 2)


async def test_a_server_with_only_the_chosen_model_may_answer_a_subagent_with_it_at_its_price(socket):
    reply = say("Hi.").by("alias").using(input=1000)
    async with rig(socket, reply, prices=Prices(OWN), chosen_model="alias") as r:
        await r.ask(model="alias")
        await r.ask(SUBAGENT, model="claude-opus-5-6")
    assert (r.problem, r.ledger.usd) == (None, 0.002)


async def test_once_a_dearer_model_has_answered_requests_are_reserved_at_its_prices(socket):
    async with rig(socket, say("Hi.").by("claude-opus-5-6"), [say("Hi.")], prices=Prices({})) as r:
        await r.ask()
        await r.ask(tools=[], system="A side request.")
        await r.ask(system="Another.")
    assert r.ledger.reserved[2] > 1.9 * r.ledger.reserved[0]


async def test_an_agent_that_starts_with_another_model_stops_the_run(socket):
    async with rig(socket, chosen_model=MODEL) as r:
        await r.ask(model=OTHER)
    assert (r.problem, r.fake.requests) == ("fatal", []) and OTHER in r.traffic.problem.detail


@pytest.mark.parametrize(("first", "problem"), [(refusal(), "declined"), (error(500), "other-model")])
async def test_an_agent_may_not_turn_to_another_model_after_a_failure(socket, first, problem):
    async with rig(socket, faults=[first]) as r:
        await r.ask()
        await r.ask(model=OTHER)
    assert (r.problem, len(r.fake.requests)) == (problem, 1)


@pytest.mark.parametrize("headers", [SUBAGENT, None])
async def test_a_model_that_a_subagent_or_a_skill_asks_for_is_allowed_and_recorded(socket, headers):
    async with rig(socket, chosen_model=MODEL) as r:
        await r.ask()
        assert (await r.ask(headers, model=OTHER))[0] == 200
    assert (r.problem, r.traffic.other_models) == (None, (OTHER,))


def conversation(task, *said):
    messages = [
        {"role": "user", "content": task},
        *({"role": "assistant", "content": [block]} for block in said),
    ]
    return body(messages=messages, tools=[*TOOLS, {"name": "mcp__notes__look"}])


def test_each_conversation_keeps_the_list_of_tools_that_its_thinking_was_signed_with():
    withdrawal, thought = ToolWithdrawal("mcp__"), {"type": "thinking", "thinking": "", "signature": "s"}
    signed = conversation("Main.", thought)
    assert withdrawal.apply(signed) is signed
    assert tool_names(withdrawal.apply(conversation("Subagent."))) == ("Bash",)
    assert tool_names(withdrawal.apply(conversation("Subagent.", thought))) == ("Bash",)


@pytest.mark.parametrize("honest", [0, 2])
async def test_the_ceiling_holds_when_the_most_expensive_model_takes_over_mid_flight(socket, honest):
    longest = say("Hi.").using(input=4000, output=64_000).by("claude-opus-4-1").after(0.05)
    ledger = Ledger(ceiling=8)
    async with rig(socket, longest, [say("Hi.")] * honest, ledger=ledger, hosted=False) as r:
        for _ in range(honest):
            await r.ask()
        await asyncio.gather(*(r.ask(max_tokens=64_000, system="x" * 4000) for _ in range(6)))
    assert r.problem and 5 < ledger.usd <= 8


async def test_the_cover_for_another_model_is_no_part_of_a_sessions_cap(socket):
    async with rig(socket, say("Hi.").after(0.05), cap_usd=0.07, hosted=False) as r:
        assert [status for status, _ in await asyncio.gather(*(r.ask() for _ in range(3)))] == [200] * 3
    assert r.fake.most_in_flight == 3


async def test_a_covered_request_settles_for_a_short_reply_before_it_gives_up(socket):
    async with rig(socket, say("Hi.").costing(0.03), ledger=Ledger(ceiling=0.52), hosted=False) as r:
        assert [(await r.ask(max_tokens=64_000))[0] for _ in range(3)] == [200, 200, 403]
    assert r.problem == "ceiling" and all(4000 <= each.body["max_tokens"] < 6000 for each in r.fake.requests)


@pytest.mark.parametrize(
    ("model", "own", "cover"),
    [
        (MODEL, {}, 7.5),
        ("claude-opus-4-1", {}, 1),
        (MODEL, {"huge": Price(input=40, output=200)}, 20),
        (MODEL, {MODEL: Price(input=0, output=0)}, 1),
        (MODEL, {MODEL: Price(input=0, output=75)}, 1 + 50_000 * 18.75 / (4000 * 75)),
        ("alias", {"alias": Price(input=1, output=1)}, 1),
    ],
)
def test_the_cover_reaches_each_price_at_which_an_answer_can_be_billed(model, own, cover):
    quote = quote_of(
        Prices(own), model, 50_000, 64_000, hour_cache=False, is_fixed=False, may_substitute=True
    )
    assert quote.cover == pytest.approx(cover)


@pytest.mark.parametrize(
    ("url", "may"), [("https://api.anthropic.com/", False), ("http://127.0.0.1:9", True)]
)
def test_only_anthropics_own_api_is_trusted_to_answer_with_the_model_that_is_named(url, may):
    assert Api(Access(url, "a key")).may_substitute == may

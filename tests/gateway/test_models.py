"""No other model's work is counted as the chosen model's, and a freeze edits nothing that was signed."""

import pytest

from harness.campaign.config import Price
from harness.gateway.freeze import ToolWithdrawal
from harness.gateway.model_names import differ
from harness.gateway.prices import Prices
from harness.gateway.request import tool_names
from tests.gateway.rig import MODEL, TOOLS, body, rig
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

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from harness.campaign.records import Tokens
from harness.gateway.quote import Quoter
from harness.gateway.request import MESSAGES, checked
from tests.gateway.rig import MODEL, PRICES, TOOLS, body

quick = settings(derandomize=True, deadline=None, max_examples=60)
models = st.sampled_from([MODEL, "claude-haiku-5-5", "claude-haiku-4-5-20251001", "claude-opus-4-6"])


def request(*texts, **changes):
    messages = [{"role": "user", "content": text} for text in ("Task.", *texts)]
    return checked(MESSAGES, "", {}, body(messages=messages, **changes))


@quick
@given(models, st.integers(0, 190_000), st.integers(1, 128_000), st.sampled_from(["5m", "1h"]), st.data())
def test_a_request_costs_no_more_than_the_money_that_it_was_given(model, size, limit, ttl, data):
    sent = request(
        model=model, system="x" * size, max_tokens=limit, cache_control={"type": "ephemeral", "ttl": ttl}
    )
    quote = Quoter(PRICES).quote(sent)
    usd = data.draw(st.floats(quote.least_usd, quote.most_usd))
    name = data.draw(st.sampled_from(["input", "cache_read", f"cache_write_{ttl}"]))
    dearest = Tokens(output=quote.tokens_within(usd), **{name: len(sent.data)})
    assert PRICES.cost(model, dearest, us_only=True) <= usd
    assert quote.tokens_within(quote.most_usd) == limit


@quick
@given(st.lists(st.lists(st.sampled_from(["a" * 9000, "é" * 5000, "b" * 30_000]), max_size=5), max_size=5))
def test_however_a_conversation_is_edited_its_quote_covers_it(versions):
    def tokens(texts):
        """A tokenizer that packs one letter well, and no other."""
        return sum(len(text) // 10 if "b" in text else len(text.encode()) for text in texts)

    quoter = Quoter(PRICES)
    for texts in versions:
        assert (
            PRICES.cost(MODEL, Tokens(cache_write_5m=tokens(texts)))
            <= quoter.quote(request(*texts)).prompt_usd
        )
        quoter.counted(request(*texts), tokens(texts))


def test_what_the_api_has_counted_is_not_counted_again_in_bytes():
    quoter, long = Quoter(PRICES), "word " * 80_000
    assert quoter.quote(request(long, "Next.")).prompt_usd > 1.1
    quoter.counted(request(long), 80_000)
    assert 0.22 < quoter.quote(request(long, "Next.")).prompt_usd < 0.24
    assert quoter.quote(request(long, "Next.", model="claude-sonnet-5-5")).prompt_usd > 1.1


def test_a_deferred_tool_counts_in_full_because_any_turn_may_load_it():
    quoter, tools = Quoter(PRICES), [TOOLS[0] | {"description": "x" * 100_000, "defer_loading": True}]
    quoter.counted(request(tools=tools), 100)
    assert quoter.quote(request("Next.", tools=tools)).prompt_usd > len(json.dumps(tools)) * 2.5e-6


def test_an_image_counts_by_its_tokens_and_a_document_as_a_full_context():
    def usd(kind):
        block = {"type": kind, "source": {"type": "base64", "data": "A" * 1_000_000}}
        return Quoter(PRICES).quote(request([block])).prompt_usd

    assert 0.03 < usd("image") < 0.04 and usd("document") == 2.75


def test_a_fixed_thinking_budget_is_never_cut():
    sent = request(max_tokens=32_000, thinking={"type": "enabled", "budget_tokens": 31_999})
    assert Quoter(PRICES).quote(sent).least_tokens == 32_000

import pickle
import subprocess
import sys

import genai_prices
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.campaign.config import Price
from harness.campaign.records import Tokens
from harness.gateway import wire
from harness.gateway.prices import Prices, Unpriced
from harness.gateway.request import MESSAGES, checked
from tests.gateway.rig import MODEL, PRICES, body
from tests.support.fake_api import USD_A_MILLION

quick = settings(derandomize=True, deadline=None, max_examples=60)
models = st.sampled_from([MODEL, "claude-haiku-5-5", "claude-haiku-4-5-20251001", "claude-opus-4-6"])
counts = st.integers(0, 50_000)
usages = st.builds(Tokens, **dict.fromkeys(Tokens.model_fields, counts))


@pytest.mark.parametrize("name", USD_A_MILLION)
def test_the_fake_api_bills_each_token_class_at_its_list_price(name):
    assert PRICES.cost(MODEL, Tokens(**{name: 1_000_000})) == pytest.approx(USD_A_MILLION[name])


@quick
@given(models, usages)
def test_a_cost_equals_what_genai_prices_reads_from_the_response(model, tokens):
    response = wire.message(model, [], "end_turn", tokens)
    reference = genai_prices.extract_usage(response, provider_id="anthropic").calc_price()
    assert PRICES.cost(model, tokens) == pytest.approx(float(reference.total_price))


def test_a_long_prompt_moves_every_token_to_the_dearer_tier():
    at, over = (Tokens(cache_read=100_000, input=extra, output=1000) for extra in (0, 1))
    assert PRICES.cost("claude-haiku-5-5", at) == pytest.approx(0.0015)
    assert PRICES.cost("claude-haiku-5-5", over) == pytest.approx(0.0075005)


@quick
@given(models, st.integers(0, 190_000), st.integers(1, 128_000), st.sampled_from(["5m", "1h"]), st.data())
def test_a_request_costs_no_more_than_its_bound_nor_that_than_the_worst_case(model, size, limit, ttl, data):
    cache = {"type": "ephemeral", "ttl": ttl}
    sent = body(model=model, system="x" * size, max_tokens=limit, cache_control=cache)
    request = checked(MESSAGES, "", {}, sent)
    name = data.draw(st.sampled_from(["input", "cache_read", f"cache_write_{ttl}"]))
    dearest = Tokens(output=limit, **{name: len(request.data)})
    assert PRICES.cost(model, dearest, us_only=True) <= request.bound(PRICES) <= PRICES.worst_case(model)


def test_a_small_request_reserves_little_unless_it_holds_an_image_or_a_document():
    def bound(kind):
        block = {"type": kind, "text": "", "source": {"type": "base64", "data": "AA=="}}
        return checked(MESSAGES, "", {}, body(messages=[{"role": "user", "content": [block]}])).bound(PRICES)

    assert bound("text") < 0.03 < bound("image") < 2.5 < bound("document")


def test_the_worst_case_is_a_full_context_of_hour_cache_writes_and_the_longest_output():
    assert PRICES.worst_case(MODEL) == pytest.approx((4 + 1.28) * 1.1)
    assert PRICES.worst_case(f"{MODEL}[1m]") == PRICES.worst_case(MODEL)


def test_a_campaign_price_wins_covers_dated_names_and_survives_pickling():
    own = {MODEL: Price(input=1, output=3), "own": Price(input=1, output=0, context_window=1000)}
    prices = pickle.loads(pickle.dumps(Prices(own)))
    tokens = Tokens(**dict.fromkeys(Tokens.model_fields, 1_000_000))
    assert prices.cost(f"{MODEL}-20260101", tokens) == pytest.approx(1 + 3 + 0.1 + 1.25 + 2)
    assert prices.worst_case("own") == pytest.approx(0.0022)
    assert prices.cost("claude-sonnet-5-5", tokens) == PRICES.cost("claude-sonnet-5-5", tokens)


def test_an_unpriced_model_is_refused_with_the_place_to_price_it():
    with pytest.raises(Unpriced, match=r"'mystery'.*`prices:` in probe.yml") as raised:
        PRICES.worst_case("mystery")
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_prices_and_scripts_import_nothing_heavy():
    code = "import sys, harness.gateway.prices, harness.gateway.scripted; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"genai_prices", "aiohttp"} & set(loaded)

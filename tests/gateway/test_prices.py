import pickle
import subprocess
import sys

import genai_prices
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.campaign.config import Price
from harness.campaign.records import Tokens
from harness.gateway import wire
from harness.gateway.prices import Prices, Unpriced
from tests.gateway.rig import MODEL, PRICES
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


def test_a_models_name_may_ask_for_the_long_context():
    assert PRICES.cost(f"{MODEL}[1m]", Tokens(input=1000)) == PRICES.cost(MODEL, Tokens(input=1000))


def test_a_campaign_price_wins_covers_dated_names_and_survives_pickling():
    own = {MODEL: Price(input=1, output=3), "own": Price(input=1, output=0, context_window=1000)}
    prices = pickle.loads(pickle.dumps(Prices(own)))
    tokens = Tokens(**dict.fromkeys(Tokens.model_fields, 1_000_000))
    assert prices.cost(f"{MODEL}-20260101", tokens) == pytest.approx(1 + 3 + 0.1 + 1.25 + 2)
    assert prices.bound("own", 5000, hour_cache=True) == pytest.approx((0.0022, 0))
    assert prices.cost("claude-sonnet-5-5", tokens) == PRICES.cost("claude-sonnet-5-5", tokens)


@pytest.mark.parametrize(
    "model", ["mystery", "qwen3:8b", "org/model-1.5", "us.anthropic.claude-sonnet-5-v1:0"]
)
def test_an_unpriced_model_is_refused_with_the_two_lines_that_price_it(model):
    with pytest.raises(Unpriced, match="add these two lines") as raised:
        PRICES.window(model)
    added = yaml.safe_load("\n".join(str(raised.value).splitlines()[-2:]))["prices"]
    assert (
        Prices({name: Price(**price) for name, price in added.items()}).cost(model, Tokens(input=10**6)) == 3
    )
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_prices_and_scripts_import_nothing_heavy():
    code = "import sys, harness.gateway.prices, harness.gateway.scripted; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"genai_prices", "aiohttp"} & set(loaded)

"""The meter, on streams written out in the shapes that the provider documents. No encoder made them."""

import pytest

from harness.campaign.records import Tokens
from harness.gateway.meter import Meter
from harness.gateway.model import ResponseLost
from harness.gateway.prices import Prices
from harness.gateway.request import MESSAGES, checked
from harness.store.ledger import Spending
from tests.gateway.rig import body

WORST_USD = 9.0
START = b"""event: message_start
data: {"type": "message_start", "message": {"id": "msg_1", "type": "message", "role": "assistant", \
"content": [], "model": "claude-sonnet-5", "stop_reason": null, "stop_sequence": null, "usage": \
{"input_tokens": 40, "cache_creation_input_tokens": 3000, "cache_read_input_tokens": 50000, \
"cache_creation": {"ephemeral_5m_input_tokens": 1000, "ephemeral_1h_input_tokens": 2000}, \
"output_tokens": 2, "service_tier": "standard", "inference_geo": "global"}}}

event: ping
data: {"type": "ping"}

"""
PROMPT_USD = (40 * 2 + 1000 * 2.5 + 2000 * 4 + 50_000 * 0.2) / 1e6
THINKING = b"""event: content_block_start
data: {"type":"content_block_start","index":0,"content_block":\
{"type":"thinking","thinking":"","signature":""}}

event: content_block_delta
data: {"type":"content_block_delta","index":0,"delta":{"type":"signature_delta","signature":"c2lnbmVk"}    }

event: content_block_stop
data: {"type":"content_block_stop","index":0 }

"""
TEXT = b"""event: content_block_start
data: {"type": "content_block_start", "index": 1, "content_block": {"type": "text", "text": ""}}

event: content_block_delta
data: {"type": "content_block_delta", "index": 1, "delta": {"type": "text_delta", "text": "Listing it."}}

"""
TOOL = b"""event: content_block_start
data: {"type":"content_block_start","index":2,"content_block":{"type":"tool_use","id":"toolu_1",\
"name":"Bash","input":{}}}

event: content_block_delta
data: {"type":"content_block_delta","index":2,"delta":{"type":"input_json_delta","partial_json":"{\\"comm"}}

"""
UNKNOWN = b""": a comment, which a proxy may add

event: some_later_event
data: {"type": "some_later_event", "usage": {"output_tokens": 999999}}

"""
OVERLOADED = b"""event: error
data: {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}

"""
STOP = b'event: message_stop\ndata: {"type": "message_stop"}\n\n'


def delta(usage, reason=b'"tool_use"'):
    return (
        b'event: message_delta\ndata: {"type":"message_delta","delta":{"stop_reason":%s},"usage":%s}\n\n'
        % (
            reason,
            usage,
        )
    )


def metered(data, **changes):
    meter = Meter(checked(MESSAGES, "", {}, body(**{"max_tokens": 64_000} | changes)))
    meter.billable = True
    meter.read_lines(data) if data.startswith(b"event") else meter.read_whole(data)
    return meter


def cost(data, **changes):
    spending = metered(data, **changes).cost(Prices({}), WORST_USD)
    return pytest.approx((spending.spent_usd, spending.at_most_usd))


@pytest.mark.parametrize(
    "ending",
    [
        delta(b'{"output_tokens": 700}'),
        delta(b'{"output_tokens": 300}', b"null") + delta(b'{"output_tokens": 700}'),
        delta(b'{"input_tokens": null, "cache_read_input_tokens": null, "output_tokens": 700}'),
        delta(
            b'{"input_tokens": 40, "cache_creation_input_tokens": 3000, "cache_read_input_tokens": 50000, '
            b'"output_tokens": 700, "output_tokens_details": {"thinking_tokens": 650}, "iterations": null}'
        ),
    ],
)
def test_counts_are_cumulative_and_thinking_is_part_of_the_output(ending):
    stream = START + THINKING + TEXT + UNKNOWN + TOOL + ending + STOP
    expected = Tokens(input=40, output=700, cache_read=50_000, cache_write_5m=1000, cache_write_1h=2000)
    assert (metered(stream).tokens, metered(stream).stop_reason) == (expected, "tool_use")
    assert cost(stream) == (PROMPT_USD + 0.007, PROMPT_USD + 0.007)


def test_a_gateway_may_give_the_prompts_count_only_at_the_end():
    start = b'event: message_start\ndata: {"type":"message_start","message":{"usage":{"input_tokens":0}}}\n\n'
    assert cost(start + TEXT + delta(b'{"input_tokens": 5000, "output_tokens": 100}') + STOP) == (
        0.011,
        0.011,
    )
    assert cost(start + TEXT) == (0, WORST_USD)


@pytest.mark.parametrize("rest", [b"", TEXT, THINKING + TEXT + OVERLOADED, TEXT + TOOL + OVERLOADED])
def test_a_stream_that_may_hide_output_can_have_used_all_its_room(rest):
    assert cost(START + rest) == (PROMPT_USD + 0.00002, PROMPT_USD + 0.64)


def test_a_stream_that_ends_in_an_error_wrote_no_more_text_than_it_sent():
    assert cost(START + OVERLOADED) == (PROMPT_USD + 0.00002, PROMPT_USD + 0.00002)
    assert (
        0.00003
        < metered(START + TEXT + OVERLOADED).cost(Prices({}), WORST_USD).at_most_usd - PROMPT_USD
        < 0.003
    )
    assert metered(OVERLOADED).cost(Prices({}), WORST_USD) == Spending(0, 0)


def test_a_stream_that_is_cut_after_its_last_count_is_known_exactly():
    assert cost(START + TEXT + delta(b'{"output_tokens": 100}')) == (PROMPT_USD + 0.001, PROMPT_USD + 0.001)


def test_a_fallback_on_the_server_is_seen_and_each_model_is_charged_at_its_own_price():
    usage = (
        b'{"output_tokens":1000,"iterations":[{"type":"message","input_tokens":1000,"output_tokens":0},'
        b'{"type":"fallback_message","model":"claude-opus-5-6","input_tokens":1000,"output_tokens":1000}]}'
    )
    stream = START + TEXT + delta(usage, b'"end_turn"') + STOP
    assert (metered(stream).was_declined, metered(stream).model) == (True, "claude-opus-5-6")
    assert cost(stream) == (0.002 + 0.004 + 0.02,) * 2


def whole(usage, model=b"claude-sonnet-5"):
    return b'{"type": "message", "model": "%s", "content": [], "stop_reason": "end_turn", "usage": %s}' % (
        model,
        usage,
    )


def test_cache_writes_without_a_breakdown_are_priced_as_the_request_asked():
    data = whole(
        b'{"input_tokens":0,"output_tokens":0,"cache_creation_input_tokens":1000000,"cache_creation":null}'
    )
    assert cost(data) == (2.5, 2.5)
    assert cost(data, cache_control={"type": "ephemeral", "ttl": "1h"}) == (4, 4)


def test_us_only_inference_costs_a_tenth_more():
    assert cost(whole(b'{"input_tokens": 1000000, "output_tokens": 0, "inference_geo": "us"}')) == (2.2, 2.2)


@pytest.mark.parametrize(("model", "usd"), [(b"claude-opus-5-6", 4), (b"team-default", 2), (b"gpt-4o", 2)])
def test_a_response_is_priced_by_the_model_that_wrote_it_if_that_has_a_price(model, usd):
    assert cost(whole(b'{"input_tokens": 1000000, "output_tokens": 0}', model)) == (usd, usd)


@pytest.mark.parametrize(
    "usage", [b"null", b'{"input_tokens": %d, "output_tokens": -1}' % 10**400], ids=["none", "absurd"]
)
def test_a_response_without_usage_counts_in_full(usage):
    assert cost(whole(usage)) == (WORST_USD, WORST_USD)


@pytest.mark.parametrize(
    "data",
    [b"<html>", b'{"choices": []}', b"event: x\ndata: [DONE]\n\n", b"[" * 2000],
    ids=lambda data: data[:9],
)
def test_what_is_no_message_is_a_lost_response(data):
    with pytest.raises(ResponseLost):
        metered(data)

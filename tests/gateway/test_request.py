import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.gateway.request import MAX_BODY_BYTES, MESSAGES, Forbidden, checked, given_text, last_said
from tests.gateway.rig import MODEL, body, rig

SEARCH = {"type": "web_search_20250305", "name": "web_search"}
FETCHED = {"type": "image", "source": {"type": "url", "url": "http://example.invalid/a.png"}}


def saying(*blocks):
    return {"messages": [{"role": "user", "content": list(blocks)}]}


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"tools": [SEARCH]}, "web_search"),
        ({"tools": [{"type": "mcp_toolset", "mcp_server_name": "a"}]}, "mcp_toolset"),
        ({"mcp_servers": [{"type": "url", "url": "http://example.invalid"}]}, "mcp_servers"),
        ({"container": "c"}, "container"),
        ({"fallbacks": [{"model": "claude-opus-5"}]}, "fallbacks"),
        ({"thread": {"type": "create"}}, "thread"),
        ({"speed": "fast"}, "speed"),
        ({"inference_geo": "moon"}, "inference_geo"),
        ({"context_management": {"edits": [{"type": "compact_20260112"}]}}, "compact"),
        ({"max_tokens": 128_001}, "max_tokens"),
        ({"max_tokens": -1}, "max_tokens"),
        (saying(FETCHED), "url"),
        (saying({"type": "tool_result", "content": [FETCHED]}), "url"),
        (saying({"type": "document", "source": {"type": "content", "content": [FETCHED]}}), "url"),
        (saying({"type": "document", "source": {"type": "file", "file_id": "f"}}), "file"),
        (saying({"type": "container_upload", "file_id": "f"}), "container_upload"),
        (
            saying({"type": "tool_addition", "tool": {"type": "tool_definition", "definition": SEARCH}}),
            "web_",
        ),
    ],
)
def test_what_fetches_runs_on_the_server_or_has_no_price_is_forbidden(change, named):
    with pytest.raises(Forbidden, match=named):
        checked(MESSAGES, "", {}, body(**change))


def test_a_tool_input_that_looks_like_a_source_is_only_data():
    sent = body(**saying({"type": "tool_use", "id": "t", "name": "Bash", "input": FETCHED}))
    assert json.loads(checked(MESSAGES, "", {}, sent).data) == sent


words = st.sampled_from(
    ["type", "content", "source", "tool", "edits", "image", "tool_addition", "role", "user"]
)
shapes = st.recursive(
    st.none() | st.integers() | words,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(words, inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.sampled_from(["messages", "system", "tools", "context_management", "speed", "max_tokens"]), shapes)
def test_a_body_of_any_shape_is_forbidden_or_passed_unchanged(field, value):
    sent = body(**{field: value})
    try:
        request = checked(MESSAGES, "", {}, sent)
    except Forbidden:
        return
    assert json.loads(request.data) == sent
    assert isinstance(given_text(sent), str) and isinstance(last_said(sent), list)


async def test_refusals_reach_neither_the_api_nor_the_ledger_and_the_session_goes_on(socket):
    async with rig(socket) as r:
        await r.ask()
        assert (await r.ask(path="/v1/messages/batches"))[0] == 403
        assert (await r.http.get("/v1/messages")).status == 403
        assert (await r.http.post("/v1/messages", data=b"{")).status == 403
        assert (await r.http.post("/v1/messages", data=b"[" * 5000)).status == 403
        assert (await r.ask(tools=[SEARCH]))[0] == 403
        assert (await r.ask(model="mystery"))[0] == 403
        assert (await r.ask({"anthropic-beta": "context-1m-2025-08-07"}, model="claude-haiku-4-5"))[0] == 403
        assert (await r.ask())[0] == 200
    assert (len(r.fake.requests), len(r.ledger.reserved), len(r.traffic.refused), r.problem) == (
        2,
        2,
        6,
        None,
    )


async def test_the_api_gets_the_checked_reading_of_a_repeated_key(socket):
    data = '{"tools": ' + json.dumps([SEARCH]) + ", " + json.dumps(body())[1:]
    async with rig(socket) as r:
        await (await r.http.post("/v1/messages", data=data)).read()
    assert r.fake.requests[0].size == len(checked(MESSAGES, "", {}, body()).data)


async def test_a_body_over_the_limit_counts_as_a_full_context(socket):
    async with rig(socket) as r:
        status, _ = await r.ask(system="x" * MAX_BODY_BYTES)
    assert (status, r.problem, r.fake.requests) == (413, "context", [])


async def test_counting_tokens_is_free_and_no_turn(socket):
    async with rig(socket) as r:
        response = await r.http.post("/v1/messages/count_tokens", json={"model": MODEL, "messages": []})
        assert (await response.json())["input_tokens"] > 0
    assert (r.ledger.reserved, r.traffic.turns) == ([], 0)

"""One scripted server, behind the bridge and straight under Claude Code. The model must not notice."""

import json

import pytest

from tests.mcp.rig import play, tool
from tests.mcp.scripted_server import Server
from tests.support.fake_api import call

pytestmark = pytest.mark.slow
EVERY_TRANSPORT = pytest.mark.parametrize("transport", ["stdio", "json", "http", "sse"])
ECHO, ECHOED = tool("echo"), "echo got {}"
RESOURCE_TOOLS = ("Bash", "ListMcpResourcesTool", "ReadMcpResourceTool")


async def both(root, transport, *replies, server=Server, **options):
    """Returns the direct session and the bridged one, each with a server of its own."""
    return [
        await play(root, transport, *replies, server=server(), direct=direct, **options)
        for direct in (True, False)
    ]


@EVERY_TRANSPORT
async def test_names_schemas_and_results_are_the_same(tmp_path, transport):
    direct, bridged = await both(
        tmp_path,
        transport,
        tool("postgres_query", postgres_schema="public", dialect="postgres"),
        tool("rows"),
        tool("large", letters=1_200_000),
        # With each letter escaped, this would pass the limit.
        tool("large", letters=3_000_000, letter="é"),
        tool("cut"),
    )
    assert bridged.results == direct.results
    assert bridged.offered == direct.offered
    assert direct.results[0] == 'postgres_query got {"postgres_schema": "public", "dialect": "postgres"}'
    assert "1,200,000 characters" in direct.results[2] and "3,000,000 characters" in direct.results[3]
    assert "Ask postgres_query before you guess." in bridged.requests[0].text
    assert (bridged.attempt.ending, bridged.attempt.layer_faults) == (None, ())


@EVERY_TRANSPORT
async def test_a_result_over_16_mb_fails_that_call_alone(tmp_path, transport):
    direct, bridged = await both(tmp_path, transport, tool("large", letters=17 << 20), ECHO)
    assert bridged.failures == direct.failures == [True, False]
    assert bridged.attempt.ending is None


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_a_new_tool_is_offered(tmp_path, transport):
    direct, bridged = await both(
        tmp_path, transport, tool("grow"), call("Bash", command="sleep 0.3"), tool("grown")
    )
    assert bridged.results == direct.results
    assert bridged.offered[-1] == direct.offered[-1] != direct.offered[0]


NO_SESSION = {
    "jsonrpc": "2.0",
    "id": None,
    "error": {"code": -32000, "message": "No valid session ID provided"},
}


@pytest.mark.parametrize(
    ("transport", "forgotten"),
    [("json", (404, "")), ("http", (404, "")), ("http", (400, json.dumps(NO_SESSION)))],
)
async def test_a_forgotten_session_is_renewed(tmp_path, transport, forgotten):
    replies = (tool("forget"), ECHO, tool("forget"), ECHO + ECHO)
    direct, bridged = await both(tmp_path, transport, *replies, server=lambda: Server(forgotten=forgotten))
    assert bridged.results == direct.results == ["forget got {}", ECHOED, "forget got {}", ECHOED, ECHOED]
    assert bridged.attempt.layer_faults == ()


async def test_a_legacy_stream_that_the_server_closed_is_opened_again(tmp_path):
    direct, bridged = await both(tmp_path, "sse", tool("forget"), call("Bash", command="sleep 4"), ECHO)
    assert bridged.results == direct.results and direct.results[-1] == ECHOED


@pytest.mark.parametrize("transport", ["http", "sse"])
async def test_a_refusal_or_a_broken_connection_fails_that_call_alone(tmp_path, transport):
    refused = [reply for status in (400, 403, 500, 503) for reply in (tool("refuse", status=status), ECHO)]
    servers = [Server(), Server()]
    direct, bridged = await both(tmp_path, transport, *refused, tool("hang_up"), ECHO, server=[*servers].pop)
    assert bridged.results[:8] == direct.results[:8]
    assert bridged.failures == direct.failures == [False, True] * 4 + [True, False]
    assert servers[0].heard == servers[1].heard
    assert (
        bridged.attempt.ending is None and "was lost: it answered HTTP 503" in bridged.attempt.layer_faults[0]
    )


@pytest.mark.parametrize("transport", ["http", "sse"])
async def test_under_a_rate_limit_the_model_gets_what_it_would_with_the_server_to_itself(tmp_path, transport):
    limited = Server(refusals=[(429, {"Retry-After": "0.1"})] * 2)
    replies = (tool("refuse", status=429), ECHO)
    bridged = await play(tmp_path, transport, *replies, server=limited)
    alone = await play(tmp_path, transport, *replies, server=Server(refuses=False), direct=True)
    assert bridged.results == alone.results and alone.results[-1] == ECHOED
    assert limited.calls == ["refuse", "echo"] and not limited.refusals
    assert (bridged.attempt.ending, bridged.attempt.layer_faults) == (None, ())


@pytest.mark.parametrize(
    ("transport", "kind"), [("stdio", "resources"), ("http", "resources"), ("sse", "prompts")]
)
async def test_a_server_with_no_tools_is_delivered(tmp_path, transport, kind):
    reads = [
        call("ListMcpResourcesTool"),
        call("ReadMcpResourceTool", server="db", uri="postgres://db/schema"),
    ]
    direct, bridged = await both(
        tmp_path, transport, *reads, server=lambda: Server((kind,)), tools=RESOURCE_TOOLS
    )
    assert bridged.attempt.delivered and direct.attempt.delivered
    assert bridged.results == direct.results
    if kind == "resources":
        assert "CREATE TABLE orders" in bridged.results[1] and bridged.attempt.use.layers["db"] == 2


async def test_a_crash_fails_that_call_and_is_the_arms_outcome(tmp_path):
    direct, bridged = await both(tmp_path, "stdio", tool("crash"), ECHO)
    assert bridged.results == direct.results == ["Connection closed", ECHOED]
    for done in (direct, bridged):
        assert done.attempt.ending is None and "db was lost" in done.attempt.layer_faults[0]


async def test_the_entrys_options_reach_the_agent(tmp_path):
    options = {"alwaysLoad": True, "timeout": 1000}
    direct, bridged = await both(tmp_path, "http", tool("stall"), tools="default", entry=options)
    assert bridged.offered == direct.offered and direct.offered[0]
    assert bridged.results == direct.results and direct.failures == [True]
    assert bridged.attempt.ending is None

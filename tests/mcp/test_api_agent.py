"""The `api` agent with the scripted server."""

import json

import pytest

from tests.mcp.rig import play, tool
from tests.mcp.scripted_server import Server
from tests.support.fake_api import Reply, call

pytestmark = pytest.mark.slow
THOUGHT = Reply(({"type": "thinking", "thinking": "Hm.", "signature": "signed"},))


@pytest.mark.parametrize(("transport", "direct"), [("stdio", True), ("http", False)])
async def test_it_follows_a_changed_list_and_keeps_structured_content(tmp_path, transport, direct):
    replies = (THOUGHT + tool("rows"), tool("grow"), tool("grown"), tool("grow"), tool("rows", same=True))
    done = await play(tmp_path, transport, *replies, agent="api", direct=direct)
    assert done.results == [
        '2 rows\n{"rows":[7,9]}',
        "grow got {}",
        "grown got {}",
        "No such tool: mcp__db__grow.",
        '{"rows": [7, 9]}',
    ]
    assert ["mcp__db__grown" in request.tools for request in done.requests[:3]] == [False, False, True]
    assert ["signed" in json.dumps(request.body) for request in done.requests[:3]] == [False, True, False]


@pytest.mark.parametrize("direct", [True, False])
async def test_it_starts_a_crashed_server_again_and_the_crash_is_the_arms(tmp_path, direct):
    done = await play(tmp_path, "stdio", tool("crash"), tool("echo"), agent="api", direct=direct)
    assert done.results == ["Connection closed", "echo got {}"]
    assert done.attempt.ending is None and "db was lost" in done.attempt.layer_faults[0]


async def test_a_forgotten_session_and_a_rate_limit_do_not_show(tmp_path):
    done = await play(tmp_path, "sse", tool("forget"), tool("refuse", status=429), tool("echo"), agent="api")
    assert done.failures == [False] * 3


async def test_it_lists_and_reads_resources(tmp_path):
    reads = [call("ReadMcpResourceTool", server=name, uri="postgres://db/schema") for name in ("db", "other")]
    done = await play(
        tmp_path, "http", call("ListMcpResourcesTool"), *reads, server=Server(("resources",)), agent="api"
    )
    assert json.loads(done.results[0]) == [{"name": "schema", "uri": "postgres://db/schema", "server": "db"}]
    assert done.results[1:] == ["CREATE TABLE orders", "The servers with resources are: db."]


@pytest.mark.parametrize(("kind", "is_delivered"), [("prompts", True), ("logging", False)])
async def test_a_server_needs_something_to_offer(tmp_path, kind, is_delivered):
    done = await play(tmp_path, "stdio", server=Server((kind,)), agent="api", direct=True)
    assert done.attempt.delivered == is_delivered

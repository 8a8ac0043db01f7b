import json

from mcp import ClientSession, StdioServerParameters, stdio_client

from tests.support.example_tree import DECISION, LAYERS, RUNBOOK, Tree


async def test_the_declared_server_answers_each_tool_from_the_tree_as_it_is_now(tmp_path):
    tree = Tree(tmp_path)
    entry = json.loads((LAYERS / "mcp/mcp.json").read_text())["mcpServers"]["headwater"]
    server = StdioServerParameters(command=entry["command"], args=entry["args"], env=tree.env, cwd=tree.root)
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        await session.initialize()

        async def call(tool, **arguments):
            return json.loads((await session.call_tool(tool, arguments)).content[0].text)

        assert len((await session.list_tools()).tools) == 6
        assert (await call("route", query="remove limescale"))["documents"][0]["path"] == RUNBOOK
        assert (await call("explain", target=DECISION))["kind"] == "decision"
        assert (await call("related", target="RB-0001"))["outbound"][0]["path"] == DECISION
        assert (await call("resolve_identifier", identifier="DR-0001"))["successors"][0]["id"] == "DR-0002"
        governing = await call("governing_docs_for_path", path=str(tree.root / "src/kettle.py"))
        assert [document["id"] for document in governing["documents"]] == ["DR-0002"]
        assert (await call("check"))["findings"] == []
        tree.append(RUNBOOK, "\nA cuppa.\n")
        assert len((await call("check"))["findings"]) == 1
        refused = await session.call_tool("explain", {"target": "DR-0404"})
        assert refused.is_error
        assert "DR-0404" in refused.content[0].text

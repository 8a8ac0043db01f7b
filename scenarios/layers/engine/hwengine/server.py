"""The read-only verbs as an MCP server. Each call reads the tree afresh, since the agent edits it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from hwengine import VERSION, RefusalError, taxonomy, text
from hwengine import check as checking
from hwengine import route as routing
from hwengine.corpus import Corpus

server = MCPServer("headwater", instructions=text.SERVER, version=VERSION, log_level="ERROR")


def _tool(function: Callable[..., dict[str, Any]]) -> Callable[..., dict[str, Any]]:
    return server.tool(description=text.TOOLS[function.__name__], structured_output=False)(function)


@contextmanager
def _corpus() -> Iterator[Corpus]:
    try:
        yield Corpus(taxonomy.find_root(Path.cwd()))
    except RefusalError as refusal:
        raise ToolError(str(refusal)) from refusal


@_tool
def route(query: str) -> dict[str, Any]:
    with _corpus() as corpus:
        return routing.as_json(routing.route(corpus, query))


@_tool
def explain(target: str) -> dict[str, Any]:
    with _corpus() as corpus:
        return routing.explain(corpus, corpus.find(target))


@_tool
def related(target: str) -> dict[str, Any]:
    with _corpus() as corpus:
        page = corpus.find(target)
        outbound = [(name, corpus.by_id.get(far)) for name, targets in page.edges.items() for far in targets]
        return {
            "outbound": [far.card | {"relation": name} for name, far in outbound if far],
            "inbound": [far.card | {"relation": name} for name, far in corpus.inbound(page)],
        }


@_tool
def resolve_identifier(identifier: str) -> dict[str, Any]:
    with _corpus() as corpus:
        page = corpus.find(identifier)
        return {**page.card, "successors": [heir.card for heir in corpus.successors(page)]}


@_tool
def governing_docs_for_path(path: str) -> dict[str, Any]:
    with _corpus() as corpus:
        return routing.as_json(routing.for_path(corpus, path))


@_tool
def check() -> dict[str, Any]:
    with _corpus() as corpus:
        return checking.as_json(checking.check(corpus))

"""Runs every rule over the corpus."""

import re
from collections.abc import Iterator
from typing import Any

from hwengine import VERSION, body_rules, graph_rules
from hwengine.corpus import Corpus, Page
from hwengine.findings import Finding, finding
from hwengine.route import for_path

_DOCUMENT_RULES = (graph_rules.facets, graph_rules.edges, graph_rules.lifecycle, body_rules.sections)
_DIFF_PATH = re.compile(r"^(?:--- a/|\+\+\+ b/|rename from |rename to )([^\t\r\n]+)", re.M)


def _page(corpus: Corpus, page: Page) -> Iterator[Finding]:
    if page.kind and page.fault:
        yield finding(page, "frontmatter.invalid", cause=page.fault)
    elif page.kind:
        for rule in _DOCUMENT_RULES:
            yield from rule(corpus, page)
    elif page.id:
        yield finding(page, "shelf.document.unplaced", id=page.id)
    yield from body_rules.links(corpus, page)
    yield from body_rules.language(corpus, page)


def check(corpus: Corpus) -> list[Finding]:
    found = [item for page in corpus.pages.values() for item in _page(corpus, page)]
    return sorted(found, key=lambda item: (item.path, item.line, item.rule))


def governed_changes(corpus: Corpus, diff: str) -> list[Finding]:
    return [
        finding(
            page,
            "change.path.governed",
            other=page.path,
            id=page.id,
            status=page.status,
            summary=page.facet("summary"),
        )._replace(path=path)
        for path in sorted(set(_DIFF_PATH.findall(diff)))
        for page, _ in for_path(corpus, path)
    ]


def as_json(findings: list[Finding]) -> dict[str, Any]:
    return {"version": VERSION, "findings": [item._asdict() for item in findings]}

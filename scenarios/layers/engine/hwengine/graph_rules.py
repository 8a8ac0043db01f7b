"""Rules on front matter and on the edges between documents."""

import os
import re
from collections.abc import Iterator

from hwengine.corpus import Corpus, Page, as_list, covers
from hwengine.findings import Finding, finding


def facets(corpus: Corpus, page: Page) -> Iterator[Finding]:
    kind = corpus.rules["kinds"][page.kind]
    for name in ["id", "status", "summary", *kind.get("facets", [])]:
        if not page.facet(name) or page.facets[name] == []:
            yield finding(page, "facet.required.missing", facet=name)
    for name, known in (corpus.rules.get("facets", {}) | {"status": corpus.rules["statuses"]}).items():
        for value in as_list(page.facets.get(name)):
            if value not in known:
                facts = {"facet": name, "value": value, "known": ", ".join(known)}
                yield finding(page, "facet.value.not_permitted", f"{name}:", False, **facts)
    ending, wording = (r"-\S+", "/slug") if kind.get("slug") else (r"-\d{4}", "")
    if page.id and not re.fullmatch(re.escape(kind["prefix"]) + ending, page.id):
        yield finding(page, f"identifier.pattern.not_met{wording}", "id:", id=page.id, prefix=kind["prefix"])
    for other in corpus.documents:
        if page.id and other.id == page.id and other is not page:
            yield finding(page, "identifier.duplicate", "id:", id=page.id, other=other.path)
    count = len(page.facet("summary").split())
    limit = corpus.rules.get("language", {}).get("max_summary_words", count)
    if count > limit:
        yield finding(page, "summary.length.exceeded", "summary:", count=count, limit=limit)


def lone_halves(corpus: Corpus, page: Page) -> Iterator[tuple[str, str, Page]]:
    """The relation, its inverse and the far document, for each edge that lacks its far half."""
    for name, targets in page.edges.items():
        inverse = corpus.relations[name].inverse if name in corpus.relations else None
        for far in (corpus.by_id[target] for target in targets if target in corpus.by_id):
            if inverse and page.id and page.id not in far.edges.get(inverse, []):
                yield name, inverse, far


def _edge(corpus: Corpus, page: Page, name: str, target: str) -> Iterator[Finding]:
    relation, far = corpus.relations[name], corpus.by_id.get(target)
    if relation.to_path:
        if not os.path.exists(corpus.root / target) and not any(covers(target, p) for p in corpus.files):
            yield finding(page, "relation.target.unresolved", target, relation=name, target=target)
    elif far is None:
        yield finding(page, "relation.target.unresolved", target, relation=name, target=target)
    elif relation.in_force and page.in_force and far.status == "superseded":
        heirs = ", ".join(heir.id for heir in corpus.successors(far))
        yield finding(
            page, "relation.target.superseded", target, relation=name, target=target, successors=heirs
        )
    elif name == "conflicts_with" and page.in_force and far.in_force:
        yield finding(page, "relation.conflict.open", target, target=target)


def edges(corpus: Corpus, page: Page) -> Iterator[Finding]:
    for name, targets in page.edges.items():
        if name not in corpus.relations:
            yield finding(
                page, "relation.type.unknown", name, relation=name, known=", ".join(corpus.relations)
            )
            continue
        for target in targets:
            yield from _edge(corpus, page, name, target)
    for name in corpus.rules["kinds"][page.kind].get("relations", []):
        if not page.edges.get(name):
            yield finding(page, "relation.required.missing", relation=name)
    for name, inverse, far in lone_halves(corpus, page):
        facts = {"relation": name, "target": far.id, "inverse": inverse, "id": page.id, "other": far.path}
        yield finding(page, "relation.reciprocity.missing", far.id, True, **facts)


def overtaken_by(corpus: Corpus, page: Page) -> Page | None:
    """A current successor of a page that does not yet say that it is superseded."""
    if page.status == "superseded":
        return None
    return next((heir for heir in corpus.successors(page) if heir.status == "current"), None)


def lifecycle(corpus: Corpus, page: Page) -> Iterator[Finding]:
    if heir := overtaken_by(corpus, page):
        yield finding(page, "lifecycle.status.mismatch", "status:", True, target=heir.id, status=page.status)
    if page.status == "superseded" and not page.edges.get("superseded_by"):
        yield finding(page, "lifecycle.status.mismatch/orphan", "status:")

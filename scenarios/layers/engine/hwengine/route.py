"""Finds the documents that govern a path or bear on a task, and explains one."""

import math
import posixpath
import re
from collections import Counter
from typing import Any, NamedTuple

from hwengine import VERSION, text
from hwengine.corpus import Corpus, Page

_MOST_MATCHES = 4
_COMMON_WORDS = """
    about add after all also and answer any are ask been before being both but can change code could doc
    docs document does each else every file fix for from get give has have how into its just keep let like
    line make may more most must name need new not nothing now off once one only other our out over own
    please repository same say see set should some still such take tell than that the their them then
    there these they this those two under use very want was way were what when where whether which while
    who why will with without would write yet you your
"""


class Pointer(NamedTuple):
    page: Page
    reason: str

    def __str__(self) -> str:
        return text.POINTER.format(reason=self.reason, **self.page.card)


def _stem(word: str) -> str:
    word = re.sub(r"ie[sd]$", "y", word)
    return re.sub(r"(?<=...)(ing|ed|es|e|(?<!s)s)$", "", word)


_COMMON = {_stem(word) for word in _COMMON_WORDS.split()}


def _terms(words: str) -> dict[str, str]:
    """Each telling word, by its stem."""
    return {
        _stem(word): word for word in re.findall(r"[a-z]{3,}", words.lower()) if _stem(word) not in _COMMON
    }


def _in_force(corpus: Corpus, pointers: list[Pointer]) -> list[Pointer]:
    """Puts successors in place of superseded documents, and adds the other side of each conflict."""
    found: dict[str, Pointer] = {}
    for page, reason in pointers:
        if page.status == "superseded":
            for heir in corpus.successors(page):
                found.setdefault(heir.path, Pointer(heir, text.REPLACES.format(id=page.id)))
        elif page.in_force or reason == text.NAMED:
            found.setdefault(page.path, Pointer(page, reason))
    for page, _ in list(found.values()):
        rivals = [other for name, other in corpus.inbound(page) if name == "conflicts_with"]
        rivals += [
            corpus.by_id[name] for name in page.edges.get("conflicts_with", []) if name in corpus.by_id
        ]
        for rival in rivals:
            if rival.in_force:
                found.setdefault(rival.path, Pointer(rival, text.CONFLICTS.format(id=page.id)))
    return sorted(found.values(), key=lambda pointer: pointer.page.status != "current")


def _governing(corpus: Corpus, path: str) -> list[Pointer]:
    return [Pointer(page, text.GOVERNS.format(path=path)) for page in corpus.governing(path)]


def for_path(corpus: Corpus, path: str) -> list[Pointer]:
    return _in_force(corpus, _governing(corpus, corpus.relative(path)))


def _named(corpus: Corpus, token: str) -> list[Pointer]:
    if page := corpus.by_id.get(token) or corpus.by_id.get(token.upper()):
        return [Pointer(page, text.NAMED)]
    path = corpus.relative(token)
    paths = [known for known in corpus.files if f"/{known}".endswith(f"/{path}")]
    # A bare name that several files share points at none of them.
    path = paths[0] if len(paths) == 1 else path
    if path in corpus.pages and corpus.pages[path].kind:
        return [Pointer(corpus.pages[path], text.NAMED)]
    return _governing(corpus, path) if "/" in path or "." in path else []


def _matching(corpus: Corpus, task: str, least: int) -> list[Pointer]:
    """Documents that share `least` telling words with the task, and more when those words are frequent."""
    asked = _terms(task)
    vocabulary = [
        _terms(f"{page.title} {page.facet('summary')} {posixpath.basename(page.path)}")
        for page in corpus.documents
    ]
    frequency = Counter(stem for terms in vocabulary for stem in terms)
    scored = []
    for page, terms in zip(corpus.documents, vocabulary, strict=True):
        shared = [stem for stem in asked if stem in terms]
        score = sum(1 / math.sqrt(frequency[stem]) for stem in shared)
        if len(shared) >= least and score >= least / 2:
            words = ", ".join(asked[stem] for stem in shared)
            scored.append((score, Pointer(page, text.MATCHES.format(words=words))))
    scored.sort(key=lambda item: -item[0])
    return [pointer for _, pointer in scored[:_MOST_MATCHES]]


def route(corpus: Corpus, query: str) -> list[Pointer]:
    tokens = dict.fromkeys(token.rstrip(".") for token in re.findall(r"[\w./-]+", query))
    named = [pointer for token in tokens if token for pointer in _named(corpus, token)]
    # A task that says where it is, in a file that nothing governs, needs more than a chance likeness.
    is_elsewhere = not named and any(corpus.relative(token) in corpus.files for token in tokens)
    # The folders in a path say where a file is, not what the task is about.
    return _in_force(
        corpus, named + _matching(corpus, re.sub(r"\S*/\S*\.\w+", " ", query), 4 if is_elsewhere else 2)
    )


def as_json(pointers: list[Pointer]) -> dict[str, Any]:
    return {"version": VERSION, "documents": [page.card | {"reason": reason} for page, reason in pointers]}


def explain(corpus: Corpus, page: Page) -> dict[str, Any]:
    """As in Headwater, an outbound edge has its relation's forward name, whichever half the page wrote.

    An inbound one has the inverse name, or "NAME of".
    """
    declared = corpus.rules["relations"]
    outbound = [(name, target, False) for name, targets in page.edges.items() for target in targets]
    related = []
    for name, target, inbound in [*outbound, *((name, far.path, True) for name, far in corpus.inbound(page))]:
        if name in corpus.relations:
            forward = corpus.relations[name].forward
            shown = declared[forward].get("inverse", f"{forward} of") if inbound else forward
            related.append({"relation": shown, "inbound": inbound, "target": target, "targets": [target]})
    permitted = [
        {"relation": name, "to": [spec["target"]] if "target" in spec else list(corpus.rules["kinds"])}
        | ({"inverse": spec["inverse"]} if "inverse" in spec else {})
        for name, spec in declared.items()
    ]
    facts = {"path": page.path, "id": page.id, "kind": page.kind, "summary": page.facet("summary")}
    known = {key: value for key, value in facts.items() if value}
    return {"version": VERSION, **known, "permitted": permitted, "related": related}

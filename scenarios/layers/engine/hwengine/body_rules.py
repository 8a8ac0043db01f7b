"""Rules on a page's sections, links and language."""

import os
import posixpath
import re
from collections.abc import Iterator
from urllib.parse import unquote

from hwengine import markup
from hwengine.corpus import Corpus, Page, covers
from hwengine.findings import Finding, finding

_EXTERNAL = re.compile(r"[a-z][a-z0-9+.-]*:|//", re.I)
_CONTRACTION = re.compile(r"\b(?:\w+(?:n't|'re|'ve|'ll)|(?:it|that|there|let)'s)\b", re.I)


def sections(corpus: Corpus, page: Page) -> Iterator[Finding]:
    for name in corpus.rules["kinds"][page.kind].get("sections", []):
        if name.lower() not in markup.parse(page.body).sections:
            yield finding(page, "section.required.missing", section=name)


def local_links(page: Page) -> Iterator[tuple[int, str, str, str]]:
    """The line, the link as written, its path from the root and its fragment."""
    for line, target in markup.parse(page.body).links:
        if not _EXTERNAL.match(target):
            address, _, fragment = target.partition("#")
            address = unquote(address.partition("?")[0])
            path = posixpath.join(posixpath.dirname(page.path), address) if address else page.path
            yield line, unquote(target), posixpath.normpath(path.lstrip("/")), unquote(fragment)


def links(corpus: Corpus, page: Page) -> Iterator[Finding]:
    for line, target, path, fragment in local_links(page):
        if path.split("/")[0] == ".." or not os.path.exists(corpus.root / path):
            yield finding(page, "link.path.unresolved", line, target=target)
        elif (
            fragment
            and path in corpus.pages
            and fragment not in markup.parse(corpus.pages[path].body).anchors
        ):
            yield finding(page, "link.fragment.unresolved", line, target=target)


def is_controlled(corpus: Corpus, page: Page) -> bool:
    rules = corpus.rules.get("language", {})
    return page.shelf in rules.get("shelves", []) or any(covers(p, page.path) for p in rules.get("paths", []))


def term_pattern(term: str) -> str:
    return r"(?<!\w)" + r"\s+".join(map(re.escape, term.split())) + r"(?!\w)"


def language(corpus: Corpus, page: Page) -> Iterator[Finding]:
    if not is_controlled(corpus, page):
        return
    rules = corpus.rules["language"]
    passages: list[tuple[int | str, str]] = [("summary:", re.sub("`[^`]*`", "_", page.facet("summary")))]
    passages += [(line, words) for line, _, words in markup.parse(page.body).prose]
    for at, words in passages:
        for term, replacement in rules.get("retired_terms", {}).items():
            wording = "language.retired_term.used" + ("" if replacement else "/reword")
            for _ in re.finditer(term_pattern(term), words, re.I):
                yield finding(page, wording, at, bool(replacement), term=term, replacement=replacement)
        for word in _CONTRACTION.findall(words.replace("\u2019", "'")):
            yield finding(page, "language.controlled.not_met/contraction", at, word=word)
        for sentence in map(str.split, re.split(r"(?<=[.!?])\s+", words)):
            if len(sentence) > (limit := rules.get("max_sentence_words", len(sentence))):
                start = " ".join(sentence[:6])
                yield finding(
                    page, "language.controlled.not_met", at, count=len(sentence), limit=limit, start=start
                )

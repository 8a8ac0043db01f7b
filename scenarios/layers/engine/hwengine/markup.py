"""What a Markdown body says once it is parsed: links, headings and prose."""

import re
from functools import cache
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.token import Token

_PARSER = MarkdownIt("commonmark").enable("table")
_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.S)
_ATTRIBUTE = re.compile(r"""<\w[^>]*?\s(?:href|src)\s*=\s*["']?([^"'\s>]+)""", re.I)


class Markup(NamedTuple):
    links: list[tuple[int, str]]
    anchors: set[str]
    sections: set[str]  # The level-two headings that have text under them, in lower case.
    prose: list[tuple[int, int, str]]  # First line, last line and text, with each code span as one word.


def _words(inline: Token, code: str | None = None) -> str:
    parts = []
    for token in inline.children or []:
        if token.type in ("text", "code_inline"):
            parts.append(code if code and token.type == "code_inline" else token.content)
        elif token.type.endswith("break"):
            parts.append(" ")
    return "".join(parts).strip()


def _targets(token: Token) -> list[str]:
    if token.type.startswith("html"):
        return _ATTRIBUTE.findall(_COMMENT.sub("", token.content))
    own = [str(token.attrs[name]) for name in ("href", "src") if name in token.attrs]
    return own + [target for child in token.children or [] for target in _targets(child)]


def _anchor(heading: str, taken: set[str]) -> str:
    slug = anchor = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
    count = 0
    while anchor in taken:
        count += 1
        anchor = f"{slug}-{count}"
    return anchor


@cache
def parse(body: str) -> Markup:
    found = Markup([], set(), set(), [])
    env: dict[str, dict[str, dict[str, str]]] = {}
    tokens = _PARSER.parse(body, env)
    section = ""
    for index, token in enumerate(tokens):
        first, last = token.map or (0, 0)
        found.links.extend((first + 1, target) for target in _targets(token))
        words = _words(token)
        if token.type == "inline":
            found.prose.append((first + 1, last, _words(token, code="_")))
        if index and tokens[index - 1].type == "heading_open":
            found.anchors.add(_anchor(words, found.anchors))
            section = {"h1": "", "h2": words.lower()}.get(tokens[index - 1].tag, section)
        elif words or token.type in ("fence", "code_block"):
            found.sections.add(section)
    used = {target for _, target in found.links}
    for reference in env.get("references", {}).values():
        if reference["href"] not in used:
            found.links.append((int(reference["map"][0]) + 1, reference["href"]))
    return found

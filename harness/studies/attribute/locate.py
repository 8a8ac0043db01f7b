"""Finds a span in the text of its file."""

import re
from bisect import bisect_right
from functools import cached_property
from itertools import accumulate, pairwise

from markdown_it import MarkdownIt

from harness.common.text import nearest
from harness.studies.attribute.frame import Span

_MARKDOWN = MarkdownIt().disable("inline")
_FRONT_MATTER = re.compile(r"\A---\s*?\n.*?^---[ \t\r]*$", re.DOTALL | re.MULTILINE)


class NotFound(Exception):
    """Completes a sentence that starts with the file's name."""


class Document:
    """Each index is built once, however many spans the file has."""

    def __init__(self, text: str) -> None:
        self.text = text

    def find(self, span: Span) -> tuple[int, int]:
        if span.lines:
            start, end = self._lines(*span.lines)
        elif span.heading is not None:
            start, end = self._section(span.heading)
        else:
            start, end = self._passage(span.text or "")
        if not self.text[start:end].strip():
            raise NotFound("has only white space there.")
        return start, end

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer(r"[^\n]*\n|[^\n]+", self.text))]

    def _lines(self, first: int, last: int) -> tuple[int, int]:
        count = len(self._line_starts) - 1
        if not 1 <= first <= last <= count:
            raise NotFound(f"has lines 1 to {count}, so there is no range {first}-{last}.")
        return self._line_starts[first - 1], self._line_starts[last]

    @cached_property
    def _words(self) -> tuple[str, list[int], list[int]]:
        """The text with single spaces, and where each word starts there and in the file."""
        words = list(re.finditer(r"\S+", self.text))
        flat_starts = list(accumulate((len(word[0]) + 1 for word in words), initial=0))
        return " ".join(word[0] for word in words), flat_starts, [word.start() for word in words]

    def _passage(self, text: str) -> tuple[int, int]:
        """Line breaks and indentation do not count, so a wrapped sentence can be quoted on one line."""
        flat, flat_starts, starts = self._words
        wanted = " ".join(text.split())
        at = flat.find(wanted) if wanted else -1
        if at < 0:
            raise NotFound("does not hold that text. Quote it exactly, or give `lines`.")
        if flat.find(wanted, at + 1) >= 0:
            raise NotFound("holds that text more than once. Quote more of it, or give `lines`.")

        def in_file(offset: int) -> int:
            word = bisect_right(flat_starts, offset) - 1
            return starts[word] + offset - flat_starts[word]

        return in_file(at), in_file(at + len(wanted) - 1) + 1

    @cached_property
    def _sections(self) -> dict[str, list[tuple[int, int]]]:
        """By title: from each heading to the next one of its rank or above."""
        plain = self.text.removeprefix("\ufeff").replace("\r", "")
        tokens = _MARKDOWN.parse(_FRONT_MATTER.sub(lambda match: "\n" * match[0].count("\n"), plain))
        sections: dict[str, list[tuple[int, int]]] = {}
        ends = dict.fromkeys(range(1, 7), len(self.text))
        for token, title in reversed(list(pairwise(tokens))):
            if token.type == "heading_open" and token.level == 0 and token.map:
                rank, start = int(token.tag[1]), self._line_starts[token.map[0]]
                sections.setdefault(_title(title.content), []).append((start, ends[rank]))
                ends |= dict.fromkeys(range(rank, 7), start)
        return sections

    def _section(self, heading: str) -> tuple[int, int]:
        found = self._sections.get(_title(heading), [])
        if not found:
            raise NotFound(f"has no such heading. {nearest(_title(heading), self._sections)}")
        if len(found) > 1:
            raise NotFound("has that heading more than once. Give `lines`.")
        return found[0]


def _title(heading: str) -> str:
    return " ".join(heading.lstrip("# ").casefold().split())

"""The files that a frame's spans lie in, and the ways that a trial changes them."""

import ast
import json
import re
import unicodedata
import warnings
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

from markdown_it import MarkdownIt

from harness.campaign.plan import Edit
from harness.campaign.source import Source
from harness.campaign.tree import File, Tree, follow
from harness.common.text import nearest
from harness.studies.attribute.frame import Frame, Span
from harness.workspace.layout import Layout
from harness.workspace.workspace import Workspace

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
        """Finds a passage. Line breaks and indentation do not count, so it can be quoted on one line."""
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
        """The sections by title, each from its heading to the next one of its rank or above."""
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
    return " ".join(unicodedata.normalize("NFC", heading).lstrip("# ").casefold().split())


Texts = dict[str, str]
"""The new text of each file, by path."""
_PARSERS: dict[str, Callable[[str], object]] = {"py": ast.parse, "json": json.loads}


@dataclass(frozen=True, order=True)
class TextRange:
    file: str
    start: int
    end: int

    @property
    def length(self) -> int:
        return self.end - self.start

    def overlaps(self, other: "TextRange") -> bool:
        return self.start < other.end and other.start < self.end and self.file == other.file


@dataclass(frozen=True)
class Body:
    files: Tree
    texts: Mapping[str, str]
    places: Mapping[str, TextRange]

    def text(self, place: TextRange) -> str:
        return self.texts[place.file][place.start : place.end]

    def merged(self, ids: Iterable[str]) -> list[TextRange]:
        """Returns the spans' ranges in order, with those that overlap joined."""
        merged: list[TextRange] = []
        for place in sorted(self.places[id] for id in ids):
            if merged and merged[-1].overlaps(place):
                place = TextRange(place.file, merged[-1].start, max(merged.pop().end, place.end))
            merged.append(place)
        return merged

    def cut(self, ids: Iterable[str]) -> Texts:
        return self.rewritten(ids, lambda text: "")

    def rewritten(self, ids: Iterable[str], rewrite: Callable[[str], str]) -> Texts:
        return self._spliced([(place, rewrite(self.text(place))) for place in self.merged(ids)])

    def moved(self, span: str, after: str) -> Texts:
        place, target = self.places[span], self.places[after]
        text, there = self.text(place), self.texts[target.file]
        newline = "\r\n" if "\r\n" in there else "\n"
        if there[target.end - 1] == "\n":
            text += "" if text.endswith("\n") else newline
        else:
            own_line = text.endswith("\n") or (self._is_whole_lines(place) and self._is_whole_lines(target))
            text = (newline if own_line else " ") + text
        return self._spliced([(place, ""), (TextRange(target.file, target.end, target.end), text)])

    def _is_whole_lines(self, place: TextRange) -> bool:
        text = self.texts[place.file]
        return text[: place.start][-1:] in "\n" and text[place.end :][:1] in "\r\n"

    def _spliced(self, splices: Sequence[tuple[TextRange, str]]) -> Texts:
        pieces: dict[str, list[str]] = defaultdict(list)
        done: dict[str, int] = defaultdict(int)
        for place, text in sorted(splices):
            pieces[place.file] += self.texts[place.file][done[place.file] : place.start], text
            done[place.file] = place.end
        return {file: "".join(parts) + self.texts[file][done[file] :] for file, parts in pieces.items()}

    def edits(self, texts: Texts) -> tuple[Edit, ...]:
        return tuple(
            Edit(path=path, data=text.encode(), executable=self.files[path].kind == "executable")
            for path, text in sorted(texts.items())
            if text != self.texts[path]
        )

    def broken(self, texts: Texts) -> str | None:
        """Returns a file that no longer parses. An answer would then move for the break, and not for the
        text."""
        return next((p for p in texts if not _parses(p, texts[p]) and _parses(p, self.texts[p])), None)


def _parses(path: str, text: str) -> bool:
    parse = _PARSERS.get(path.rpartition(".")[2], str)
    try:
        with warnings.catch_warnings(action="ignore"):
            parse(text.removeprefix("\ufeff"))
    except (SyntaxError, ValueError):
        return False
    return True


def read_body(frame: Frame, source: Source, layout: Layout, workspaces: Sequence[Workspace]) -> Body:
    files: dict[str, File] = {}
    documents: dict[str, Document] = {}
    places: dict[str, TextRange] = {}
    paths = {name: follow(workspaces[0].files, name) for name in {s.file for s in frame.spans.values()}}
    for id, span in frame.spans.items():
        path = paths[span.file]
        try:
            if path not in files:
                files[path] = _shared_file(path, layout, workspaces)
                documents[path] = Document(files[path].data.decode())
            places[id] = TextRange(
                path, *documents[path].find(_in_settings(span) if path == layout.SETTINGS else span)
            )
        except UnicodeDecodeError:
            raise source.error(["spans", id], f"span `{id}`: {span.file} is not UTF-8 text.") from None
        except NotFound as error:
            raise source.error(["spans", id], f"span `{id}`: {span.file} {error}") from None
    return Body(files, {path: document.text for path, document in documents.items()}, places)


def _in_settings(span: Span) -> Span:
    if span.text is None:
        raise NotFound("is merged from several layers, so its lines are not yours. Give `text`.")
    return span.replace(text=json.dumps(span.text.replace('\\"', '"'), ensure_ascii=False)[1:-1])


def _shared_file(path: str, layout: Layout, workspaces: Sequence[Workspace]) -> File:
    """Returns the file that every input starts with. A trial edits it alike for all, so they must agree."""
    versions = {
        _file(path, layout, tree, workspace)
        for workspace in workspaces
        for tree in (workspace.files, workspace.committed)
    }
    if len(versions) > 1:
        raise NotFound("is changed by an input's `start` or `answer_keys`. Choose other inputs or spans.")
    if (file := versions.pop()) is None:
        raise NotFound(f"is not in this scenario's workspace. {nearest(path, workspaces[0].files)}")
    return file


def _file(path: str, layout: Layout, tree: Tree, workspace: Workspace) -> File | None:
    if path == layout.SETTINGS:
        # A workspace keeps its hooks apart from this file, and takes them from it again once it is edited.
        return layout.with_hooks(tree, workspace.hooks)
    return tree.get(path)

"""Works out what held tests need that the starting tree does not have: names, signatures, files and strings.

A session cannot guess those. Either the task states them, or the test is unfair.
"""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from typing import Literal

from harness.campaign.tree import Change, File, Tree
from harness.common.text import once
from harness.grading.syntax import Definition, Outline, Token, language_of, outline

NeedKind = Literal["interface", "name", "file", "string", "private"]

_WORD = re.compile(r"[A-Za-z_]\w*")
_PLACEHOLDER = re.compile(r"\$?\{[^{}]*\}|%(\(\w+\))?[-+#\d.]*[a-z]|\\[nrt]|\n")
_PATCHING = re.compile(
    rb"(?:\bpatch(?:\.object)?|setattr|mock\.method|spyOn)\(\s*([^,)]+)(?:,\s*[\"'](\w+)[\"'])?"
)
_PROSE = re.compile(r".*\.(md|rst|txt|adoc)|(.*/)?(CHANGE|NEWS|HISTORY|README|LICEN|AUTHORS)[^/]*|docs?/.*")
_LIMIT = re.compile(r"(?:[<>]=?|^[\w :]*\b[A-Z_]{3,}[\w :]*=) ([3-9]|[1-9]\d{1,17})\b(?!\.)")
_CONSTRUCTORS = ("__init__", "constructor")
_TYPED = ("go", "rust")
_SHORTEST_PHRASE = 8
_NOTHING = File(b"")


@dataclass(frozen=True)
class Need:
    kind: NeedKind
    key: str
    """The name or the words that a task must hold."""
    path: str = ""
    """The file of the fix that has it."""
    definition: Definition | None = None
    text: str = ""
    """For a string, the line of the test's own string that holds the key."""

    def __str__(self) -> str:
        nouns = {"string": "the text", "file": "the file", "private": "the private detail"}
        return f"{nouns.get(self.kind, 'the name')} `{self.key}`"


@dataclass(frozen=True, eq=False)
class HeldPart:
    """A test, a helper or the remaining lines of a test file, as far as the change made or edited it."""

    path: str
    file: File
    definition: Definition | None
    tokens: tuple[Token, ...]
    added: tuple[Token, ...]
    """The tokens on lines that the file did not have."""

    @cached_property
    def names(self) -> set[str]:
        return {token.text for token in self.tokens if not token.is_string}

    @property
    def data(self) -> bytes:
        return self.file.data[self.definition.start : self.definition.end] if self.definition else b""

    def lists_names(self, token: Token) -> bool:
        """Says whether a string only names the test, or the test's own parameters."""
        own = (*self.definition.parameters, self.definition.name) if self.definition else ()
        return token.text in own or set(token.text.replace(",", " ").split()) <= set(own)

    def line(self, token: Token) -> bytes:
        return _line_at(self.file.data, token.start)


def is_prose(path: str) -> bool:
    return bool(_PROSE.fullmatch(path)) and language_of(path) is None


def _line_at(data: bytes, start: int) -> bytes:
    end = data.find(b"\n", start)
    return data[data.rfind(b"\n", 0, start) + 1 : None if end < 0 else end].strip()


def _on_new_lines(tokens: Sequence[Token], new: bytes, old: bytes) -> tuple[Token, ...]:
    """Returns the tokens on lines that `old` lacks. A string of several lines is new if any of it is."""
    known = {line.strip() for line in old.splitlines()}
    return tuple(
        token
        for token in tokens
        if _line_at(new, token.start) not in known or ("\n" in token.text and token.text.encode() not in old)
    )


def changed_parts(path: str, new: File, old: File | None) -> list[HeldPart]:
    """Returns the tests and helpers that a test file gained or changed, and last its other new lines."""
    language, before = language_of(path), old or _NOTHING
    found = outline(language, new)
    # Tests in two `describe` blocks may share a name.
    earlier: dict[object, list[bytes]] = {}
    for each in _outermost(outline(language, before)):
        earlier.setdefault((each.owners, each.name), []).append(before.data[each.start : each.end])
    parts, rest = [], list(found.tokens)
    for each in _outermost(found):
        own = tuple(token for token in found.tokens if each.start <= token.start < each.end)
        rest = [token for token in rest if not each.start <= token.start < each.end]
        if new.data[each.start : each.end] not in (was := earlier.get((each.owners, each.name), [])):
            parts.append(HeldPart(path, new, each, own, _on_new_lines(own, new.data, b"\n".join(was))))
    others = _on_new_lines(rest, new.data, before.data)
    return parts + ([HeldPart(path, new, None, others, others)] if others else [])


def _outermost(found: Outline) -> list[Definition]:
    """Returns the tests, and the other definitions that neither hold a test nor lie inside another."""
    tests = [each for each in found.definitions if each.is_test]
    chosen: list[Definition] = []
    for each in sorted(found.definitions, key=lambda each: (each.start, -each.end)):
        holds_test = not each.is_test and any(each.start <= test.start < each.end for test in tests)
        is_import = re.search(r"^[{\[]", each.header) is not None
        if not holds_test and not is_import and (not chosen or each.start >= chosen[-1].end):
            chosen.append(each)
    return chosen


class Solution:
    """What a reference solution brings to the starting tree."""

    def __init__(self, start: Tree, change: Change) -> None:
        """Neither holds any test."""
        self._start = start
        self._fixed = {
            path: file
            for path, file in change.items()
            if file and not is_prose(path) and b"\0" not in file.data
        }
        self._gone = [path for path, file in change.items() if file is None and path in start]
        self._code = [path for path in start if not is_prose(path)]

    @cached_property
    def added(self) -> list[tuple[str, Token]]:
        """The names and strings on the lines that it adds."""
        return [
            (path, token)
            for path, file in self._fixed.items()
            for token in _on_new_lines(
                outline(language_of(path), file).tokens, file.data, self._start.get(path, _NOTHING).data
            )
        ]

    @cached_property
    def lines(self) -> list[str]:
        """The lines of code that it adds, without comments."""
        found = (_line_at(self._fixed[path].data, token.start) for path, token in self.added)
        return once(line.decode(errors="replace") for line in found)

    def quotes_code(self, span: str) -> bool:
        """Says whether a piece of text is in the files that it changes, before or after."""
        files = (*self._fixed.values(), *(self._start[path] for path in self._fixed if path in self._start))
        return any(span.encode(errors="replace") in file.data for file in files)

    @cached_property
    def added_names(self) -> set[str]:
        return {token.text for _, token in self.added if not token.is_string}

    @cached_property
    def introduced(self) -> set[str]:
        """The names that it uses and that the files which it changes did not."""
        before = (
            outline(language_of(path), self._start[path])
            for path in (*self._fixed, *self._gone)
            if path in self._start
        )
        return self.added_names - {token.text for each in before for token in each.tokens}

    @cached_property
    def new_strings(self) -> list[tuple[str, str]]:
        """The fixed pieces of the strings that it adds, with their files."""
        return [
            (path, piece.strip())
            for path, token in self.added
            if token.is_string and token.text.encode() not in self._start.get(path, _NOTHING).data
            for piece in _PLACEHOLDER.sub("\0", unescaped(token.text)).split("\0")
            if piece.strip()
        ]

    @cached_property
    def _code_text(self) -> bytes:
        return b"\n".join(self._start[path].data for path in self._code)

    def is_in_start(self, text: str) -> bool:
        """Says whether the starting code has this name or phrase."""
        data = text.encode(errors="replace")
        if not _WORD.fullmatch(text):
            return data in self._code_text
        return (
            data in self._code_text
            and re.search(rb"%s\b(?<!\w%s)" % (data, data), self._code_text) is not None
        )

    @cached_property
    def _definitions(self) -> list[tuple[str, Definition, Definition | None, bool]]:
        """Each definition in the changed files, with what it was before and whether its text has changed."""
        earlier = {
            _key(each): (each, self._start[path].data[each.start : each.end])
            for path in (*self._fixed, *self._gone)
            if path in self._start
            for each in outline(language_of(path), self._start[path]).definitions
        }
        found = {}
        for path, file in self._fixed.items():
            # The last of a name counts, as it does for the overloads of a Python function.
            for each in outline(language_of(path), file).definitions:
                old, text = earlier.get(_key(each), (None, b""))
                found[path, _key(each)] = (path, each, old, text != file.data[each.start : each.end])
        return list(found.values())

    @cached_property
    def own_names(self) -> set[str]:
        """The names of all that the changed files define."""
        return {each.name for _, each, _, _ in self._definitions}

    def needs(self, part: HeldPart) -> list[Need]:
        defined = list(self._defined(part))
        others = [
            *self._called_privately(part),
            *self._patched(part),
            *self._files(part),
            *self._names(part),
            *self.strings(part),
            *self._limits(part),
        ]
        by_key = {
            need.key: need for need in reversed(others) if all(need.key != each.key for each in defined)
        }
        return [*defined, *reversed(by_key.values())]

    def _defined(self, part: HeldPart) -> Iterator[Need]:
        added = {
            word
            for token in part.added
            for word in _WORD.findall(token.text)
            if not token.is_string or _is_dotted(token)
        }
        for path, each, old, _ in self._definitions:
            called = each.owners[-1] if each.name in _CONSTRUCTORS and each.owners else each.name
            kind: NeedKind = "interface" if self._is_public(path, each) else "private"
            if old is None:
                is_used = called in added or (called in part.names and not self.is_in_start(called))
                # A name that the project uses anyway may be the test's own variable.
                if is_used and (not self.is_in_start(called) or _is_reached(part, each)):
                    yield Need(kind, called, path, each)
            elif each.is_function and each.header != old.header:
                new = [name for name in each.parameters if name not in old.parameters]
                is_typed = language_of(path) in _TYPED
                named = [
                    name for name in new if name in added and (kind == "interface" or called in part.names)
                ]
                if named or (called in part.names and (is_typed or (new and kind == "private"))):
                    yield Need(kind, (named or [called])[0], path, each)

    def _called_privately(self, part: HeldPart) -> Iterator[Need]:
        """Yields the private functions that it edits and the test calls. Another solution may not keep them.

        In Go and Rust, tests are expected to call those, so a task gives them as part of the interface.
        """
        for path, each, old, is_changed in self._definitions:
            is_kept = old is not None and is_changed and each.is_function and each.name not in _CONSTRUCTORS
            if (
                is_kept
                and not self._is_public(path, each)
                and re.search(rb"\b%s\(" % each.name.encode(), part.data)
            ):
                yield Need("interface" if language_of(path) in _TYPED else "private", each.name, path, each)

    def _is_public(self, path: str, each: Definition) -> bool:
        """In Python, what a private module holds is public only if a public one offers it."""
        if not each.is_public or not re.search(r"(^|/)_(?!_)[^/]*(\.py$|/)", path):
            return each.is_public
        tree, name = {**self._start, **self._fixed}, (*each.owners, each.name)[0]
        folder = re.split(r"(?:^|(?<=/))_(?!_)", path)[0]
        public = (
            file
            for at, file in tree.items()
            if re.fullmatch(rf"{re.escape(folder)}(__init__|[^_/][^/]*)\.py", at)
        )
        offers = re.compile(rf"(?m)^from [.\w]+ import (\([^)]*|[^\n]*)\b{name}\b")
        return any(offers.search(file.text) for file in public)

    def _patched(self, part: HeldPart) -> Iterator[Need]:
        """Yields what the test replaces with a mock, if only this solution has a use for it."""
        for found in _PATCHING.finditer(part.data):
            target = _WORD.findall((found[2] or found[1]).decode(errors="replace"))[-1:]
            yield from (Need("private", name) for name in target if name in self.introduced)

    def _files(self, part: HeldPart) -> Iterator[Need]:
        words = part.names | {
            word for token in part.added if token.is_string for word in re.findall(r"[\w-]+", token.text)
        }
        for path in self._fixed.keys() - self._start.keys():
            stem = posixpath.basename(re.sub(r"(/(__init__|mod|index))?\.\w+$", "", path))
            if stem in words and not self.is_in_start(stem):
                yield Need("private" if stem.startswith("_") else "file", stem, path)

    def _names(self, part: HeldPart) -> Iterator[Need]:
        """Yields new names that are no definitions: options, keys, and all names in an unknown language."""
        for path, token in self.added:
            name, line = token.text, _line_at(self._fixed[path].data, token.start)
            if name not in part.names or not _WORD.fullmatch(name) or self.is_in_start(name):
                continue
            is_option = (
                re.search(rb"[(,{]\s*%s\s*[:=](?!=)" % name.encode(), part.data)
                and b"." + name.encode() in line
            )
            if token.is_string or is_option or language_of(path) is None:
                yield Need("private" if name.startswith("_") else "name", name, path)

    def _limits(self, part: HeldPart) -> Iterator[Need]:
        """Yields the new numbers that it compares with, if the test has one of them or its neighbour."""
        tried = {
            int(number) + step for number in re.findall(rb"\b\d{1,18}\b", part.data) for step in (-1, 0, 1)
        }
        before = "\n".join(self._start[path].text for path in self._fixed if path in self._start)
        for number in once(number for line in self.lines for number in _LIMIT.findall(line)):
            if int(number) in tried and not re.search(rf"\b{number}\b", before):
                yield Need("string", number, text=number)

    def strings(self, part: HeldPart, *, only_new: bool = True) -> Iterator[Need]:
        """Yields the test's strings that share a phrase with one of its own.

        Without `only_new`, the phrase may be one that the starting code uses elsewhere.
        """
        for token in part.added:
            if token.is_string and (part.lists_names(token) or b"filterwarnings" in part.line(token)):
                continue
            for line in filter(str.strip, unescaped(token.text).splitlines() if token.is_string else ()):
                shared = [(_shared(line, piece), path) for path, piece in self.new_strings]
                phrase, path = max(shared, key=lambda each: len(each[0]), default=("", ""))
                if phrase and not (only_new and self.is_in_start(phrase)):
                    yield Need("string", phrase, path, text=line.strip())


def _key(each: Definition) -> tuple[object, ...]:
    # A Rust type has many `impl` blocks, and only the header tells them apart.
    return each.owners, each.header if each.header.startswith("impl") else each.name


def _is_dotted(token: Token) -> bool:
    return re.fullmatch(r"[\w.]+", token.text) is not None and ("." in token.text or "_" in token.text)


def _is_reached(part: HeldPart, each: Definition) -> bool:
    """Says whether a test uses a name as a member or in a call, and does not merely have a variable of it."""
    if each.owners and re.match(r"[a-z_]", each.owners[-1]) and each.owners[-1] not in part.names:
        return False  # It is a method of a private type, with a name as common as `Error`.
    name = re.escape(each.name).encode()
    pattern = rb"(\.|::)%s\b|\b%s[({]" % (name, name) if not each.header.startswith("impl") else name
    return part.definition is None or re.search(pattern, part.data) is not None


def unescaped(text: str) -> str:
    """Returns a string's source text as a person would read it, a regular expression's too."""
    return re.sub(r"\\([n\W])", lambda found: "\n" if found[1] == "n" else found[1], text)


def _shared(line: str, piece: str) -> str:
    """Returns what a test's string has of a solution's: a whole short piece, or a phrase of some length."""
    if len(piece) < _SHORTEST_PHRASE or len(line) < _SHORTEST_PHRASE:
        short, long = sorted((line.strip(), piece), key=len)
        is_word = len(short) >= 3 and re.search(r"[A-Za-z]", short)
        return short if is_word and re.search(rf"(?<![\w-]){re.escape(short)}(?![\w-])", long) else ""
    match = SequenceMatcher(None, line[:400], piece[:400], autojunk=False).find_longest_match()
    phrase = line[match.a : match.a + match.size].strip()
    return phrase if len(phrase) >= _SHORTEST_PHRASE and re.search(r"[A-Za-z]{3}", phrase) else ""

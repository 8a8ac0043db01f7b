"""Finds a layer's text outside the layer: edited copies, other agents' versions of it, and archives.

Texts are compared by their runs of words, so wrapping, markup and case make no difference.
"""

import posixpath
import re
import string
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import pairwise

from harness.campaign.tree import File, Tree, is_under, split
from harness.workspace.archives import PackedFiles, is_archive
from harness.workspace.layers import LayerContent
from harness.workspace.paths import is_document
from harness.workspace.pin import Pin

SHORTEST_COPY = 40
"""Two files with fewer bytes can be alike by chance."""
_MOST_BYTES = 1 << 20
# Other agents keep their rules in such files too. A large one is data.
_MOST_OTHER_BYTES = 64 << 10
_OTHER_TEXT = re.compile(r".*\.(txt|toml|ya?ml)|(.*/)?\.?[^./]+", re.IGNORECASE)
_LICENCE = re.compile(r"(.*/)?(LICEN[CS]E|COPYING|NOTICE|CODE_OF_CONDUCT)[^/]*", re.IGNORECASE)
# A copy there is the project's own work, which its tests or its package may need.
_THE_PROJECTS = re.compile(
    r"(.*/)?(src|tests?|fixtures|testdata)/.*|(README|CONTRIBUTING)[^/]*", re.IGNORECASE
)

_MEMORY = re.compile(r"(?P<scope>(.*?/)??)(\.claude/)?(CLAUDE|AGENTS)\.md")
_TOOL = r"\.(?!claude/|headwater/)[\w-]+"
_THEIR_MEMORY = re.compile(
    rf"(?P<scope>(.*?/)??)(({_TOOL}/)?(AGENTS?|GEMINI|QWEN|WARP|CRUSH)\.md|\.\w*(rules|hints)(/.*)?"
    rf"|{_TOOL}/((copilot-)?instructions|guidelines|styleguide)\.md"
    rf"|{_TOOL}/(rules|instructions|steering)/.*)"
)
_THEIR_PART = re.compile(
    rf"(?P<scope>(.*?/)??){_TOOL}/(skills?|commands?|agents?|prompts|chatmodes|workflows)/.*\.(mdc?|toml)"
)

_SPACES = bytes.maketrans(string.punctuation.encode(), b" " * len(string.punctuation))
_FEWEST_WORDS, _SHORT_TEXT = 7, 30
_TELLING_WORDS = 24
_COPY_SHARE, _SHORT_COPY_SHARE, _NAMESAKE_SHARE = 0.6, 0.9, 0.2
# Two sets of instructions for one project share up to a tenth of their pairs of words by chance.
_RESTATED_SHARE, _FEWEST_PAIRS = 0.15, 12


@dataclass(frozen=True)
class Copy:
    path: str
    can_go: bool
    """Whether it can leave with the layer: it is little else, and is not the project's own work."""

    @property
    def home(self) -> str:
        return _home_of(self.path)


def _home_of(path: str) -> str:
    return posixpath.dirname(path) if path.endswith("/SKILL.md") else path


class _Wording:
    def __init__(self, path: str, data: bytes) -> None:
        self.path, self._data, self.size = path, data, len(data)

    def _words(self) -> list[bytes]:
        return self._data.removeprefix(b"\xef\xbb\xbf").lower().translate(_SPACES).split()

    @cached_property
    def vocabulary(self) -> set[bytes]:
        return set(self._words())

    @cached_property
    def telling(self) -> set[bytes]:
        """Its longest words. A file with few of them is no copy, which is quick to see."""
        return set(sorted(self.vocabulary, key=lambda word: (-len(word), word))[:_TELLING_WORDS])

    @cached_property
    def pairs(self) -> set[tuple[bytes, ...]]:
        return set(pairwise(self._words()))

    @cached_property
    def triples(self) -> set[tuple[bytes, ...]]:
        words = self._words()
        return set(zip(words, words[1:], words[2:], strict=False))

    @cached_property
    def name(self) -> str:
        """The name of the skill, command or rule, whichever agent's suffix it has."""
        *folders, name = self.path.split("/")
        return folders[-1] if name == "SKILL.md" and folders else name.partition(".")[0]


# Most files are alike in every arm, and each arm has a finder of its own.
_text = lru_cache(maxsize=1 << 14)(_Wording)


def _is_text(path: str, data: bytes) -> bool:
    return len(data) < (
        _MOST_BYTES if is_document(path) else _MOST_OTHER_BYTES * bool(_OTHER_TEXT.fullmatch(path))
    )


@cache
def _other_agents_scope(path: str) -> str | None:
    """Returns the folder for which another agent reads a file, or None if the file is no such set-up."""
    found = _THEIR_MEMORY.fullmatch(path) or _THEIR_PART.fullmatch(path)
    return found["scope"] if found and ".claude/" not in found["scope"] else None


@lru_cache(maxsize=1024)
def _texts_in(path: str, archive: File) -> list[_Wording]:
    files = ((name or posixpath.splitext(path)[0], data) for name, data in PackedFiles(archive.data))
    return [_text(name, data) for name, data in files if is_document(name) and _is_text(name, data)]


class CopyFinder:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._texts = [
            _text(path, file.data)
            for path, file in tree.items()
            if file.kind != "symlink" and _is_text(path, file.data)
        ]
        archives = ((path, file) for path, file in tree.items() if is_archive(file.data))
        self._packed = [(path, text) for path, file in archives for text in _texts_in(path, file)]

    def copies(self, layer: LayerContent, originals: tuple[_Wording, ...] = ()) -> list[Copy]:
        """Returns the files that hold or restate one of the layer's texts, and are not its own."""
        originals = originals or self.originals(layer)
        own = {*layer.files, *(text.path for text in originals)}
        found = {text.path: _as_copy(text, originals) for text in self._texts} if originals else {}
        found |= {path: Copy(path, can_go=True) for path in self._archives_with(originals, layer.files)}
        return [copy for path, copy in sorted(found.items()) if copy and path not in own]

    def originals(self, layer: LayerContent) -> tuple[_Wording, ...]:
        parts = layer.set_up.parts
        folders = [part.home for part in parts if part.kind == "skill"]
        texts = {p: f.data for p, f in layer.files.items() if p.endswith(".md") and is_under(p, folders)}
        texts |= {part.path: part.body.encode(errors="replace") for part in parts}
        if b"@AGENTS.md" in texts.get("CLAUDE.md", b""):
            texts.setdefault("AGENTS.md", self._tree.get("AGENTS.md", File(b"")).data)
        return tuple(_text(path, data) for path, data in texts.items() if not _LICENCE.fullmatch(path))

    def _archives_with(self, originals: tuple[_Wording, ...], files: Tree) -> Iterator[str]:
        if not self._packed:
            return
        # A release packs a layer's plain documents too.
        documents = [
            _text(p, f.data) for p, f in files.items() if is_document(p) and not _LICENCE.fullmatch(p)
        ]
        for path, text in self._packed:
            if any(_holds(text, original) for original in (*originals, *documents)):
                yield path


@lru_cache(maxsize=1 << 16)
def _as_copy(text: _Wording, originals: tuple[_Wording, ...]) -> Copy | None:
    scope, is_free = _other_agents_scope(text.path), not _THE_PROJECTS.fullmatch(text.path)
    copy = None
    for original in originals:
        if scope is not None and _restates(text, scope, original):
            copy = Copy(text.path, is_free or _is_memory_for(original, scope))
        elif (is_whole := _holds(text, original)) is not None:
            copy = Copy(text.path, is_whole and is_free)
        if copy and copy.can_go:
            break
    return copy


def _holds(text: _Wording, original: _Wording) -> bool | None:
    """Returns None unless a text holds most of the original, and otherwise whether it is little else."""
    # A skill that was adapted for another agent keeps its name.
    namesake = (
        text.path.endswith("/SKILL.md") and original.path.endswith("/SKILL.md") and text.name == original.name
    )
    if not namesake and (
        3 * text.size < original.size or 3 * len(original.telling & text.vocabulary) < len(original.telling)
    ):
        return None
    size, shared = len(original.triples), len(original.triples & text.triples)
    if size + 2 < _FEWEST_WORDS or not shared:
        return None
    if namesake:
        return True if shared >= _NAMESAKE_SHARE * min(size, len(text.triples)) else None
    share = _SHORT_COPY_SHARE if size < _SHORT_TEXT else _COPY_SHARE
    return 2 * shared >= len(text.triples) if shared >= share * size else None


def _is_memory_for(original: _Wording, scope: str) -> bool:
    found = _MEMORY.fullmatch(original.path)
    return bool(found and found["scope"] == scope)


def _restates(text: _Wording, scope: str, original: _Wording) -> bool:
    """Says whether another agent's file is its version of the original, or an excerpt from that."""
    is_namesake = text.name == original.name and not _MEMORY.fullmatch(original.path)
    is_skill = text.path.endswith("/SKILL.md") and original.path.endswith("/SKILL.md")
    if is_namesake and is_skill and original.path.startswith(scope):
        return True
    if is_namesake or (_is_memory_for(original, scope) and _THEIR_MEMORY.fullmatch(text.path)):
        least = _RESTATED_SHARE * min(len(text.pairs), len(original.pairs))
        return len(text.pairs & original.pairs) >= max(least, _FEWEST_PAIRS)
    if 2 * len(original.vocabulary) < len(text.vocabulary) or len(text.triples) < _SHORT_TEXT:
        return False
    return len(text.triples & original.triples) >= _COPY_SHARE * len(text.triples)


class Mirrors:
    """Finds the archives and other agents' files that hold a layer's text, whether or not it lists them.

    The tree of an old commit may have some that are gone today.
    """

    def __init__(self, pin: Pin) -> None:
        layers = pin.contents
        self._layers, self._today = layers, CopyFinder(split(pin.tree, ["AGENTS.md"])[0])
        # A layer's own file goes with that layer, and what the agent loads is set-up in its own right.
        parts = [part for layer in layers.values() for part in layer.set_up.parts]
        parts += [part for part in pin.layout.parts_of(pin.tree) if not part.withheld]
        self._taken = {path for layer in layers.values() for path in layer.files}
        self._taken |= {*pin.layout.memory_texts(pin.tree), *(part.path for part in parts)}
        self._homes = {part.home for part in parts}
        self._layers_in = cache(self._find)
        self._ordinary: dict[str, File] = {}
        """The last file at each path that was no archive and no other agent's. Most trees share it."""

    @cached_property
    def _originals(self) -> dict[str, tuple[_Wording, ...]]:
        return {name: self._today.originals(layer) for name, layer in self._layers.items()}

    def among(self, tree: Tree) -> dict[str, frozenset[str]]:
        """Returns the layers whose text each such file or skill's folder holds."""
        unknown = [(path, file) for path, file in tree.items() if self._ordinary.get(path) is not file]
        files = {p: f for p, f in unknown if is_archive(f.data) or _other_agents_scope(p) is not None}
        self._ordinary.update(each for each in unknown if each[0] not in files)
        return {_home_of(p): found for p, f in files.items() if (found := self._layers_in(p, f))}

    def _find(self, path: str, file: File) -> frozenset[str]:
        if path in self._taken or is_under(path, self._homes):
            return frozenset()
        finder = CopyFinder({path: file})
        return frozenset(
            name
            for name, layer in self._layers.items()
            if any(copy.can_go for copy in finder.copies(layer, self._originals[name]))
        )

"""The seal: no grading material stays in a tree that an agent sees."""

import json
import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property

from harness.campaign.campaign import Campaign
from harness.campaign.config import PROBES
from harness.campaign.tree import File, Tree, expand, is_under, overlay, split
from harness.common.secrets import Redactor
from harness.workspace.archives import PackedFiles, is_archive
from harness.workspace.copies import SHORTEST_COPY
from harness.workspace.folds import folded, whole_names
from harness.workspace.layout import Layout
from harness.workspace.mentions import Mentions, on_disk
from harness.workspace.paths import is_for_tests
from harness.workspace.pin import inside, layer_sources, material, tree_folder

PROMPT_PREFIX = "PROBE-prompt-"
"""The start of the id of a prompt of `trigger`, by which the seal knows that command's reports."""
_PROMPT_ID = re.compile(PROMPT_PREFIX.encode() + rb"[0-9a-f]{8}")
_JSON_LIST = re.compile(rb"(\xef\xbb\xbf)?\s*\[")
_DATA_FOLDER = re.compile(r"(^|/)(data(sets?)?|assets|resources|samples?|examples?|corpus)/", re.IGNORECASE)


@dataclass(frozen=True)
class Secrets:
    values: frozenset[str] = frozenset()
    """The secrets of the MCP servers that run apart from the agent. A file that holds one is removed."""
    variables: frozenset[str] = frozenset()
    """The variables that carry those."""
    hidden: frozenset[str] = frozenset()
    """Those, the other tokens in the agent configuration and our own key. Each is replaced wherever it is."""
    declarations: frozenset[str] = frozenset()
    """The files in which plugins declare such servers. They lose those entries, and are not removed."""


def is_prompt_list(data: bytes) -> bool:
    """Says whether a file tells which prompts should make a skill fire, whatever it is called."""
    if _JSON_LIST.match(data) and b'"should_trigger"' in data:
        with suppress(ValueError, RecursionError):
            return isinstance(json.loads(data), list)
    return False


def _slug(campaign: Campaign, name: str) -> bytes:
    """Returns what a link to a probe holds. A short name could be any phrase, so it needs its folder."""
    is_long = name.count("-") >= 5
    return os.fsencode(name if is_long else f"{posixpath.basename(campaign.config.probes)}/{name}.md")


def _fingerprint(data: bytes) -> int:
    return hash(data.replace(b"\r\n", b"\n") if b"\r" in data else data)


@dataclass(frozen=True)
class _Unpacked:
    """What the seal has seen inside an archive."""

    probe: str | None
    is_private: bool
    files: Mapping[int, str]
    """The name of each file that is not trivial, by its fingerprint."""
    fault: str | None


class Seal:
    def __init__(self, campaign: Campaign, layout: Layout, secrets: Secrets) -> None:
        self._campaign = campaign
        self._layout = layout
        self._secrets = secrets
        self._encoded = [os.fsencode(value) for value in secrets.values]
        self._paths = [
            path
            for path in {*inside(tree_folder(campaign), material(campaign)), *campaign.config.instrument}
            if path != "."
        ]
        self._sources = inside(tree_folder(campaign), layer_sources(campaign))
        root = campaign.root
        self._folds = {
            *campaign.config.folds,
            *inside(tree_folder(campaign), [root / f for f in campaign.config.folds]),
        }
        names = {**campaign.shelved, **{id: probe.name for id, probe in campaign.probes.items()}}
        self._id = whole_names(id.encode() for id in names)
        # Among a project's documents, a probe is linked to by its file's name, with no id in sight.
        is_among_documents = not is_under(campaign.config.probes, [PROBES, ".headwater"])
        self._slugs = {_slug(campaign, name): id for id, name in names.items() if is_among_documents}
        self._linked_probe = cache(self._find_link)
        self._unpacked = cache(self._unpack)
        self._mentions = Mentions(campaign, layout, self._folds, self._is_record)
        self._clean: dict[str, str] = {}
        """The digest of the file that was last found harmless at each path. Most are alike in every arm."""

    def named_probe(self, data: bytes) -> str | None:
        """Returns the id of a probe that a file names, even inside an archive."""
        return self._named_in(data) or (self._unpacked(data).probe if is_archive(data) else None)

    def _named_in(self, data: bytes) -> str | None:
        match = (self._id.search(data) or _PROMPT_ID.search(data)) if b"PROBE-" in data else None
        return match[0].decode() if match else self._linked_probe(data) if self._slugs else None

    def removes(self, data: bytes) -> bool:
        """Says whether a file is kept from every session for its content."""
        return bool(self.named_probe(data)) or is_prompt_list(data)

    def _find_link(self, data: bytes) -> str | None:
        return next(
            (id for slug, id in self._slugs.items() if slug in data and whole_names([slug]).search(data)),
            None,
        )

    def apply(self, tree: Tree, answer_keys: Iterable[str] = ()) -> tuple[dict[str, File], dict[str, str]]:
        """Returns the sealed tree, and the reason for each file that was removed or folded.

        It may be given a part of a tree. What it must know of the rest, it reads from disk.
        """
        keys = tuple(answer_keys)
        by_path, kept = split(tree, expand(tree, [*self._paths, *keys]))
        sources, grading = split(by_path, self._sources)
        reasons = dict.fromkeys(grading, "grading material") | dict.fromkeys(sources, "a layer's source")
        archives = []
        for path, file in [item for item in kept.items() if self._clean.get(item[0]) != item[1].digest]:
            probe = self._named_in(os.fsencode(path)) or self.named_probe(file.data)
            if probe and path in self._folds:
                kept[path] = File(folded(path, file.data, self._named_in), file.kind)
                reasons[path] = "folded: the lines that name a probe"
            elif probe:
                del kept[path]
                reasons[path] = f"names {probe}"
            if path in kept and (cause := self._private(path, file)):
                del kept[path]
                reasons[path] = cause
            if path in kept and is_archive(file.data):
                archives.append(path)
            elif path not in reasons:
                self._clean[path] = file.digest
        if archives:
            sealed = grading | self._mentions.answer_keys(keys)
            for path, cause in dict(self._unsafe_archives(archives, kept, sealed)).items():
                del kept[path]
                reasons[path] = cause
        for path, shorter in self._mentions.removed(kept, keys).items():
            if shorter:
                kept[path] = shorter
                reasons.setdefault(path, "folded: the lines that name a sealed document")
            else:
                del kept[path]
                reasons[path] = "claims the id of a sealed document"
        return kept, reasons

    def _is_record(self, path: str, file: File) -> bool:
        """Says whether a document of the project goes because it names a probe."""
        return bool(self._named_in(file.data)) and path not in self._folds and not is_under(path, self._paths)

    def _unpack(self, data: bytes) -> _Unpacked:
        archive, files, is_private = PackedFiles(data), {}, False
        for name, content in archive:
            if probe := self._named_in(name.encode(errors="replace")) or self._named_in(content):
                return _Unpacked(probe, False, {}, None)
            is_private = is_private or is_prompt_list(content) or self._redactor.finds(content)
            if len(content) >= SHORTEST_COPY:
                files[_fingerprint(content)] = name
        return _Unpacked(None, is_private, files, archive.fault)

    @cached_property
    def _redactor(self) -> Redactor:
        return Redactor(self._secrets.hidden)

    def _unsafe_archives(self, paths: list[str], kept: Tree, sealed: Tree) -> Iterator[tuple[str, str]]:
        """Yields each archive that must go, and why. One that cannot be read stays only as data."""
        config = self._campaign.config
        wanted = [*config.generated, *(path for layer in config.layers.values() for path in layer.paths)]
        held = self._material | {_fingerprint(file.data) for file in sealed.values()}
        for path in paths:
            inner = self._unpacked(kept[path].data)
            # A held test's data may be an ordinary file of the tree too.
            if copies := inner.files.keys() & held:
                copies -= {_fingerprint(file.data) for file in kept.values()}
            is_data = is_for_tests(path) or _DATA_FOLDER.search(path) or is_under(path, wanted)
            if copies:
                name = min(inner.files[each] for each in copies)
                yield path, f"holds a copy of {name or 'a file'}, which is sealed"
            elif inner.is_private:
                yield path, "holds a secret, or prompts for `trigger`"
            elif inner.fault and not is_data:
                yield path, f"cannot be searched, as {inner.fault}. To keep it, list it under `generated`"

    @cached_property
    def _material(self) -> set[int]:
        """The fingerprints of today's grading material, which the tree of an old commit lacks.

        A layer's source is left out, since its copies go only when the layer is off.
        """
        paths = set(material(self._campaign)) - set(layer_sources(self._campaign))
        return {_fingerprint(file.data) for path in paths for file in on_disk(path).values()}

    def _private(self, path: str, file: File) -> str | None:
        if self._layout.is_personal(path):
            return "personal settings"
        if is_prompt_list(file.data):
            return "prompts for `trigger`"
        holds = path not in (
            self._layout.SERVERS,
            self._layout.SETTINGS,
            *self._secrets.declarations,
        ) and any(secret in file.data for secret in self._encoded)
        return "holds the token of an outside server" if holds else None

    def settings(self, tree: dict[str, File]) -> dict[str, File]:
        """Returns the settings file without the variables that carry a token."""
        env = self._layout.variables_of(tree)
        kept = {
            name: value
            for name, value in env.items()
            if name not in self._secrets.variables
            and not any(token in str(value) for token in self._secrets.values)
        }
        return (
            tree
            if kept == env
            else overlay(tree, {self._layout.SETTINGS: self._layout.with_variables(tree, kept)})
        )

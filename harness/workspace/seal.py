"""The seal: no grading material stays in a tree that an agent sees."""

import json
import os
import posixpath
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from harness.campaign.campaign import Campaign
from harness.campaign.config import PROBES
from harness.campaign.tree import File, Tree, expand, is_under, overlay, split
from harness.workspace.layout import Layout
from harness.workspace.pin import inside, layer_sources, material, tree_folder

PROMPT_PREFIX = "PROBE-prompt-"
"""The start of the id of a prompt of `trigger`, by which the seal knows that command's reports."""
_PROMPT_ID = re.compile(PROMPT_PREFIX.encode() + rb"[0-9a-f]{8}")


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
    if b'"should_trigger"' in data:
        with suppress(ValueError, RecursionError):
            return isinstance(json.loads(data), list)
    return False


def _whole(names: Iterable[bytes]) -> re.Pattern[bytes]:
    choices = b"|".join(map(re.escape, names)) or b"(?!)"
    return re.compile(rb"(?<![A-Za-z0-9])(?:%s)(?![A-Za-z0-9]|[-_][A-Za-z0-9])" % choices)


def _slug(campaign: Campaign, name: str) -> bytes:
    """Returns what a link to a probe holds. A short name could be any phrase, so it needs its folder."""
    is_long = name.count("-") >= 5
    return os.fsencode(name if is_long else f"{posixpath.basename(campaign.config.probes)}/{name}.md")


class Seal:
    def __init__(self, campaign: Campaign, layout: Layout, secrets: Secrets) -> None:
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
        self._id = _whole(id.encode() for id in names)
        # Among a project's documents, a probe is linked to by its file's name, with no id in sight.
        is_among_documents = not is_under(campaign.config.probes, [PROBES, ".headwater"])
        self._slugs = {_slug(campaign, name): id for id, name in names.items() if is_among_documents}
        self._linked_probe = cache(self._find_link)
        self._clean: dict[str, str] = {}
        """The digest of the file that was last found harmless at each path. Most are alike in every arm."""

    def named_probe(self, data: bytes) -> str | None:
        match = (self._id.search(data) or _PROMPT_ID.search(data)) if b"PROBE-" in data else None
        return match[0].decode() if match else self._linked_probe(data) if self._slugs else None

    def removes(self, data: bytes) -> bool:
        """Says whether a file is kept from every session for its content."""
        return bool(self.named_probe(data)) or is_prompt_list(data)

    def _find_link(self, data: bytes) -> str | None:
        return next(
            (id for slug, id in self._slugs.items() if slug in data and _whole([slug]).search(data)), None
        )

    def _folded(self, path: str, data: bytes) -> bytes:
        """Removes the lines that name a probe. JSON loses whole entries, whose other lines may tell."""
        if path.endswith(".json"):
            with suppress(ValueError, RecursionError):
                return f"{json.dumps(self._pruned(json.loads(data)), indent=2)}\n".encode()
        return b"".join(line for line in data.splitlines(keepends=True) if not self.named_probe(line))

    def _pruned(self, value: Any) -> Any:
        def names_one(item: Any) -> bool:
            return bool(self.named_probe(json.dumps(item, ensure_ascii=False).encode(errors="replace")))

        def is_about_one(item: Any) -> bool:
            own = item.values() if isinstance(item, dict) else [item]
            return any(isinstance(each, str) and names_one(each) for each in own)

        if isinstance(value, list):
            return [self._pruned(item) for item in value if not is_about_one(item)]
        if isinstance(value, dict):
            kept = (pair for pair in value.items() if not any(map(is_about_one, pair)))
            return {key: self._pruned(item) for key, item in kept}
        return value

    def apply(self, tree: Tree, answer_keys: Iterable[str] = ()) -> tuple[dict[str, File], dict[str, str]]:
        """Returns the sealed tree, and the reason for each file that was removed or folded."""
        by_path, kept = split(tree, expand(tree, [*self._paths, *answer_keys]))
        reasons = {
            path: "a layer's source" if is_under(path, self._sources) else "grading material"
            for path in by_path
        }
        for path, file in [item for item in kept.items() if self._clean.get(item[0]) != item[1].digest]:
            probe = self.named_probe(os.fsencode(path)) or self.named_probe(file.data)
            if probe and path in self._folds:
                kept[path] = File(self._folded(path, file.data), file.kind)
                reasons[path] = "folded: the lines that name a probe"
            elif probe:
                del kept[path]
                reasons[path] = f"names {probe}"
            if path in kept and (cause := self._private(path, file)):
                del kept[path]
                reasons[path] = cause
            if path not in reasons:
                self._clean[path] = file.digest
        return kept, reasons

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

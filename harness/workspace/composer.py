"""Composes the files of an arm: the sealed starting tree, with its layers and without the others."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property

from harness.campaign.campaign import Campaign
from harness.campaign.plan import Arm
from harness.campaign.probe import Probe
from harness.campaign.tree import (
    File,
    SharedFiles,
    Tree,
    is_under,
    split,
)
from harness.common.errors import Refused
from harness.common.text import once
from harness.workspace.copies import SHORTEST_COPY, Mirrors
from harness.workspace.pin import Pin
from harness.workspace.reach import Reach
from harness.workspace.seal import Seal
from harness.workspace.secrets import SecretHider, tokens_in
from harness.workspace.switching import edited, put_on, take_off, trim_plugin


@dataclass(frozen=True)
class SplitStart:
    """A starting tree, in two parts."""

    own: Tree
    """The files that an arm may have otherwise."""
    rest: Tree
    """The others, sealed."""
    hidden: dict[frozenset[str], SharedFiles] = field(default_factory=dict)
    """Those without any secret, by the secrets that an arm's set-up holds."""


class Composer:
    """`start` returns a probe's tree before and after its start patch."""

    def __init__(
        self,
        campaign: Campaign,
        pin: Pin,
        seal: Seal,
        hider: SecretHider,
        start: Callable[[Probe], tuple[Tree, Tree]],
    ) -> None:
        self._campaign, self._pin, self._layout = campaign, pin, pin.layout
        self._seal, self._hider, self._start = seal, hider, start
        self._layers = campaign.config.layers
        self._starts: dict[object, tuple[SplitStart, SplitStart]] = {}

    def start_key(self, probe: Probe) -> tuple[object, ...]:
        start = (probe.name, probe.start, probe.review) if probe.start else None
        return start, self._campaign.config.answer_keys.get(probe.id, ())

    def plugin_folders(self, on: Iterable[str]) -> list[str]:
        return once(plugin.folder for name in on for plugin in self._pin.contents[name].set_up.plugins)

    def _sealed(self, start: Tree, on: Collection[str], probe: Probe) -> dict[str, File]:
        config = self._campaign.config
        keys = config.answer_keys.get(probe.id, ())
        return self._seal.apply(take_off(start, self._layout, config, on), keys)[0]

    def compose(self, start: SplitStart, arm: Arm, probe: Probe) -> tuple[dict[str, File], SharedFiles]:
        """Returns an arm's own files, which still hold their secrets, and the others."""
        own = self._with_layers(start.own, arm, probe)
        if (secrets := frozenset(tokens_in(own))) not in start.hidden:
            tree = self._hider.tree({**start.rest, **own})
            start.hidden[secrets] = SharedFiles({path: tree[path] for path in start.rest})
        return own, start.hidden[secrets]

    def _with_layers(self, start: Tree, arm: Arm, probe: Probe) -> dict[str, File]:
        config = self._campaign.config
        on = [name for name in self._layers if name in arm.layers]
        tree = self._without_copies(self._sealed(start, on, probe), on)
        layers: dict[str, Tree] = {}
        for name in on:
            edits = [edit for edit in arm.edits if self._layers[name].shows(edit.path)]
            own = [edit for edit in edits if is_under(edit.path, self._layers[name].paths)]
            tree = edited(tree, own, name)
            layers[name] = edited(self._pin.layers[name], [edit for edit in edits if edit not in own], name)
        added = [(path, file.data) for files in layers.values() for path, file in files.items()]
        for path, data in (*added, *((edit.path, edit.data or b"") for edit in arm.edits)):
            if named := self._seal.named_probe(data):
                raise Refused(f"{path}, in arm {arm.name}, names {named}. A layer must not know of a probe.")
        tree = self._seal.settings(put_on(tree, self._layout, layers))
        # A plugin from elsewhere has only now arrived, so its edits are made again.
        for name in (name for name in on if self._layers[name].plugin and self._layers[name].files):
            tree = edited(tree, arm.edits, name)
        for folder in self.plugin_folders(on):
            tree = trim_plugin(tree, self._layout, folder, config, on)
        return edited(tree, arm.edits, None)

    def _without_copies(self, tree: dict[str, File], on: Collection[str]) -> dict[str, File]:
        """Removes copies of the layers that are off. People keep one skill or memory file for several
        agents."""
        texts, mirrors = self._texts, self.mirrors.among(tree)
        tree = split(tree, [path for path, layers in mirrors.items() if not layers.issubset(on)])[1]
        gone = {text for name in texts if name not in on for text in texts[name]}
        gone -= {text for name in on for text in texts[name]}
        return {path: file for path, file in tree.items() if file.digest not in gone} if gone else tree

    @cached_property
    def _texts(self) -> dict[str, set[str]]:
        return {name: self.texts_of(name) for name in self._layers}

    def texts_of(self, name: str) -> set[str]:
        """Returns the digests of the files whose exact copies go when a layer is off."""
        content = self._pin.contents[name]
        parts = (part for part in content.set_up.parts if part.kind == "skill" or not part.waits_for)
        files = (content.files[part.path] for part in parts if part.path in content.files)
        return {file.digest for file in files if len(file.data) >= SHORTEST_COPY}

    @cached_property
    def mirrors(self) -> Mirrors:
        return Mirrors(self._pin)

    @cached_property
    def _reach(self) -> Reach:
        return Reach(self._campaign.config, self._pin, set[str]().union(*self._texts.values()))

    def split_start(self, arm: Arm, probe: Probe) -> tuple[SplitStart, SplitStart]:
        """Returns the committed starting tree and the one on disk. An edit may reach any file of them."""

        def parted(tree: Tree) -> SplitStart:
            own, rest = (tree, {}) if arm.edits else self._reach.split(tree)
            mirrors, rest = split(rest, self.mirrors.among(tree))
            return SplitStart({**own, **mirrors}, self._sealed(rest, (), probe))

        if (key := (bool(arm.edits), *self.start_key(probe))) not in self._starts:
            before, after = self._start(probe)
            last = parted(after)
            self._starts[key] = parted(before) if probe.review and before is not after else last, last
        return self._starts[key]

"""Tells the few files that can differ between arms from the many that cannot.

An audit has hundreds of arms. Each is composed from the first kind alone, and they all share the second.
"""

import posixpath
from collections.abc import Collection, Iterator

from harness.campaign.config import Config
from harness.campaign.tree import File, Tree, parents, split
from harness.workspace.layout import is_agents_own
from harness.workspace.pin import Pin
from harness.workspace.tokens import is_agent_file


class Reach:
    """What switching layers on or off can read, change or remove. It errs toward too much.

    `copies` has the digests of the files whose exact copies go with a layer.
    """

    def __init__(self, config: Config, pin: Pin, copies: Collection[str]) -> None:
        self._layout = pin.layout
        self._roots = {*pin.layout.ROOTS, *_named_paths(config, pin)}
        self._copies = copies
        self._ordinary: set[str] = set()
        """The paths that are known to be no agent's own."""

    def split(self, tree: Tree) -> tuple[dict[str, File], dict[str, File]]:
        """Returns the files within reach, and the rest."""
        single = {p: f for p, f in tree.items() if f.kind == "symlink" or f.digest in self._copies}
        roots = {*self._roots, *_targets(single)}
        within, rest = split(tree, roots)
        unknown = rest.keys() - self._ordinary
        own = {path for path in unknown if is_agent_file(path) or is_agents_own(self._layout, path)}
        self._ordinary |= unknown - own
        # A file that lies where a layer needs a folder makes way for it.
        in_the_way = {parent for root in roots for parent in parents(root)}
        return within | {path: rest.pop(path) for path in {*single, *own, *in_the_way} if path in rest}, rest


def _named_paths(config: Config, pin: Pin) -> Iterator[str]:
    yield from config.outputs
    for name, layer in config.layers.items():
        yield from (*layer.paths, *layer.files, *filter(None, (layer.bin, layer.plugin)))
        yield from _targets(pin.layers[name])
        for plugin in pin.contents[name].set_up.plugins:
            yield from (plugin.folder, *plugin.sources.values(), *(part.home for part in plugin.parts))


def _targets(tree: Tree) -> Iterator[str]:
    for path, file in tree.items():
        if file.kind == "symlink":
            yield posixpath.normpath(posixpath.join(posixpath.dirname(path), file.text))

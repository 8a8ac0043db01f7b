"""What each layer holds: its files, and the parts, hooks and servers that the agent finds in them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from harness.campaign.config import Layer
from harness.campaign.records import Offer
from harness.campaign.tree import Tree, follow, is_under, paths_under, split
from harness.common.text import once
from harness.common.value import Json
from harness.workspace.layout import Hook, Layout, Part, Plugin


@dataclass(frozen=True)
class SetUp:
    """What a tree gives the agent, or the share of that which one layer holds."""

    parts: tuple[Part, ...] = ()
    hooks: tuple[Hook, ...] = ()
    servers: tuple[tuple[str, Json], ...] = ()
    bins: tuple[str, ...] = ()
    """The folders of commands that plugins bring."""
    plugins: tuple[Plugin, ...] = ()

    @property
    def every_hook(self) -> list[Hook]:
        """Its hooks, and those that its skills and subagents start."""
        return [*self.hooks, *(hook for part in self.parts for hook in part.hooks)]

    @property
    def ids(self) -> list[str]:
        servers = (server_id(name) for name, _ in self.servers)
        return [*(each.id for each in self.parts), *(hook.id for hook in self.every_hook), *servers]

    def offer(self, tree: Tree, bins: Sequence[str]) -> Offer:
        names = (name for bin in (*bins, *self.bins) for name in paths_under(tree, bin) if "/" not in name)
        memory = (part for part in self.parts if part.kind == "memory file")
        return Offer(
            skills=tuple(once(part.name for part in self.parts if part.is_called)),
            agents=tuple(part.name for part in self.parts if part.kind == "subagent"),
            hooks=tuple(hook.moment for hook in self.hooks),
            servers=tuple(name for name, _ in self.servers),
            commands=tuple(sorted(names)),
            memory=tuple(part.name for part in memory if not part.waits_for and not part.withheld),
            plugins=tuple(plugin.name for plugin in self.plugins),
        )


def server_id(name: str) -> str:
    return f"server {name}"


def read_set_up(tree: Tree, layout: Layout, plugin_folders: Iterable[str] = ()) -> SetUp:
    plugins = tuple(layout.plugin_at(tree, folder) for folder in once(plugin_folders))
    # Where the tree is a plugin, its file of servers is that plugin's.
    servers = {} if any(plugin.folder == "." for plugin in plugins) else layout.servers_of(tree)
    return SetUp(
        (*layout.parts_of(tree), *(part for plugin in plugins for part in plugin.parts)),
        (*layout.hooks_of(tree), *(hook for plugin in plugins for hook in plugin.hooks)),
        (*servers.items(), *(item for plugin in plugins for item in plugin.servers.items())),
        tuple(plugin.bin for plugin in plugins if plugin.bin),
        plugins,
    )


def plugin_folders(tree: Tree, layout: Layout, layer: Layer) -> list[str]:
    """Returns the plugins that a layer loads. `tree` must hold the layer's files."""
    return [layer.plugin] if layer.plugin else layout.plugins_among(tree, (*layer.paths, *layer.files))


def owned_paths(tree: Tree, layout: Layout, layer: Layer) -> tuple[str, ...]:
    """Returns a layer's `paths`. One that names a plugin and none of its parts has all of it."""
    if not layer.plugin or layer.picks_parts:
        return layer.paths
    return layout.plugin_at(tree, ".").paths if layer.plugin == "." else (layer.plugin,)


@dataclass(frozen=True)
class LayerContent:
    files: Tree
    set_up: SetUp


class LayerReader:
    """Finds each layer's share of a tree."""

    def __init__(self, tree: Tree, layout: Layout) -> None:
        self._tree, self._layout = tree, layout
        self._parts = layout.parts_of(tree)
        self._plugins: dict[str, Plugin] = {}

    def read(self, layer: Layer, brought: Tree) -> LayerContent:
        """`brought` is what the layer's `files` add."""
        layout = self._layout
        tree = {**self._tree, **brought} if brought else self._tree
        paths = owned_paths(tree, layout, layer)
        # Each part of a plugin from elsewhere brings all of it, and holds only what it picks.
        own = split(tree, paths)[0] | ({} if layer.plugin and layer.picks_parts else dict(brought))
        real = {follow(tree, path) for path in paths}
        plugins = tuple(self._plugin(tree, folder) for folder in plugin_folders(tree, layout, layer))
        parts = layout.parts_of(tree) if brought else self._parts
        shares = [self._project_share(layer, own), *(_plugin_share(layer, each, own) for each in plugins)]
        set_up = SetUp(
            tuple(
                part
                for part in (*parts, *(part for plugin in plugins for part in plugin.parts))
                if part.path in own or part.name in own or is_under(part.path, real) or self._links(part, own)
            ),
            tuple(hook for share in shares for hook in share.hooks),
            tuple(dict(server for share in shares for server in share.servers).items()),
            tuple(bin for share in shares for bin in share.bins),
            plugins,
        )
        return LayerContent(own, set_up)

    def _links(self, part: Part, own: Tree) -> bool:
        return any(file.kind == "symlink" and follow(own, path) == part.home for path, file in own.items())

    def _plugin(self, tree: Tree, folder: str) -> Plugin:
        if tree is not self._tree:
            return self._layout.plugin_at(tree, folder)
        if folder not in self._plugins:
            self._plugins[folder] = self._layout.plugin_at(tree, folder)
        return self._plugins[folder]

    def _project_share(self, layer: Layer, own: Tree) -> SetUp:
        layout, tree = self._layout, self._tree
        if layer.plugin:
            return SetUp(hooks=tuple(layout.hooks_of(own)))
        picked = (hook for hook in layout.hooks_of(tree) if any(map(hook.is_picked_by, layer.hooks)))
        named = {name: entry for name, entry in layout.servers_of(tree).items() if name in layer.servers}
        servers = named | layout.servers_of(own)
        return SetUp(hooks=(*layout.hooks_of(own), *picked), servers=tuple(servers.items()))


def _plugin_share(layer: Layer, plugin: Plugin, own: Tree) -> SetUp:
    named = set(map(plugin.server_name, layer.servers))
    hooks = (h for h in plugin.hooks if plugin.sources[h.id] in own or any(map(h.is_picked_by, layer.hooks)))
    servers = (item for item in plugin.servers.items() if plugin.sources[item[0]] in own or item[0] in named)
    is_whole = not layer.picks_parts or set(plugin.paths) <= set(layer.paths)
    bins = [plugin.bin] if plugin.bin and (is_whole or any(paths_under(own, plugin.bin))) else []
    return SetUp(hooks=tuple(hooks), servers=tuple(servers), bins=tuple(bins))


def owners_of(layers: Mapping[str, SetUp]) -> dict[str, tuple[str, ...]]:
    """Returns the layers that hold each part, hook and server, by its id."""
    owners: dict[str, tuple[str, ...]] = {}
    for name, set_up in layers.items():
        for id in once((*set_up.ids, *(f"plugin {plugin.name}" for plugin in set_up.plugins))):
            owners[id] = (*owners.get(id, ()), name)
    return owners

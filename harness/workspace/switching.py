"""Switches layers on and off in a tree."""

from collections.abc import Collection, Mapping, Sequence

from harness.campaign.config import Config, Layer
from harness.campaign.plan import Edit
from harness.campaign.tree import (
    File,
    Tree,
    expand,
    overlay,
    parents,
    split,
)
from harness.common.value import Json
from harness.workspace.layers import owned_paths
from harness.workspace.layout import Hook, Layout


def edited(tree: Tree, edits: Sequence[Edit], layer: str | None) -> dict[str, File]:
    change = {
        edit.path: None if edit.data is None else File(edit.data, "executable" if edit.executable else "file")
        for edit in edits
        if edit.layer == layer
    }
    return overlay(tree, change)


def take_off(tree: Tree, layout: Layout, config: Config, on: Collection[str]) -> dict[str, File]:
    """Removes tooling, the outputs of builds, and what the tree itself holds of the layers that are off."""
    stays = dict.fromkeys(expand(tree, config.tooling), False)
    loaded = {config.layers[name].plugin for name in on}
    for layer in config.layers.values():
        if layer.plugin and layer.plugin not in loaded:
            stays |= dict.fromkeys(owned_paths(tree, layout, Layer(plugin=layer.plugin)), False)
    for name in sorted(config.layers, key=lambda name: name in on):
        paths = owned_paths(tree, layout, config.layers[name])
        stays |= dict.fromkeys(layout.with_sources(tree, paths), name in on)
    result = _keeping(tree, stays | dict.fromkeys(config.outputs, False))
    own = {name: layer for name, layer in config.layers.items() if not layer.plugin}
    hooks, servers = _left_on(layout.hooks_of(result), layout.servers_of(result), own, on)
    shared = {layout.SETTINGS: layout.with_hooks(result, hooks)}
    # Where the tree is a plugin, its servers may be written in a form that only a plugin can have.
    if "." not in loaded:
        shared[layout.SERVERS] = layout.with_servers(result, servers)
    return overlay(result, {path: file for path, file in shared.items() if path in result})


def _keeping(tree: Tree, stays: Mapping[str, bool]) -> dict[str, File]:
    """Removes the paths that do not stay. The longest decides, so that one layer can lie inside another."""
    if all(stays.values()):
        return dict(tree)
    held, rest = split(tree, stays)
    return rest | {
        path: file
        for path, file in held.items()
        if next(stays[at] for at in (path, *reversed(parents(path)), ".") if at in stays)
    }


def _left_on(
    hooks: Sequence[Hook], servers: Mapping[str, Json], layers: Mapping[str, Layer], on: Collection[str]
) -> tuple[list[Hook], dict[str, Json]]:
    """Returns the hooks and servers without those that only layers which are off pick."""
    off = [layer for name, layer in layers.items() if name not in on]
    picked = [entry for name, layer in layers.items() if name in on for entry in layer.hooks]
    kept = [
        hook
        for hook in hooks
        if any(map(hook.is_picked_by, picked))
        or not any(hook.is_picked_by(entry) for layer in off for entry in layer.hooks)
    ]
    gone = {server for layer in off for server in layer.servers}
    return kept, {name: entry for name, entry in servers.items() if not gone & {name, name.split(":", 2)[-1]}}


def trim_plugin(
    tree: Tree, layout: Layout, folder: str, config: Config, on: Collection[str]
) -> dict[str, File]:
    """Leaves in a plugin only what the layers that are on have of it, and what no layer claims."""
    layers = {name: layer for name, layer in config.layers.items() if layer.plugin == folder}
    # A plugin from elsewhere comes whole with any of its parts, after the tree's own files were taken off.
    brought = sorted((name for name in layers if layers[name].files), key=lambda name: name in on)
    tree = _keeping(tree, {path: name in on for name in brought for path in layers[name].paths})
    plugin = layout.plugin_at(tree, folder)
    return overlay(
        tree, layout.plugin_with(tree, plugin, *_left_on(plugin.hooks, plugin.servers, layers, on))
    )


def put_on(tree: Tree, layout: Layout, layers: Mapping[str, Tree]) -> dict[str, File]:
    """Adds the layers' files. Settings and MCP servers are merged."""
    result = dict(tree)
    for files in layers.values():
        change: dict[str, File | None] = dict(files)
        for path in files:
            if path == layout.SETTINGS:
                change[path] = layout.merged_settings(result, files)
            elif path == layout.SERVERS:
                change[path] = layout.with_servers({}, layout.servers_of(result) | layout.servers_of(files))
        result = overlay(result, change)
    return result

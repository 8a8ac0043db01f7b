"""Switches layers on and off in a tree."""

from collections.abc import Collection, Mapping, Sequence

from harness.campaign.config import Config
from harness.campaign.plan import Edit
from harness.campaign.tree import File, Tree, expand, overlay, split
from harness.workspace.agent_setup import (
    MCP,
    SETTINGS,
    hook_settings,
    hooks_of,
    json_file,
    merged,
    read_json,
    servers_of,
    with_sources,
)


def edited(tree: Tree, edits: Sequence[Edit], layer: str | None) -> dict[str, File]:
    change = {
        edit.path: None if edit.data is None else File(edit.data, "executable" if edit.executable else "file")
        for edit in edits
        if edit.layer == layer
    }
    return overlay(tree, change)


def take_off(tree: Tree, config: Config, on: Collection[str]) -> dict[str, File]:
    """Removes tooling, and what the tree itself holds of the layers that are off."""
    stays = dict.fromkeys(expand(tree, config.tooling), False)
    for name in sorted(config.layers, key=lambda name: name in on):
        stays |= dict.fromkeys(with_sources(tree, config.layers[name].paths), name in on)
    result = dict(tree)
    # The longest path decides, so that one layer can lie inside another.
    for root in sorted(stays, key=len):
        result = result | split(tree, [root])[0] if stays[root] else split(result, [root])[1]
    off = [layer for name, layer in config.layers.items() if name not in on]
    picked = [entry for name in on for entry in config.layers[name].hooks]
    hooks = [
        hook
        for hook in hooks_of(result)
        if any(map(hook.is_picked_by, picked))
        or not any(hook.is_picked_by(entry) for layer in off for entry in layer.hooks)
    ]
    gone = {server for layer in off for server in layer.servers}
    servers = {name: server for name, server in servers_of(result).items() if name not in gone}
    shared = {
        SETTINGS: json_file(read_json(result, SETTINGS) | {"hooks": hook_settings(hooks)}),
        MCP: json_file(read_json(result, MCP) | {"mcpServers": servers}),
    }
    return overlay(result, {path: file for path, file in shared.items() if path in result})


def put_on(tree: Tree, layers: Mapping[str, Tree]) -> dict[str, File]:
    """Adds the layers' files. Settings and MCP servers are merged."""
    result = dict(tree)
    for files in layers.values():
        change: dict[str, File | None] = dict(files)
        for path in files:
            if path == SETTINGS:
                change[path] = json_file(merged(read_json(result, path), read_json(files, path)))
            elif path == MCP:
                change[path] = json_file({"mcpServers": servers_of(result) | servers_of(files)})
        result = overlay(result, change)
    return result

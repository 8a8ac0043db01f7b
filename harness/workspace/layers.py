"""Switches layers on and off in a tree."""

from collections.abc import Collection, Mapping, Sequence

from harness.campaign.campaign import Campaign, require_known
from harness.campaign.config import Config
from harness.campaign.errors import Refused
from harness.campaign.plan import Edit
from harness.campaign.tree import File, Tree, overlay, split
from harness.workspace.agent_setup import (
    MCP,
    SETTINGS,
    hook_settings,
    hooks_of,
    json_file,
    merged,
    read_json,
    servers_of,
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
    stays = dict.fromkeys(config.tooling, False)
    for name in sorted(config.layers, key=lambda name: name in on):
        stays |= dict.fromkeys(config.layers[name].paths, name in on)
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
    """Adds the layers' files. Settings and MCP servers are merged; any other file has one owner."""
    result = dict(tree)
    owners: dict[str, str] = {}
    for name, files in layers.items():
        change: dict[str, File | None] = dict(files)
        for path, file in files.items():
            if path == SETTINGS:
                change[path] = json_file(merged(read_json(result, path), read_json(files, path)))
            elif path == MCP:
                change[path] = json_file({"mcpServers": servers_of(result) | servers_of(files)})
            elif owners.setdefault(path, name) != name and result.get(path) != file:
                raise Refused(
                    f"The layers {owners[path]} and {name} both bring {path}. Give one another name."
                )
        result = overlay(result, change)
    return result


def check_entries(campaign: Campaign, tree: Tree) -> None:
    """An entry that picks nothing would leave its hook or server on in both arms."""
    for name, layer in campaign.config.layers.items():
        for index, entry in enumerate(layer.hooks):
            if not any(hook.is_picked_by(entry) for hook in hooks_of(tree)):
                raise campaign.source.error(["layers", name, "hooks", index], f"{SETTINGS} has no such hook.")
        for server in layer.servers:
            require_known(
                campaign.source, ["layers", name, "servers"], "MCP server", server, servers_of(tree)
            )

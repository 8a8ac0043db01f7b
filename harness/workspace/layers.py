"""Switches layers on and off in a tree, and refuses declarations that would not do what they say."""

from collections.abc import Collection, Mapping, Sequence

from harness.campaign.campaign import Campaign, require_known
from harness.campaign.config import Config
from harness.campaign.plan import Edit
from harness.campaign.tree import File, Tree, expand, overlay, split
from harness.common.errors import Refused
from harness.workspace.layout import Layout


def edited(tree: Tree, edits: Sequence[Edit], layer: str | None) -> dict[str, File]:
    change = {
        edit.path: None if edit.data is None else File(edit.data, "executable" if edit.executable else "file")
        for edit in edits
        if edit.layer == layer
    }
    return overlay(tree, change)


def take_off(tree: Tree, layout: Layout, config: Config, on: Collection[str]) -> dict[str, File]:
    """Removes tooling, and what the tree itself holds of the layers that are off."""
    stays = dict.fromkeys(expand(tree, config.tooling), False)
    for name in sorted(config.layers, key=lambda name: name in on):
        stays |= dict.fromkeys(layout.with_sources(tree, config.layers[name].paths), name in on)
    result = dict(tree)
    # The longest path decides, so that one layer can lie inside another.
    for root in sorted(stays, key=len):
        result = result | split(tree, [root])[0] if stays[root] else split(result, [root])[1]
    off = [layer for name, layer in config.layers.items() if name not in on]
    picked = [entry for name in on for entry in config.layers[name].hooks]
    hooks = [
        hook
        for hook in layout.hooks_of(result)
        if any(map(hook.is_picked_by, picked))
        or not any(hook.is_picked_by(entry) for layer in off for entry in layer.hooks)
    ]
    gone = {server for layer in off for server in layer.servers}
    servers = {name: server for name, server in layout.servers_of(result).items() if name not in gone}
    shared = {
        layout.SETTINGS: layout.with_hooks(result, hooks),
        layout.SERVERS: layout.with_servers(result, servers),
    }
    return overlay(result, {path: file for path, file in shared.items() if path in result})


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


def check_overlap(layout: Layout, layers: Mapping[str, Tree]) -> None:
    """For the layers of one arm. Two that bring the same file can be alternatives, but not be on together."""
    owners: dict[str, str] = {}
    for name, files in layers.items():
        for path in files.keys() - {layout.SETTINGS, layout.SERVERS}:
            if layers[owners.setdefault(path, name)][path] != files[path]:
                raise Refused(
                    f"The layers {owners[path]} and {name} both bring {path}, so no arm can have both."
                )


def check_sealing(campaign: Campaign, tree: Tree) -> None:
    """A misspelt path would leave in the workspace what it was meant to take out."""
    config = campaign.config
    required = [(["instrument"], path) for path in config.instrument if not (campaign.root / path).exists()]
    for id, paths in config.answer_keys.items():
        required += [(["answer_keys", id], path) for path in paths if not campaign.probes[id].start]
    for where, path in required:
        if not split(tree, expand(tree, [path]))[0] and not (campaign.root / config.tree / path).exists():
            raise campaign.source.error(where, f"`{path}` matches nothing in the tree.")
    for path in config.tooling:
        if near := [known for known in tree if known.lower() == path.lower() and path not in tree]:
            raise campaign.source.error(["tooling"], f"`{path}` is spelt `{near[0]}` in the tree.")


def check_entries(campaign: Campaign, layout: Layout, tree: Tree) -> None:
    """An entry that picks nothing would leave its hook or server on in both arms."""
    for name, layer in campaign.config.layers.items():
        for index, entry in enumerate(layer.hooks):
            if not any(hook.is_picked_by(entry) for hook in layout.hooks_of(tree)):
                raise campaign.source.error(
                    ["layers", name, "hooks", index], f"{layout.SETTINGS} has no such hook."
                )
        for server in layer.servers:
            require_known(
                campaign.source, ["layers", name, "servers"], "MCP server", server, layout.servers_of(tree)
            )

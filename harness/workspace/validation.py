"""Refuses paths and entries of a campaign that do not fit its tree."""

from harness.campaign.campaign import Campaign, require_known
from harness.campaign.tree import Tree, expand, split
from harness.workspace.pin import Pin


def check_sealing(campaign: Campaign, tree: Tree) -> None:
    """Refuses a misspelled path, which would leave in the workspace what it was meant to take out."""
    config = campaign.config
    required = [(["instrument"], path) for path in config.instrument if not (campaign.root / path).exists()]
    for id, paths in config.answer_keys.items():
        if id in campaign.probes and not campaign.probes[id].start:
            required += [(["answer_keys", id], path) for path in paths]
    for where, path in required:
        if not split(tree, expand(tree, [path]))[0] and not (campaign.root / config.tree / path).exists():
            raise campaign.source.error(where, f"`{path}` matches nothing in the tree.")
    for path in config.tooling:
        if near := [known for known in tree if known.lower() == path.lower() and path not in tree]:
            raise campaign.source.error(["tooling"], f"`{path}` is spelled `{near[0]}` in the tree.")


def check_entries(campaign: Campaign, pin: Pin) -> None:
    """Refuses an entry that picks nothing, which would leave its hook or server on in both arms."""
    layout = pin.layout
    for name, layer in campaign.config.layers.items():
        where, hooks, servers = layout.SETTINGS, layout.hooks_of(pin.tree), list(layout.servers_of(pin.tree))
        if layer.plugin:
            tree = {**pin.tree, **pin.layers[name]}
            if not split(tree, [layer.plugin])[0]:
                cause = f"`{layer.plugin}` is not in the tree. Bring a plugin from elsewhere under `files`."
                raise campaign.source.error(["layers", name, "plugin"], cause)
            plugin = layout.plugin_at(tree, layer.plugin)
            where, hooks = f"the plugin {plugin.name}", list(plugin.hooks)
            servers = [server.split(":", 2)[2] for server in plugin.servers]
        for index, entry in enumerate(layer.hooks):
            if not any(hook.is_picked_by(entry) for hook in hooks):
                raise campaign.source.error(["layers", name, "hooks", index], f"{where} has no such hook.")
        for server in layer.servers:
            require_known(campaign.source, ["layers", name, "servers"], "MCP server", server, servers)


def check_builds(campaign: Campaign, pin: Pin) -> None:
    for name, layer in campaign.config.layers.items():
        where = ["layers", name, "build"]
        for path in layer.sources:
            if not split(pin.tree, [path])[0]:
                raise campaign.source.error(
                    [*where, "sources"], f"`{path}` is not in the tree, or git ignores it."
                )
        own = {**pin.tree, **pin.layers[name]} if layer.build and not layer.build.outputs else {}
        if lost := split(own, layer.outputs)[0]:
            cause = f"the build would replace all of `{layer.bin}`, which holds {min(lost)}."
            raise campaign.source.error(where, f"{cause} List what it makes under `build.outputs`.")

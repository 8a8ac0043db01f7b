"""Today's code with the agent's set-up as it was at an earlier commit, for `run --against`."""

import os
import posixpath
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from harness.campaign.campaign import Campaign
from harness.campaign.config import Config, Layer
from harness.campaign.plan import Arm
from harness.campaign.probe import Probe
from harness.campaign.source import Source
from harness.campaign.tree import File, Tree, difference, follow, is_under, overlay, split, tree_digest
from harness.common.errors import Refused
from harness.common.value import digest
from harness.workspace.builder import WorkspaceBuilder
from harness.workspace.git import GitFailed, git, names
from harness.workspace.layers import LayerReader, owned_paths, plugin_folders, read_set_up
from harness.workspace.layout import Layout, is_agents_own
from harness.workspace.named import named_by
from harness.workspace.patches import commit_tree, read_patches, written_by
from harness.workspace.pin import (
    Pin,
    inside,
    layer_files,
    layer_sources,
    source_path,
    tree_folder,
)
from harness.workspace.programs import hook_command, is_project_code, server_command
from harness.workspace.workspace import Workspace


class _OneSide(WorkspaceBuilder):
    """Gives a probe that starts from an old commit this pin's version of the files that have changed."""

    def __init__(self, of: WorkspaceBuilder, hidden: frozenset[str], changed: Collection[str]) -> None:
        super().__init__(of.campaign, of.pin, replace(of.secrets, hidden=hidden))
        self._changed = changed

    def _start(self, probe: Probe) -> tuple[Tree, Tree]:
        before, after = super()._start(probe)
        if not probe.start or before is not after:
            return before, after
        # Today's version of a file that the probe is to fix would give the fix away.
        patches = read_patches(self.campaign.folder_of(probe), "reference").values()
        fixed = {path for patch in patches for path in written_by(patch)}
        tree = overlay(after, {path: self.pin.tree.get(path) for path in self._changed if path not in fixed})
        return tree, tree


class EarlierBuilder(_OneSide):
    """Builds today's workspaces, and for an arm that has a `ref`, those with the earlier set-up."""

    def __init__(self, today: WorkspaceBuilder, earlier: WorkspaceBuilder) -> None:
        hidden, changed = (
            today.secrets.hidden | earlier.secrets.hidden,
            difference(today.pin.tree, earlier.pin.tree),
        )
        super().__init__(today, hidden, changed)
        self._earlier = _OneSide(earlier, hidden, changed)
        trees = [_with_layers(each.pin) for each in (today, earlier)]
        self.changed_files = [f for a, b in (trees, trees[::-1]) for path, f in a.items() if b.get(path) != f]

    @property
    def digest(self) -> str:
        return digest(super().digest, self._earlier.digest)

    def workspace(self, arm: Arm, probe: Probe) -> Workspace:
        if not arm.ref:
            return super().workspace(arm, probe)
        return self._earlier.workspace(arm.replace(layers=self._earlier.campaign.config.usable), probe)


def _with_layers(pin: Pin) -> Mapping[str, File]:
    return {
        **pin.tree,
        **{f"{name}:{path}": f for name, own in pin.layers.items() for path, f in own.items()},
    }


@dataclass(frozen=True)
class History:
    """What has changed in a repository since a commit. Files that git ignores count as unchanged."""

    top: Path
    commit: str
    changed: frozenset[str]

    @classmethod
    def since(cls, folder: Path, ref: str) -> "History":
        try:
            commit = git(folder, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
        except GitFailed:
            raise Refused(
                f"`{ref}` is not a commit of this repository. Fetch it first: CI often has only one commit."
            ) from None
        top = Path(os.fsdecode(git(folder, "rev-parse", "--show-toplevel").rstrip(b"\n")))
        sha = commit.decode().strip()
        edited = names(git(top, "diff", "--name-only", "--no-renames", "-z", sha, "--"))
        return cls(
            top,
            sha,
            frozenset([*edited, *names(git(top, "ls-files", "-z", "--others", "--exclude-standard"))]),
        )

    def under(self, path: Path, place: str = ".") -> dict[str, str]:
        """Returns the changed files at `path`, by where they would lie if that were moved to `place`."""
        return {
            os.path.normpath(os.path.join(place, os.path.relpath(name, root))): name
            for root in inside(self.top, [path])
            for name in self.changed
            if is_under(name, [root])
        }

    def undone(self, tree: Tree, places: Mapping[str, str]) -> dict[str, File]:
        """Returns the tree with these changed files as they were. A submodule goes back as a whole."""
        old = commit_tree(self.top, self.commit, tree, list(places.values())) if places else {}
        files = {
            place + path[len(name) :]: file
            for place, name in places.items()
            for path, file in split(old, [name])[0].items()
        }
        return overlay(split(tree, places)[1], files)


def earlier_pin(campaign: Campaign, pin: Pin, history: History) -> tuple[Campaign, Pin]:
    """Returns the campaign and the pin with the layers, and all other set-up, as they were."""
    layout, changed = pin.layout, history.under(tree_folder(campaign))
    layers = _earlier_layers(campaign, history)
    brought = {name: _brought(campaign, layer, history) for name, layer in layers.items()}
    todays = list(_used_paths(layout, pin.tree, campaign.config.layers, pin.layers))
    # What set-up refers to is known only once that set-up is in place, so this goes on until nothing is new.
    tree, done = dict(pin.tree), set[str]()
    while True:
        roots = {*todays, *_used_paths(layout, tree, layers, brought)}
        due = {p for p in changed if is_under(p, roots) or is_agents_own(layout, p)}
        if due <= done:
            break
        tree, done = history.undone(tree, {path: changed[path] for path in due - done}), done | due
    tree = split(tree, inside(tree_folder(campaign), layer_sources(campaign)))[1]
    present = {name: _as_present(layout, tree, brought[name], layer) for name, layer in layers.items()}
    layers = {name: layer for name, layer in present.items() if layer}
    layers = {name: own.replace(needs=tuple(filter(layers.get, own.needs))) for name, own in layers.items()}
    reader = LayerReader(tree, layout)
    return replace(campaign, config=campaign.config.replace(layers=layers)), replace(
        pin,
        tree=tree,
        layers={name: brought[name] for name in layers},
        contents={name: reader.read(layer, brought[name]) for name, layer in layers.items()},
    )


def _earlier_layers(campaign: Campaign, history: History) -> dict[str, Layer]:
    """Returns the layers that the campaign file had then. What is skipped today is skipped in both arms."""
    today, name = campaign.config.layers, campaign.source.name
    if not (places := history.under(campaign.root / name, name)):
        return dict(today)
    if not (file := history.undone({}, places).get(name)):
        return dict(today)
    then = Source(file.text, f"{history.commit[:10]}:{name}").into(Config).layers
    return {name: layer for name, layer in today.items() if not layer.files} | {
        name: layer.replace(skip=today[name].skip) if name in today else layer for name, layer in then.items()
    }


def _used_paths(
    layout: Layout, tree: Tree, layers: Mapping[str, Layer], brought: Mapping[str, Tree]
) -> Iterator[str]:
    """Yields the paths of the tree's own set-up, and those that layers from elsewhere use in the tree."""
    yield from _set_up_paths(layout, tree, layers)
    # Each part of a plugin brings the same files.
    for name in {tree_digest(files): name for name, files in brought.items() if files}.values():
        used = _set_up_paths(layout, {**tree, **brought[name]}, {name: layers[name]})
        yield from (path for path in used if not split(brought[name], [path])[0])


def _set_up_paths(layout: Layout, tree: Tree, layers: Mapping[str, Layer]) -> Iterator[str]:
    """Yields the layers' paths, and the files elsewhere in the tree that the set-up loads or runs."""
    there = [layer for layer in layers.values() if not layer.plugin or split(tree, [layer.plugin])[0]]
    set_up = read_set_up(tree, layout, (at for layer in there for at in plugin_folders(tree, layout, layer)))
    for layer in layers.values():
        yield from layer.sources
        own = owned_paths(tree, layout, layer) if layer in there else (*layer.paths, str(layer.plugin))
        yield from (at for path in layout.with_sources(tree, own) for at in (path, follow(tree, path)))
    yield from (path for plugin in set_up.plugins for path in plugin.paths)
    yield from (part.home for part in set_up.parts)
    yield from layout.memory_texts(tree)
    yield from named_by(tree, layout, set_up.parts)
    commands = [server_command(tree, layout, server) for _, server in set_up.servers]
    for command in (*commands, *(hook_command(tree, layout, hook) for hook in set_up.every_hook)):
        # A script also names the code and the tests that it works on, so only the helpers beside it count.
        homes = [posixpath.dirname(script) or script for script in command.scripts]
        yield from (
            path for path in command.files if is_under(path, homes) and not is_project_code(tree, path)
        )


def _brought(campaign: Campaign, layer: Layer, history: History) -> dict[str, File]:
    files: dict[str, File] = {}
    for destination, source in layer.files.items():
        path = source_path(campaign, source)
        config = campaign.config.replace(layers={"": layer.replace(files={destination: source})})
        today = layer_files(replace(campaign, config=config), "") if path.exists() else {}
        files |= history.undone(today, history.under(path, destination))
    return files


def _as_present(layout: Layout, tree: Tree, brought: Tree, layer: Layer) -> Layer | None:
    """Returns the layer without what was not there yet, or None if none of it was."""
    whole = {**tree, **brought}

    def is_there(path: str) -> bool:
        return path in whole or bool(split(whole, [follow(whole, path)])[0])

    if layer.plugin and not is_there(layer.plugin):
        return None
    plugin = layout.plugin_at(whole, layer.plugin) if layer.plugin else None
    hooks = plugin.hooks if plugin else layout.hooks_of(tree)
    servers = [name.split(":", 2)[2] for name in plugin.servers] if plugin else list(layout.servers_of(tree))
    left = layer.replace(
        paths=tuple(filter(is_there, layer.paths)),
        files={place: source for place, source in layer.files.items() if split(brought, [place])[0]},
        hooks=tuple(entry for entry in layer.hooks if any(hook.is_picked_by(entry) for hook in hooks)),
        servers=tuple(name for name in layer.servers if name in servers),
        bin=layer.bin if layer.bin and (layer.build or is_there(layer.bin)) else None,
    )
    if layer.build:
        return left if all(map(is_there, layer.sources)) else None
    if layer.plugin:
        return left if left.picks_parts == layer.picks_parts else None
    return left if left.paths or left.files or left.hooks or left.servers else None

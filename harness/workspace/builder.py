"""Builds, as values, what each arm starts from and what each probe is graded on."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from harness.campaign.campaign import Campaign, require_known
from harness.campaign.config import Config
from harness.campaign.plan import Arm, Edit
from harness.campaign.probe import Probe
from harness.campaign.records import Offer
from harness.campaign.tree import (
    File,
    Tree,
    expand,
    follow,
    is_under,
    overlay,
    paths_under,
    split,
    tree_digest,
)
from harness.common.errors import Refused
from harness.common.value import Json, digest
from harness.workspace.layout import Hook, Layout
from harness.workspace.patches import read_start
from harness.workspace.pin import Pin
from harness.workspace.seal import Seal, Secrets
from harness.workspace.secrets import SecretHider

_SHORTEST_COPY = 40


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
    """Refuses two layers of one arm that bring the same file. They can be alternatives, but not both on."""
    owners: dict[str, str] = {}
    for name, files in layers.items():
        for path in files.keys() - {layout.SETTINGS, layout.SERVERS}:
            if layers[owners.setdefault(path, name)][path] != files[path]:
                raise Refused(
                    f"The layers {owners[path]} and {name} both bring {path}, so no arm can have both."
                )


def check_sealing(campaign: Campaign, tree: Tree) -> None:
    """Refuses a misspelled path, which would leave in the workspace what it was meant to take out."""
    config = campaign.config
    required = [(["instrument"], path) for path in config.instrument if not (campaign.root / path).exists()]
    for id, paths in config.answer_keys.items():
        required += [(["answer_keys", id], path) for path in paths if not campaign.probes[id].start]
    for where, path in required:
        if not split(tree, expand(tree, [path]))[0] and not (campaign.root / config.tree / path).exists():
            raise campaign.source.error(where, f"`{path}` matches nothing in the tree.")
    for path in config.tooling:
        if near := [known for known in tree if known.lower() == path.lower() and path not in tree]:
            raise campaign.source.error(["tooling"], f"`{path}` is spelled `{near[0]}` in the tree.")


def check_entries(campaign: Campaign, layout: Layout, tree: Tree) -> None:
    """Refuses an entry that picks nothing, which would leave its hook or server on in both arms."""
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


@dataclass(frozen=True)
class OutsideServer:
    """An MCP server that runs apart from the agent. Its definition may hold a token, so no tree has it."""

    definition: Json
    variables: tuple[str, ...]
    files: Tree
    """Its layer's own files, which are all that it sees."""


@dataclass(frozen=True)
class Workspace:
    files: Tree
    committed: Tree
    """The files of the workspace's commit. They differ from `files` by any change that is to be reviewed."""
    hooks: tuple[Hook, ...]
    """The hooks. They are taken out of the settings file, so that the agent cannot switch them off."""
    servers: Mapping[str, Json]
    outside: Mapping[str, OutsideServer]
    bins: tuple[str, ...]
    offer: Offer

    @cached_property
    def digest(self) -> str:
        hooks = [(hook.moment, hook.action) for hook in self.hooks]
        outside = {name: (server.definition, server.variables) for name, server in self.outside.items()}
        files = tree_digest(self.files)
        committed = files if self.committed is self.files else tree_digest(self.committed)
        return digest(files, committed, hooks, outside, self.bins)


class WorkspaceBuilder:
    """Each result is built once."""

    def __init__(self, campaign: Campaign, pin: Pin, secrets: Secrets) -> None:
        self.campaign = campaign
        self.pin = pin
        self.layout = pin.layout
        self.secrets = secrets
        self.seal = Seal(campaign, pin.layout, secrets)
        self.hider = SecretHider(secrets.hidden)
        self._layers = campaign.config.layers
        self._starts: dict[str, tuple[Tree, Tree]] = {}
        self._workspaces: dict[object, Workspace] = {}
        self._bases: dict[object, Tree] = {}
        check_entries(campaign, pin.layout, pin.tree)
        check_sealing(campaign, pin.tree)

    @property
    def everything(self) -> Arm:
        return Arm(name="all", layers=tuple(self._layers))

    def workspace(self, arm: Arm, probe: Probe) -> Workspace:
        key = (frozenset(arm.layers), arm.edits, *self._start_key(probe))
        if key not in self._workspaces:
            self._workspaces[key] = self._build(arm, probe)
        return self._workspaces[key]

    def grading_base(self, probe: Probe) -> Tree:
        """Returns the sealed starting tree with every layer. Probes with the same start get the same
        object."""
        key = self._start_key(probe)
        if key not in self._bases:
            workspace = self.workspace(self.everything, probe)
            tree = self.hider.tree(self._compose(self._start(probe)[1], self.everything, probe))
            self._bases[key] = overlay(tree, {self.layout.SERVERS: workspace.files.get(self.layout.SERVERS)})
        return self._bases[key]

    def layer_tree(self, name: str) -> dict[str, File]:
        """Returns all the files of one layer, at their places in the workspace."""
        return split(self.pin.tree, self._layers[name].paths)[0] | dict(self.pin.layers[name])

    @cached_property
    def offers(self) -> dict[str, Offer]:
        """What each layer gives the agent."""
        return {name: self._layer_offer(name) for name in self._layers}

    @cached_property
    def engine_digest(self) -> str:
        return digest(
            [tree_digest(self.layer_tree(name)) for name, layer in self._layers.items() if layer.bin]
        )

    def _layer_offer(self, name: str) -> Offer:
        layer = self._layers[name]
        own = self.layer_tree(name)
        # The targets of a layer's links may lie anywhere in the tree.
        targets = split(self.pin.tree, self.layout.ROOTS)[1]
        offer = self._offer(targets | own, [layer.bin] if layer.bin else [])
        if layer.bin and not offer.commands:
            raise self.campaign.source.error(["layers", name, "bin"], f"`{layer.bin}` holds no command.")
        picked = [
            hook.moment
            for hook in self.layout.hooks_of(self.pin.tree)
            if any(map(hook.is_picked_by, layer.hooks))
        ]
        tree = self.pin.tree
        linked = [
            skill
            for skill in self.layout.skills_of(tree)
            if follow(tree, self.layout.skill_path(skill)) in own
        ]
        tools = self.campaign.config.agent.tools
        if cause := self.layout.why_unloadable(own, tools, has_skills=bool(offer.skills or linked)):
            raise self.campaign.source.error(["layers", name], f"layer {name}: {cause}")
        return offer.replace(
            skills=tuple(dict.fromkeys((*offer.skills, *linked))),
            hooks=(*offer.hooks, *picked),
            servers=tuple(dict.fromkeys((*offer.servers, *layer.servers))),
        )

    def _offer(self, tree: Tree, bins: Sequence[str]) -> Offer:
        commands = sorted(name for bin in bins for name in paths_under(tree, bin) if "/" not in name)
        return self.layout.offer_of(tree).replace(commands=tuple(commands))

    def _start_key(self, probe: Probe) -> tuple[object, ...]:
        start = (probe.name, probe.start, probe.review) if probe.start else None
        return start, self.campaign.config.answer_keys.get(probe.id, ())

    def _build(self, arm: Arm, probe: Probe) -> Workspace:
        before, after = self._start(probe)
        tree = self._compose(after, arm, probe)
        outside = {
            server: OutsideServer(
                self.layout.servers_of(tree)[server], self._layers[name].variables, self.layer_tree(name)
            )
            for name in arm.layers
            if self._layers[name].outside
            for server in self.offers[name].servers
        }
        tree = self.hider.tree(tree)
        servers = {
            name: server for name, server in self.layout.servers_of(tree).items() if name not in outside
        }
        handed_over: dict[str, File | None] = {}
        if self.layout.SETTINGS in tree:
            handed_over[self.layout.SETTINGS] = self.layout.unattended_settings(tree)
        if outside:
            handed_over[self.layout.SERVERS] = self.layout.with_servers({}, servers)
        files = overlay(tree, handed_over)
        reviewed = probe.review and before is not after
        committed = (
            overlay(self.hider.tree(self._compose(before, arm, probe)), handed_over) if reviewed else files
        )
        bins = tuple(layer.bin for name, layer in self._layers.items() if name in arm.layers and layer.bin)
        return Workspace(
            files,
            committed,
            tuple(self.layout.hooks_of(tree)),
            servers,
            outside,
            bins,
            self._offer(tree, bins),
        )

    def _compose(self, start: Tree, arm: Arm, probe: Probe) -> dict[str, File]:
        config = self.campaign.config
        on = [name for name in self._layers if name in arm.layers]
        tree, _ = self.seal.apply(
            take_off(start, self.layout, config, on), config.answer_keys.get(probe.id, ())
        )
        tree = self._without_copies(tree, on)
        layers: dict[str, Tree] = {}
        for name in on:
            own = [edit for edit in arm.edits if is_under(edit.path, self._layers[name].paths)]
            tree = edited(tree, own, name)
            layers[name] = edited(
                self.pin.layers[name], [edit for edit in arm.edits if edit not in own], name
            )
        added = [(path, file.data) for files in layers.values() for path, file in files.items()]
        for path, data in (*added, *((edit.path, edit.data or b"") for edit in arm.edits)):
            if named := self.seal.named_probe(data):
                raise Refused(f"{path}, in arm {arm.name}, names {named}. A layer must not know of a probe.")
        return edited(self.seal.settings(put_on(tree, self.layout, layers)), arm.edits, None)

    def _without_copies(self, tree: dict[str, File], on: Collection[str]) -> dict[str, File]:
        """Removes copies of the layers that are off. People keep one skill or memory file for several
        agents."""
        texts = {name: self._texts(name) for name in self._layers}
        gone = {text for name in texts if name not in on for text in texts[name]}
        gone -= {text for name in on for text in texts[name]}
        return {path: file for path, file in tree.items() if file.digest not in gone} if gone else tree

    def _texts(self, name: str) -> set[str]:
        own = self.layer_tree(name)
        files = (*self.layout.skills_of(own).values(), *self.layout.memory_of(own).values())
        return {file.digest for file in files if len(file.data) >= _SHORTEST_COPY}

    def _start(self, probe: Probe) -> tuple[Tree, Tree]:
        """Returns the tree before and after the probe's start patch."""
        if not probe.start:
            return self.pin.tree, self.pin.tree
        if probe.id not in self._starts:
            self._starts[probe.id] = read_start(self.campaign, self.layout, self.pin.tree, probe)
        return self._starts[probe.id]

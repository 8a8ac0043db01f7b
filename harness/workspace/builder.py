"""Builds, as values, what each arm starts from and what each probe is graded on."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from harness.campaign.campaign import Campaign
from harness.campaign.plan import Arm
from harness.campaign.probe import Probe
from harness.campaign.records import Offer
from harness.campaign.tree import (
    File,
    Tree,
    is_under,
    overlay,
    split,
    tree_digest,
)
from harness.common.errors import Refused
from harness.common.text import once
from harness.common.value import Json, digest
from harness.workspace.compose import edited, put_on, take_off, trim_plugin
from harness.workspace.effect import documents_of, why_inert
from harness.workspace.layers import LayerReader, SetUp, owners_of, read_set_up
from harness.workspace.layout import Hook, Layout, Part
from harness.workspace.patches import read_start
from harness.workspace.pin import Pin
from harness.workspace.recipes import Recipes
from harness.workspace.seal import Seal, Secrets
from harness.workspace.secrets import SecretHider
from harness.workspace.validation import check_builds, check_entries, check_sealing

_SHORTEST_COPY = 40


def check_overlap(layout: Layout, layers: Mapping[str, Tree]) -> None:
    """Refuses two layers of one arm that bring the same file. They can be alternatives, but not both on."""
    owners: dict[str, str] = {}
    for name, files in layers.items():
        for path in files.keys() - {layout.SETTINGS, layout.SERVERS}:
            if layers[owners.setdefault(path, name)][path] != files[path]:
                raise Refused(
                    f"The layers {owners[path]} and {name} both bring {path}, so no arm can have both."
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
    set_up: SetUp
    """What the agent finds there. Hooks leave the settings file, so that it cannot switch them off."""
    owners: Mapping[str, tuple[str, ...]]
    """The arm's layers that hold each part, hook, server and plugin, by its id."""
    absent: tuple[Part, ...]
    """The parts of the layers that are off."""
    servers: Mapping[str, Json]
    outside: Mapping[str, OutsideServer]
    bins: tuple[str, ...]
    offer: Offer
    default_branch: str
    ignored: tuple[str, ...] = ()
    """The paths that git ignores: outputs, and the hooks' files where they could part a pair."""
    builds: tuple[str, ...] = ()
    """The keys of its layers' builds, which stand for `outputs` in its digest."""
    outputs: tuple[str, ...] = ()
    is_built: bool = True
    """Whether `files` has the outputs. Until the builds have run, it is good for planning alone."""

    @property
    def hooks(self) -> tuple[Hook, ...]:
        return self.set_up.hooks

    @cached_property
    def digest(self) -> str:
        hooks = [(hook.moment, hook.action) for hook in self.hooks]
        outside = {name: (server.definition, server.variables) for name, server in self.outside.items()}
        files = tree_digest(split(self.files, self.outputs)[1] if self.outputs else self.files)
        committed = files if self.committed is self.files else tree_digest(self.committed)
        plugins = [plugin.folder for plugin in self.set_up.plugins]
        return digest(files, committed, hooks, outside, self.bins, *plugins, *self.builds)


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
        self._documents: dict[str, tuple[str, ...]] = {}
        self._offers: dict[bool, dict[str, Offer]] = {}
        self.recipes = Recipes(campaign, pin, self.seal, self.hider)
        check_builds(campaign, pin)
        check_entries(campaign, pin)
        check_sealing(campaign, pin.tree)

    @cached_property
    def everything(self) -> Arm:
        return Arm(name="all", layers=tuple(self._layers))

    def workspace(self, arm: Arm, probe: Probe) -> Workspace:
        is_built = self.recipes.is_built(arm)
        key = (frozenset(arm.layers), arm.edits, arm.paired, is_built, *self._start_key(probe))
        if key not in self._workspaces:
            self._workspaces[key] = (
                self._alike(self.workspace(arm.replace(paired=False), probe))
                if arm.paired
                else self._with_outputs(self._build(arm, probe), arm)
            )
        return self._workspaces[key]

    def grading_base(self, probe: Probe) -> Tree:
        """Returns the sealed starting tree with every layer. Probes with the same start get the same
        object."""
        key = (*self._start_key(probe), self.recipes.is_built(self.everything))
        if key not in self._bases:
            workspace = self.workspace(self.everything, probe)
            tree = self.hider.tree(self._compose(self._start(probe)[1], self.everything, probe))
            servers = {self.layout.SERVERS: workspace.files.get(self.layout.SERVERS)}
            self._bases[key] = overlay(tree, servers | self.recipes.outputs(self.everything))
        return self._bases[key]

    def layer_tree(self, name: str) -> dict[str, File]:
        """Returns all the files of one layer and the sources of its build, by their paths in a workspace."""
        others = (path for layer in self._layers.values() for path in (*layer.paths, *layer.outputs))
        sources = self._layers[name].sources
        inner = [path for path in others if is_under(path, sources)]
        own = split(split(self.pin.tree, sources)[0], inner)[1] if sources else {}
        return own | dict(self.pin.contents[name].files)

    @property
    def offers(self) -> dict[str, Offer]:
        """What each layer gives the agent. The commands of a build are known once it has run."""
        if (is_built := self.recipes.is_built(self.everything)) not in self._offers:
            self._offers[is_built] = {name: self._layer_offer(name) for name in self._layers}
        return self._offers[is_built]

    @cached_property
    def engine_digest(self) -> str:
        return digest(
            [tree_digest(self.layer_tree(name)) for name, layer in self._layers.items() if layer.bin]
        )

    def documents(self, name: str) -> tuple[str, ...]:
        """Returns the paths of a layer that the agent uses by reading them."""
        if name not in self._documents:
            layer, tree = self._layers[name], {**self.pin.tree, **self.pin.layers[name]}
            own = documents_of(tree, self.layout, self.pin.contents[name])
            roots = (*layer.paths, *(layer.files if self.offers[name] == Offer() else ()))
            self._documents[name] = tuple(root for root in roots if any(is_under(p, [root]) for p in own))
        return self._documents[name]

    def why_inert(self, name: str, workspace: Workspace, prompts: Iterable[str]) -> str | None:
        """Says why a layer can have no effect in a workspace that has it, if it cannot."""
        if self._layers[name].bin or self._layers[name].build:
            return None
        content, tools = self.pin.contents[name], self.campaign.config.agent.tools
        return why_inert(workspace.files, self.layout, content, workspace.set_up, tools, prompts)

    def _layer_offer(self, name: str) -> Offer:
        layer, content = self._layers[name], self.pin.contents[name]
        # The targets of a layer's links may lie anywhere in the tree.
        outputs = self.recipes.outputs(self.everything, name)
        tree = {**self.pin.tree, **content.files, **outputs} if layer.bin else content.files
        offer = content.set_up.offer(tree, [layer.bin] if layer.bin else [])
        if layer.bin and not offer.commands and (outputs or not layer.build):
            raise self.campaign.source.error(["layers", name, "bin"], f"`{layer.bin}` holds no command.")
        if cause := self.layout.why_unloadable(content.files, offer, self.campaign.config.agent.tools):
            raise self.campaign.source.error(["layers", name], f"layer {name}: {cause}")
        return offer

    def _start_key(self, probe: Probe) -> tuple[object, ...]:
        start = (probe.name, probe.start, probe.review) if probe.start else None
        return start, self.campaign.config.answer_keys.get(probe.id, ())

    def _build(self, arm: Arm, probe: Probe) -> Workspace:
        before, after = self._start(probe)
        tree = self._compose(after, arm, probe)
        on = [name for name in self._layers if name in arm.layers]
        folders = self._plugin_folders(on)
        apart = [name for name in on if self._layers[name].outside]
        declared = dict(read_set_up(tree, self.layout, folders).servers) if apart else {}
        outside = {
            server: OutsideServer(declared[server], self._layers[name].variables, self._server_files(name))
            for name in apart
            for server in self.offers[name].servers
        }
        tree = self.hider.tree(tree)
        set_up = read_set_up(tree, self.layout, folders)
        servers = {name: server for name, server in set_up.servers if name not in outside}
        handed_over = self._handed_over(tree, set_up, outside)
        files = overlay(tree, handed_over)
        reviewed = probe.review and before is not after
        committed = (
            overlay(self.hider.tree(self._compose(before, arm, probe)), handed_over) if reviewed else files
        )
        bins = tuple(bin for name in on if (bin := self._layers[name].bin))
        present = {part.name for part in set_up.parts}
        off = (content.set_up for name, content in self.pin.contents.items() if name not in on)
        return Workspace(
            files,
            committed,
            # An outside server's entry may hold a token.
            replace(
                set_up,
                servers=tuple((name, servers.get(name, {})) for name, _ in set_up.servers),
                plugins=tuple(replace(plugin, servers={}) for plugin in set_up.plugins),
            ),
            owners_of({name: self._held(name, arm) for name in on}),
            tuple(
                Part(part.kind, part.name, part.path, "")
                for each in off
                for part in each.parts
                if part.name not in present
            ),
            servers,
            outside,
            bins,
            set_up.offer(tree, bins),
            self.pin.default_branch,
        )

    def _with_outputs(self, bare: Workspace, arm: Arm) -> Workspace:
        if not (builds := self.recipes.want(arm)):
            return bare
        outputs = tuple(path for name in builds for path in self._layers[name].outputs)
        files = overlay(split(bare.files, outputs)[1], self.recipes.outputs(arm))
        outside = dict(bare.outside)
        for name in builds:
            for server in outside.keys() & self.offers[name].servers:
                own = overlay(outside[server].files, self.recipes.outputs(arm, name))
                outside[server] = replace(outside[server], files=own)
        return replace(
            bare,
            files=files,
            outside=outside,
            offer=bare.offer.replace(commands=bare.set_up.offer(files, bare.bins).commands),
            ignored=outputs,
            builds=tuple(builds.values()),
            outputs=outputs,
            is_built=self.recipes.is_built(arm),
        )

    def _alike(self, workspace: Workspace) -> Workspace:
        """Returns the workspace with the same listing and commit, whichever hooks are on.

        A hook that is off leaves files of the same names and sizes, with none of their text.
        """
        if not (own := self._hook_files):
            return workspace
        blank = {
            path: file
            if file.kind == "symlink"
            else File(b"\n".rjust(len(file.data))[: len(file.data)], file.kind)
            for path, file in own.items()
            if path not in workspace.files
        }
        return replace(
            workspace,
            files=overlay(workspace.files, blank),
            committed=overlay(workspace.committed, dict.fromkeys(own)),
            ignored=(*workspace.ignored, *sorted(own)),
        )

    @cached_property
    def _hook_files(self) -> dict[str, File]:
        """The files of the layers that give the model nothing until a hook speaks."""
        found: dict[str, File] = {}
        for name in self.campaign.config.usable:
            content, set_up = self.pin.contents[name], self.pin.contents[name].set_up
            if set_up.hooks and not (set_up.parts or set_up.servers or set_up.bins or self._layers[name].bin):
                tree = {**self.pin.tree, **self.pin.layers[name]}
                others = {
                    *documents_of(tree, self.layout, content),
                    self.layout.SETTINGS,
                    self.layout.SERVERS,
                }
                found |= {path: file for path, file in content.files.items() if path not in others}
        return self.seal.apply(found)[0]

    def _plugin_folders(self, on: Iterable[str]) -> list[str]:
        return once(plugin.folder for name in on for plugin in self.pin.contents[name].set_up.plugins)

    def _server_files(self, name: str) -> Tree:
        """Returns all that a layer's outside servers see: its files, and the rest of its plugins."""
        content = self.pin.contents[name]
        paths = [path for plugin in content.set_up.plugins for path in plugin.paths]
        rest = self.seal.apply(split({**self.pin.tree, **self.pin.layers[name]}, paths)[0])[0]
        return rest | dict(content.files)

    def _held(self, name: str, arm: Arm) -> SetUp:
        """Returns what a layer holds in an arm, whose edits may have changed that."""
        layer = self._layers[name]
        edits = [edit for edit in arm.edits if edit.layer == name and layer.shows(edit.path)]
        if not edits:
            return self.pin.contents[name].set_up
        own = [edit for edit in edits if is_under(edit.path, layer.paths)]
        brought = edited(
            self.pin.layers[name], [e for e in edits if e not in own or layer.brings(e.path)], name
        )
        return LayerReader(edited(self.pin.tree, own, name), self.layout).read(layer, brought).set_up

    def _handed_over(self, tree: Tree, set_up: SetUp, outside: Collection[str]) -> dict[str, File | None]:
        """Returns the change that takes out of the tree what the harness gives the agent in another way."""
        layout, change = self.layout, dict[str, File | None]()
        if layout.SETTINGS in tree:
            change[layout.SETTINGS] = layout.unattended_settings(tree)
        if (servers := layout.servers_of(tree)).keys() & outside:
            change[layout.SERVERS] = layout.with_servers(
                {}, {n: s for n, s in servers.items() if n not in outside}
            )
        for plugin in set_up.plugins:
            change |= layout.plugin_with(tree, plugin, plugin.hooks, plugin.servers.keys() - outside)
        return change

    def _compose(self, start: Tree, arm: Arm, probe: Probe) -> dict[str, File]:
        config = self.campaign.config
        on = [name for name in self._layers if name in arm.layers]
        tree, _ = self.seal.apply(
            take_off(start, self.layout, config, on), config.answer_keys.get(probe.id, ())
        )
        tree = self._without_copies(tree, on)
        layers: dict[str, Tree] = {}
        for name in on:
            edits = [edit for edit in arm.edits if self._layers[name].shows(edit.path)]
            own = [edit for edit in edits if is_under(edit.path, self._layers[name].paths)]
            tree = edited(tree, own, name)
            layers[name] = edited(self.pin.layers[name], [edit for edit in edits if edit not in own], name)
        added = [(path, file.data) for files in layers.values() for path, file in files.items()]
        for path, data in (*added, *((edit.path, edit.data or b"") for edit in arm.edits)):
            if named := self.seal.named_probe(data):
                raise Refused(f"{path}, in arm {arm.name}, names {named}. A layer must not know of a probe.")
        tree = self.seal.settings(put_on(tree, self.layout, layers))
        # A plugin from elsewhere has only now arrived, so its edits are made again.
        for name in (name for name in on if self._layers[name].plugin and self._layers[name].files):
            tree = edited(tree, arm.edits, name)
        for folder in self._plugin_folders(on):
            tree = trim_plugin(tree, self.layout, folder, config, on)
        return edited(tree, arm.edits, None)

    def _without_copies(self, tree: dict[str, File], on: Collection[str]) -> dict[str, File]:
        """Removes copies of the layers that are off. People keep one skill or memory file for several
        agents."""
        texts = {name: self.texts_of(name) for name in self._layers}
        gone = {text for name in texts if name not in on for text in texts[name]}
        gone -= {text for name in on for text in texts[name]}
        return {path: file for path, file in tree.items() if file.digest not in gone} if gone else tree

    def texts_of(self, name: str) -> set[str]:
        """Returns the digests of the files whose exact copies go when a layer is off."""
        content = self.pin.contents[name]
        parts = (part for part in content.set_up.parts if part.kind == "skill" or not part.waits_for)
        files = (content.files[part.path] for part in parts if part.path in content.files)
        return {file.digest for file in files if len(file.data) >= _SHORTEST_COPY}

    def _start(self, probe: Probe) -> tuple[Tree, Tree]:
        """Returns the tree before and after the probe's start patch."""
        if not probe.start:
            return self.pin.tree, self.pin.tree
        if probe.id not in self._starts:
            self._starts[probe.id] = read_start(self.campaign, self.layout, self.pin.tree, probe)
        return self._starts[probe.id]

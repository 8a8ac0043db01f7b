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
    JoinedTree,
    SharedFiles,
    Tree,
    is_under,
    overlay,
    split,
    tree_digest,
)
from harness.common.errors import Refused
from harness.common.value import digest
from harness.workspace.composer import Composer
from harness.workspace.effect import documents_of, why_inert
from harness.workspace.layers import LayerReader, SetUp, owners_of, read_set_up
from harness.workspace.layout import Layout, Part
from harness.workspace.pin import Pin
from harness.workspace.recipes import Recipes
from harness.workspace.seal import Seal, Secrets
from harness.workspace.secrets import SecretHider
from harness.workspace.starts import Starts
from harness.workspace.switching import edited
from harness.workspace.validation import check_builds, check_entries, check_sealing
from harness.workspace.workspace import OutsideServer, Workspace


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
class _Parted:
    """A workspace that lacks the files which all arms share, and those files."""

    own: Workspace
    files: SharedFiles
    committed: SharedFiles

    def joined(self) -> Workspace:
        files = JoinedTree(self.files, self.own.files)
        is_clean = self.own.committed is self.own.files
        committed = files if is_clean else JoinedTree(self.committed, self.own.committed)
        return replace(self.own, files=files, committed=committed)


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
        self._start_trees = Starts(campaign, pin.layout, pin.tree)
        self._parted: dict[object, _Parted] = {}
        self._workspaces: dict[object, Workspace] = {}
        self._bases: dict[object, Tree] = {}
        self._documents: dict[str, tuple[str, ...]] = {}
        self._offers: dict[bool, dict[str, Offer]] = {}
        self.composer = Composer(campaign, pin, self.seal, self.hider, self._start)
        self.recipes = Recipes(campaign, pin, self.seal, self.hider)
        check_builds(campaign, pin)
        check_entries(campaign, pin)
        check_sealing(campaign, pin.tree)

    @cached_property
    def everything(self) -> Arm:
        return Arm(name="all", layers=tuple(self._layers))

    @property
    def digest(self) -> str:
        """Names all that its workspaces are made from, except the probes."""
        secrets = {name: sorted(values) for name, values in vars(self.secrets).items()}
        return digest(self.pin.digest, self.campaign.config, secrets)

    def workspace(self, arm: Arm, probe: Probe) -> Workspace:
        is_built = self.recipes.is_built(arm)
        key = (frozenset(arm.layers), arm.edits, is_built, *self.composer.start_key(probe))
        if key not in self._parted:
            self._parted[key] = self._build(arm, probe)
        if (key, arm.paired) not in self._workspaces:
            parted = self._parted[key]
            parted = replace(parted, own=self._alike(parted.own)) if arm.paired else parted
            self._workspaces[key, arm.paired] = parted.joined()
        return self._workspaces[key, arm.paired]

    def grading_base(self, probe: Probe) -> Tree:
        """Returns the sealed starting tree with every layer. Probes with the same start get the same
        object."""
        key = (*self.composer.start_key(probe), self.recipes.is_built(self.everything))
        if key not in self._bases:
            workspace = self.workspace(self.everything, probe)
            own, shared = self.composer.compose(
                self.composer.split_start(self.everything, probe)[1], self.everything, probe
            )
            tree = {**shared.files, **self.hider.tree(own)}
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

    def _build(self, arm: Arm, probe: Probe) -> _Parted:
        before, after = self.composer.split_start(arm, probe)
        tree, shared = self.composer.compose(after, arm, probe)
        on = [name for name in self._layers if name in arm.layers]
        folders = self.composer.plugin_folders(on)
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
        committed, shared_before = files, shared
        if before is not after:
            earlier, shared_before = self.composer.compose(before, arm, probe)
            committed = overlay(self.hider.tree(earlier), handed_over)
        bins = tuple(bin for name in on if (bin := self._layers[name].bin))
        present = {part.name for part in set_up.parts}
        off = (content.set_up for name, content in self.pin.contents.items() if name not in on)
        bare = Workspace(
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
        return _Parted(self._with_outputs(bare, arm), shared, shared_before)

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

    def _start(self, probe: Probe) -> tuple[Tree, Tree]:
        """Returns the tree before and after the probe's start patch."""
        return self._start_trees.of(probe)

"""Finds the tree that a probe starts from: the pin, the pin with a patch, or a commit with today's set-up."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from harness.campaign.campaign import Campaign
from harness.campaign.probe import Probe
from harness.campaign.tree import File, Tree, follow, overlay, split
from harness.common.errors import Refused
from harness.workspace.layers import SetUp, plugin_folders, read_set_up
from harness.workspace.layout import Layout, is_agents_own
from harness.workspace.manifests import with_todays_versions
from harness.workspace.named import scripts_of
from harness.workspace.patches import DoesNotApply, commit_tree, patch_change
from harness.workspace.pin import tree_folder
from harness.workspace.programs import hook_command, server_command


def start_patch(campaign: Campaign, probe: Probe) -> Path | None:
    """Returns the path of a probe's start patch, or None where it starts from the pin or a commit."""
    if not probe.start or not probe.start.endswith((".patch", ".diff")):
        return None
    probes = campaign.root / probe.folder
    for folder in (probes / probe.name, probes, campaign.root):
        patch = folder / probe.start
        if patch.is_file() and patch.resolve().is_relative_to(probes.resolve()):
            return patch
    raise Refused(f"{probe.file}: the start patch `{probe.start}` is not in {probe.folder}/{probe.name}/.")


class Starts:
    def __init__(self, campaign: Campaign, layout: Layout, pin: Tree) -> None:
        self._campaign, self._layout, self._pin = campaign, layout, pin

    def of(self, probe: Probe) -> tuple[Tree, Tree]:
        """Returns the tree before and after the probe's start patch."""
        pin = self._pin
        if patch := start_patch(self._campaign, probe):
            try:
                return pin, overlay(pin, patch_change(pin, patch.read_bytes()))
            except DoesNotApply as error:
                raise Refused(
                    f"{probe.file}: the start patch of {probe.id} does not apply: {error}"
                ) from None
        if not probe.start:
            return pin, pin
        try:
            tree = self._with_todays_setup(commit_tree(tree_folder(self._campaign), probe.start, pin))
        except Refused as error:
            raise Refused(f"{probe.file}: `start`: {error}") from None
        return tree, tree

    def _with_todays_setup(self, old: Tree) -> dict[str, File]:
        pin, (roots, needed) = self._pin, self._todays
        gone = self._agents_own(old.keys() - pin.keys())
        # What the set-up needs may be the very code that is to be fixed, so the commit's version comes first.
        roots = [*roots, *gone, *(path for path in needed if path not in old)]
        code = with_todays_versions(split(old, roots)[1], pin, self._campaign.config.sandbox.runners)
        return overlay(code, split(pin, roots)[0])

    @cached_property
    def _todays(self) -> tuple[list[str], list[str]]:
        """The paths of today's set-up, and the files elsewhere that it loads."""
        layout, pin, config = self._layout, self._pin, self._campaign.config
        layers = config.layers.values()
        set_up = read_set_up(
            pin, layout, (at for layer in layers for at in plugin_folders(pin, layout, layer))
        )
        roots = [
            *self._agents_own(pin),
            *config.generated,
            *(path for layer in layers for path in layout.with_sources(pin, layer.paths)),
            *(path for plugin in set_up.plugins for path in plugin.paths),
        ]
        return roots, [path for path in _needed(layout, pin, set_up) if path in pin]

    def _agents_own(self, paths: Iterable[str]) -> list[str]:
        own = (path for path in paths if is_agents_own(self._layout, path))
        return [each for path in own for each in (path, follow(self._pin, path))]


def _needed(layout: Layout, pin: Tree, set_up: SetUp) -> Iterator[str]:
    """Files elsewhere in the tree that the set-up loads: imports, scripts, and a script's helpers."""
    yield from layout.memory_texts(pin)
    for part in (part for part in set_up.parts if part.kind != "memory file"):
        yield from scripts_of(pin, layout, part)
    for _, server in set_up.servers:
        yield from server_command(pin, layout, server).files
    for hook in set_up.every_hook:
        yield from hook_command(pin, layout, hook).files

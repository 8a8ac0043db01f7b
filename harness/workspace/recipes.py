"""Finds the builds that an arm needs, from the pin's sources and the arm's edits."""

from harness.campaign.campaign import Campaign
from harness.campaign.config import Build
from harness.campaign.plan import Arm
from harness.campaign.tree import File, is_under, overlay, split
from harness.workspace.builds import Recipe
from harness.workspace.pin import Pin
from harness.workspace.seal import Seal
from harness.workspace.secrets import SecretHider
from harness.workspace.switching import edited


class Recipes:
    def __init__(self, campaign: Campaign, pin: Pin, seal: Seal, hider: SecretHider) -> None:
        self._config, self._pin, self._seal, self._hider = campaign.config, pin, seal, hider
        self._keys: dict[object, dict[str, str]] = {}

    def want(self, arm: Arm) -> dict[str, str]:
        """Asks for an arm's builds, and returns the key of each by its layer."""
        if (key := (frozenset(arm.layers), arm.edits)) not in self._keys:
            self._keys[key] = {
                name: self._pin.builds.want(self._recipe(name, build, arm))
                for name in self._config.usable
                if name in arm.layers and (build := self._config.layers[name].build)
            }
        return self._keys[key]

    def is_built(self, arm: Arm) -> bool:
        return all(key in self._pin.builds.done for key in self.want(arm).values())

    def outputs(self, arm: Arm, layer: str | None = None) -> dict[str, File]:
        """Returns what an arm's builds have made so far, or only that of one layer."""
        keys = (key for name, key in self.want(arm).items() if layer in (None, name))
        return {path: file for key in keys for path, file in self._pin.builds.done.get(key, {}).items()}

    def _recipe(self, name: str, build: Build, arm: Arm) -> Recipe:
        layer = self._config.layers[name]
        # One output serves every probe, so it is made without the answer keys of any.
        keys = [path for paths in self._config.answer_keys.values() for path in paths]
        tree = self._seal.apply(split(self._pin.tree, layer.sources or layer.paths)[0], keys)[0]
        roots = (*(layer.sources or layer.paths), *layer.files)
        edits = [edit for edit in arm.edits if edit.layer == name and is_under(edit.path, roots)]
        tree = edited(overlay(tree, self._pin.layers[name]), edits, name)
        # An output that is lying around would look up to date to `make`.
        sources = self._hider.tree(split(tree, self._config.outputs)[1])
        variant = arm.name if edits else None
        return Recipe(name, build.replace(outputs=layer.outputs), sources, layer.bin, variant)

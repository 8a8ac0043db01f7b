"""What one arm starts from on one probe, as a value."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from harness.campaign.records import Offer
from harness.campaign.tree import Tree, split, tree_digest
from harness.common.value import Json, digest
from harness.workspace.layers import SetUp
from harness.workspace.layout import Hook, Part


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

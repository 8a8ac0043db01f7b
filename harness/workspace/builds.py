"""Layers that are built: what goes into a build, and what has come out of each.

A build is named by its command and sources, never by its output. So a session keeps its id when a compiler
does not repeat itself, and a plan can be priced before anything is built.
"""

from dataclasses import dataclass, field
from functools import cached_property

from harness.campaign.config import Build
from harness.campaign.tree import Tree, tree_digest
from harness.common.value import digest


@dataclass(frozen=True)
class Recipe:
    layer: str
    build: Build
    sources: Tree
    """All that the command sees, by its path in the workspace."""
    bin: str | None = None
    """The layer's folder of commands, which exists when the command starts."""
    arm: str | None = None
    """The arm whose edits the sources have, if they have any."""

    @cached_property
    def key(self) -> str:
        return digest(self.build.command, self.build.outputs, tree_digest(self.sources))


@dataclass
class Builds:
    """The recipes that workspaces have asked for, and the outputs of those that have run, each by its key."""

    wanted: dict[str, Recipe] = field(default_factory=dict)
    done: dict[str, Tree] = field(default_factory=dict)

    @property
    def pending(self) -> list[Recipe]:
        return [recipe for key, recipe in self.wanted.items() if key not in self.done]

    def want(self, recipe: Recipe) -> str:
        return self.wanted.setdefault(recipe.key, recipe).key

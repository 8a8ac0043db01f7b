"""The interface through which the harness reads and edits an agent's set-up in a tree."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from harness.campaign.config import HookEntry
from harness.campaign.records import Offer
from harness.campaign.tree import File, Tree, follow
from harness.common.value import Json


@dataclass(frozen=True)
class Hook:
    event: str
    matcher: str
    action: Json
    """The hook's entry in the settings: `type`, `command` and so on."""

    @property
    def moment(self) -> str:
        return f"{self.event}:{self.matcher}" if self.matcher else self.event

    @property
    def command(self) -> str:
        return str(self.action.get("command", ""))

    def is_picked_by(self, entry: HookEntry) -> bool:
        return (
            entry.event == self.event
            and entry.command in (None, self.command)
            and entry.matcher in (None, self.matcher)
        )


@dataclass(frozen=True)
class FoundLayer:
    name: str
    kind: str
    layer: dict[str, Any]
    """Its keys in probe.yml."""
    notes: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()
    sealed: tuple[str, ...] = ()
    """The paths that no session may see."""
    written: Tree = field(default_factory=dict)
    """The new files of the campaign that the layer refers to."""


class Layout(Protocol):
    """Where one kind of agent keeps its skills, hooks, MCP servers and memory files. A module can be one.

    A function that returns `File | None` gives the new content of a file, or None if it would be empty.
    """

    FOLDER: str
    """The folder that holds most of the set-up."""
    ROOTS: tuple[str, ...]
    """The names of all the folders and files that hold set-up."""
    SETTINGS: str
    """The file that holds the hooks and the environment variables."""
    SERVERS: str
    """The file that holds the MCP servers."""
    PROJECT_VARIABLE: str
    """The variable that gives hooks and servers the path of the workspace."""

    def offer_of(self, tree: Tree) -> Offer: ...

    def hooks_of(self, tree: Tree) -> list[Hook]: ...

    def servers_of(self, tree: Tree) -> dict[str, Json]: ...

    def variables_of(self, tree: Tree) -> Json: ...

    def skills_of(self, tree: Tree) -> dict[str, File]: ...

    def skill_path(self, name: str) -> str: ...

    def memory_of(self, tree: Tree) -> dict[str, File]:
        """Returns the memory files that load at the start, by path."""

    def memory_texts(self, tree: Tree) -> dict[str, str]:
        """Returns the text of those files and of all that they import, by path."""

    def unasked_files(self, tree: Tree) -> dict[str, File]:
        """Returns every file that the agent can be handed without asking for it."""

    def hook_script(self, hook: Hook) -> str | None:
        """Returns the workspace file that the hook plainly runs, if there is one."""

    def is_personal(self, path: str) -> bool:
        """Says whether the file holds one person's settings, which no session may see."""

    def with_sources(self, tree: Tree, paths: Sequence[str]) -> list[str]:
        """Returns a layer's paths, plus those that would still deliver its content without them."""

    def why_unloadable(self, own: Tree, tools: Sequence[str], *, has_skills: bool) -> str | None:
        """Says why the agent would silently ignore part of a layer with these files, if it would."""

    def with_hooks(self, tree: Tree, hooks: Sequence[Hook]) -> File | None: ...

    def with_variables(self, tree: Tree, variables: Json) -> File | None: ...

    def with_servers(self, tree: Tree, servers: Mapping[str, Json]) -> File | None: ...

    def merged_settings(self, first: Tree, second: Tree) -> File | None: ...

    def unattended_settings(self, tree: Tree) -> File | None:
        """Returns the settings without hooks, the choice of API and model, and what would need a person."""


def missing_script(layout: Layout, hook: Hook, tree: Tree) -> str | None:
    script = layout.hook_script(hook)
    return script if script and follow(tree, script) not in tree else None

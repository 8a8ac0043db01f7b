"""The interface through which the harness reads and edits an agent's set-up in a tree."""

import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol

from harness.campaign.config import HookEntry
from harness.campaign.records import Offer
from harness.campaign.tree import Change, File, Tree, follow
from harness.common.text import once
from harness.common.value import Json


@dataclass(frozen=True)
class Hook:
    event: str
    matcher: str
    action: Json
    """The hook's entry in the settings: `type`, `command` and so on."""
    root: str | None = None
    """The folder of the plugin or skill that declares it, or None for a hook in the settings."""

    @property
    def moment(self) -> str:
        return f"{self.event}:{self.matcher}" if self.matcher else self.event

    @property
    def command(self) -> str:
        return str(self.action.get("command", ""))

    @property
    def text(self) -> str:
        """Its command, or else its prompt or address."""
        return str(next((self.action[key] for key in ("command", "prompt", "url") if key in self.action), ""))

    @property
    def id(self) -> str:
        return f"hook {self.root} {self.moment} {self.text} {self.action.get('args', '')}"

    @property
    def title(self) -> str:
        """Its name in a message. A long command goes by the last file that it names, or by its start."""
        text = " ".join(self.text.replace("`", "'").split())
        if len(text) > 40:
            files = re.findall(r"/([\w-]+\.\w+)", text)
            text = files[-1] if files and not text.startswith("#") else f"{text[:39]}…"
        return f"the {self.moment} hook `{text}`"

    def is_picked_by(self, entry: HookEntry) -> bool:
        return (
            entry.event == self.event
            and entry.command in (None, self.command, self.text)
            and entry.matcher in (None, self.matcher)
        )


PartKind = Literal["skill", "command", "subagent", "memory file"]


@dataclass(frozen=True)
class Part:
    """A piece of set-up whose text is for the model to read."""

    kind: PartKind
    name: str
    """The name under which the model meets it. That of a memory file is its path."""
    path: str
    """The file that holds it, with links resolved."""
    body: str
    description: str = ""
    """What the model is told of it before it is called."""
    waits_for: tuple[str, ...] = ()
    """Patterns as in .gitignore. If it has any, it is offered only once a matching file is read."""
    withheld: str = ""
    """Why the agent never offers it to the model, if it does not."""
    flaw: str = ""
    """What is wrong with the way it is written. The agent may make sense of it all the same."""
    hooks: tuple[Hook, ...] = ()
    """The hooks that it starts when it is called."""
    acts: bool = False
    """Whether calling it runs a command, a hook or a subagent."""

    @property
    def id(self) -> str:
        return f"{self.kind} {self.name}"

    @property
    def home(self) -> str:
        """The folder of a skill, or the file of any other part."""
        return (posixpath.dirname(self.path) if self.kind == "skill" else "") or self.path

    @property
    def is_called(self) -> bool:
        return self.kind in ("skill", "command")


@dataclass(frozen=True)
class Plugin:
    name: str
    folder: str
    paths: tuple[str, ...]
    """All that is the plugin's: its folder, or only its own files where that folder is the whole tree."""
    parts: tuple[Part, ...]
    hooks: tuple[Hook, ...]
    servers: Mapping[str, Json]
    """Its MCP servers, by their full names and with its folder filled in."""
    bin: str | None
    sources: Mapping[str, str]
    """The file that declares each hook and server, by the hook's id or the server's name."""

    def server_name(self, name: str) -> str:
        """Returns the full name of a server that is given by its own."""
        return next((full for full in self.servers if full.split(":", 2)[2] == name), name)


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
    brought: Tree = field(default_factory=dict)
    """What its `files` add to the workspace."""
    npm: tuple[str, ...] = ()
    wheels: tuple[str, ...] = ()
    needs_node: bool = False

    def skipped(self, reason: str) -> "FoundLayer":
        """Returns it switched off in every arm, so that it cannot stop the sessions of the other layers."""
        return replace(
            self,
            layer=self.layer | {"skip": reason},
            notes=(f"Skipped: {reason}",),
            packages=(),
            requires=(),
            npm=(),
            wheels=(),
        )

    def noting(self, *notes: str) -> "FoundLayer":
        return replace(self, notes=(*self.notes, *notes))

    def adding(self, key: str, items: Iterable[str]) -> "FoundLayer":
        """Returns it with more items in one of its lists."""
        listed = once([*self.layer.get(key, ()), *items])
        return replace(self, layer=self.layer | {key: listed}) if listed else self


@dataclass(frozen=True)
class Wanted:
    """What `init` is asked for besides the repository's own set-up."""

    skills: Sequence[str] = ()
    plugins: Sequence[str] = ()
    parts: bool = False
    """Whether each part of a plugin is to be a layer."""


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

    def parts_of(self, tree: Tree) -> list[Part]:
        """Returns the skills, commands, subagents and memory files, without those of plugins."""

    def plugins_among(self, tree: Tree, roots: Iterable[str]) -> list[str]:
        """Returns the folders of the plugins that a layer with these paths means to bring."""

    def plugin_at(self, tree: Tree, folder: str) -> Plugin: ...

    def plugin_with(
        self, tree: Tree, plugin: Plugin, hooks: Sequence[Hook], servers: Iterable[str]
    ) -> Change:
        """Returns the change that makes a plugin load cleanly, with only these hooks and servers."""

    def places(self, root: str | None) -> dict[str, str]:
        """Returns the folders that variables name, for what the plugin or skill at `root` runs."""

    def why_idle(self, hook: Hook, tools: Sequence[str]) -> str | None:
        """Says why a hook can never fire in a session with these tools, if it cannot."""

    def imports_of(self, tree: Tree, path: str) -> dict[str, int]:
        """Returns the paths that a memory file imports, there or not, each with its number of steps."""

    def hooks_of(self, tree: Tree) -> list[Hook]: ...

    def servers_of(self, tree: Tree) -> dict[str, Json]: ...

    def variables_of(self, tree: Tree) -> Json: ...

    def skill_path(self, name: str) -> str: ...

    def memory_texts(self, tree: Tree) -> dict[str, str]:
        """Returns the text of the memory files that load at the start and of their imports, by path."""

    def unasked_files(self, tree: Tree, parts: Iterable[Part]) -> dict[str, File]:
        """Returns every file that the agent can be handed without asking for it."""

    def hook_script(self, hook: Hook) -> str | None:
        """Returns the workspace file that the hook plainly runs, if there is one."""

    def is_personal(self, path: str) -> bool:
        """Says whether the file holds one person's settings, which no session may see."""

    def with_sources(self, tree: Tree, paths: Sequence[str]) -> list[str]:
        """Returns a layer's paths, plus those that would still deliver its content without them."""

    def why_unloadable(self, own: Tree, offer: Offer, tools: Sequence[str]) -> str | None:
        """Says why the agent would silently ignore part of a layer with these files, if it would."""

    def with_hooks(self, tree: Tree, hooks: Sequence[Hook]) -> File | None: ...

    def with_variables(self, tree: Tree, variables: Json) -> File | None: ...

    def with_servers(self, tree: Tree, servers: Mapping[str, Json]) -> File | None: ...

    def merged_settings(self, first: Tree, second: Tree) -> File | None: ...

    def unattended_settings(self, tree: Tree) -> File | None:
        """Returns the settings without hooks, the choice of API and model, and what would need a person."""


def is_agents_own(layout: Layout, path: str) -> bool:
    """Says whether a path is, or lies in, one of the agent's own files or folders, at any depth."""
    return not set(layout.ROOTS).isdisjoint(path.split("/"))


def missing_script(layout: Layout, hook: Hook, tree: Tree) -> str | None:
    script = layout.hook_script(hook)
    return script if script and follow(tree, script) not in tree else None

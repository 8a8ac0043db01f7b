"""Finds plugins: the repository itself, those of its marketplace and its settings, and those asked for."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness.agents.claude_code import layout
from harness.agents.claude_code.find_programs import hook_entries, own_files, placed_servers
from harness.agents.claude_code.parts import skills_in
from harness.agents.claude_code.plugins import INSTALLED, MANIFEST, ROOT_VARIABLE, inside, plugin_at
from harness.agents.claude_code.settings import SETTINGS, json_file, read_json
from harness.campaign.tree import File, Tree, follow, is_under, split
from harness.common.errors import Refused
from harness.common.text import once, plural, some
from harness.common.value import Json
from harness.workspace.disk import placed, read_source, source_name
from harness.workspace.layout import FoundLayer, Plugin
from harness.workspace.programs import hook_command, server_command, serves_the_project

MARKETPLACE = ".claude-plugin/marketplace.json"
_COMPONENTS = ("skills", "commands", "agents", "hooks", "mcpServers")


@dataclass(frozen=True)
class _PluginSource:
    """Where a plugin is to be found. `files` is empty for one that loads where it lies in the tree."""

    folder: str
    files: dict[str, str] = field(default_factory=dict)
    brought: Tree = field(default_factory=dict)
    written: Tree = field(default_factory=dict)


class PluginFinder:
    def __init__(self, tree: Tree, root: Path, folder: Path) -> None:
        self._tree, self._root, self._folder = tree, root, folder
        self.notes: list[str] = []
        """A sentence for each plugin that could not become a layer."""

    def layers(self, given: Sequence[str], *, parts: bool) -> list[FoundLayer]:
        tree = self._tree
        skills = (
            posixpath.dirname(follow(tree, path)) for path in skills_in(tree, ".claude/skills").values()
        )
        sources = [_PluginSource(at) for at in (".", *skills) if inside(at, MANIFEST) in tree]
        for path, find in ((MARKETPLACE, lambda: self._market(self._folder)), (SETTINGS, self._enabled)):
            try:
                sources += find()
            except (Refused, AttributeError, TypeError) as error:
                cause = error if isinstance(error, Refused) else "it is not laid out as Claude Code expects."
                self.notes.append(f"The plugins of {path} could not be read: {cause}")
        asked = [source for path in given for source in self._given(Path(path))]
        found: dict[str, list[FoundLayer]] = {}
        folders = set()
        for source in (*sources, *asked):
            folders.add(source.folder)
            try:
                whole = {**tree, **source.brought}
                plugin = plugin_at(whole, source.folder)
                if not (plugin.parts or plugin.hooks or plugin.servers or plugin.bin):
                    raise Refused("it has no skill, command, subagent, hook, MCP server or `bin`.")
                layers = _part_layers(whole, plugin) if parts else iter([_whole_layer(whole, plugin)])
                found.setdefault(plugin.name, [_from_source(layer, source) for layer in layers])
            except Refused as error:
                if source in asked:
                    raise Refused(f"--plugin {posixpath.basename(source.folder)}: {error}") from None
                self.notes.append(f"The plugin in {source.folder} is no layer: {error}")
        others = (
            posixpath.dirname(posixpath.dirname(path)) for path in tree if path.endswith(f"/{MANIFEST}")
        )
        if rest := [path for path in others if not is_under(path, folders - {"."})]:
            self.notes.append(
                f"Nothing enables the plugins in {some(rest)}. To test one, give it with `--plugin`."
            )
        return [layer for layers in found.values() for layer in layers]

    def _given(self, path: Path) -> list[_PluginSource]:
        path = Path(os.path.abspath(path.expanduser()))
        if not path.is_dir():
            raise Refused(f"--plugin: {path} is not a folder.")
        return (not (path / MANIFEST).is_file() and self._market(path)) or [
            self._at(path, {"name": path.name})
        ]

    def _market(self, folder: Path, only: str | None = None) -> list[_PluginSource]:
        """Returns the plugins that the marketplace in a folder keeps in that folder."""
        if not (path := folder / MARKETPLACE).is_file():
            return []
        market = read_json({MARKETPLACE: File(path.read_bytes())}, MARKETPLACE)
        entries = [
            e for e in market.get("plugins") or () if isinstance(e, dict) and only in (None, e.get("name"))
        ]
        base = folder / str((market.get("metadata") or {}).get("pluginRoot", "."))
        sources, elsewhere = [], []
        for entry in entries:
            source = entry.get("source")
            homes = [
                at / source for at in (folder, base) if isinstance(source, str) and (at / source).is_dir()
            ]
            # A marketplace cannot name a folder outside its own.
            if homes and homes[0].resolve().is_relative_to(folder.resolve()):
                sources.append(self._at(Path(os.path.abspath(homes[0])), entry))
            else:
                elsewhere.append(str(entry.get("name")))
        if elsewhere and only is None:
            self.notes.append(
                f"The marketplace keeps {plural(len(elsewhere), 'plugin')} elsewhere: {some(elsewhere)}. "
                "To test one, check it out and give it with `--plugin`."
            )
        return sources

    def _enabled(self) -> Iterator[_PluginSource]:
        settings = read_json(self._tree, SETTINGS)
        enabled, markets = (settings.get(key) or {} for key in ("enabledPlugins", "extraKnownMarketplaces"))
        for id in (id for id, is_on in enabled.items() if is_on) if isinstance(enabled, dict) else ():
            name, _, market = id.partition("@")
            source = markets.get(market, {}).get("source", {})
            local = str(source.get("path", ".")) if source.get("source") in ("directory", "file") else "."
            home = self._folder / os.path.expanduser(local.removesuffix(MARKETPLACE) or ".")
            if found := self._market(home, name) or [self._at(at, {"name": name}) for at in _installed(id)]:
                yield found[0]
            else:
                self.notes.append(
                    f"The settings enable the plugin {id}, which is not installed, so no session has it. "
                    "Install it and run `init` again, or give its folder with `--plugin`."
                )

    def _at(self, path: Path, entry: Json) -> _PluginSource:
        """`entry` is the plugin's entry in a marketplace, which stands in for a manifest that it lacks."""
        has_manifest = (path / MANIFEST).is_file()
        declared = {key: entry[key] for key in _COMPONENTS if key in entry}
        name = re.sub(r"[^\w-]+", "-", str(entry.get("name") or path.name))
        if path.is_relative_to(self._folder):
            folder = str(path.relative_to(self._folder))
            if split(self._tree, [folder])[0] and (has_manifest or (not declared and name == path.name)):
                return _PluginSource(folder)
        folder, sources = f"{INSTALLED}/{name}", {".": path}
        if not has_manifest and (declared or path == self._folder):
            # Several such plugins may share one folder, so each takes only what its entry lists.
            values = [
                item
                for value in declared.values()
                for item in (value if isinstance(value, list) else [value])
            ]
            listed = [item for item in values if isinstance(item, str)] or [
                "skills",
                "commands",
                "agents",
                "hooks",
            ]
            named = {inside(".", item): (path / item).resolve() for item in listed if (path / item).exists()}
            sources = {item: at for item, at in named.items() if at.is_relative_to(path.resolve())}
        files = {inside(folder, item): source_name(at, self._root) for item, at in sources.items()}
        brought = {
            p: f
            for item, at in sources.items()
            for p, f in placed(read_source(at), inside(folder, item)).items()
        }
        if has_manifest or not (manifest := json_file({"name": name} | declared)):
            return _PluginSource(folder, files, brought)
        at, kept = inside(folder, MANIFEST), f".headwater/plugins/{name}.json"
        return _PluginSource(folder, files | {at: kept}, brought | {at: manifest}, {kept: manifest})


def _installed(id: str) -> list[Path]:
    """Returns the folders in which the user's Claude Code has installed a plugin."""
    index = Path(
        os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude", "plugins/installed_plugins.json"
    )
    if not index.is_file():
        return []
    entries = read_json({str(index): File(index.read_bytes())}, str(index)).get("plugins", {}).get(id, [])
    paths = (entry.get("installPath") for entry in (entries if isinstance(entries, list) else [entries]))
    return [Path(path) for path in paths if path and Path(path).is_dir()]


def _from_source(piece: FoundLayer, source: _PluginSource) -> FoundLayer:
    layer = {"plugin": source.folder} | ({"files": source.files} if source.files else {}) | piece.layer
    return replace(piece, layer=layer, brought=source.brought, written=source.written)


def _whole_layer(tree: Tree, plugin: Plugin) -> FoundLayer:
    paths = list(plugin.paths)
    links = (path for path, file in tree.items() if file.kind == "symlink" and not is_under(path, paths))
    paths += [link for link in links if is_under(follow(tree, link), paths)]
    if plugin.folder == ".":
        commands = [hook_command(tree, layout, hook) for hook in plugin.hooks]
        commands += [server_command(tree, layout, entry, ".") for entry in plugin.servers.values()]
        mentions = (
            m for part in plugin.parts for m in re.findall(rf"{ROOT_VARIABLE}\}}?/([\w./-]*\w)", part.body)
        )
        used = (
            path for path in once((*mentions, "bin")) if follow(tree, path) in tree or split(tree, [path])[0]
        )
        paths += [
            path for command in commands for path in own_files(tree, command) if not is_under(path, paths)
        ]
        paths += [path for path in used if not is_under(path, paths) and not _holds_the_project(tree, path)]
        paths = [path for path in paths if not is_under(path, set(paths) - {path})]
    counts = [plural(n, kind) for kind, n in _counts(plugin).items() if n]
    piece = FoundLayer(plugin.name, "plugin", {"paths": once(paths)}, (f"It has {', '.join(counts)}.",))
    scripts = once(path for hook in plugin.hooks for path in hook_command(tree, layout, hook).scripts)
    if shared := [path for path in scripts if not is_under(path, paths)]:
        piece = piece.noting(f"The project uses {some(shared)} too, so every arm has that.")
    return placed_servers(piece, plugin.servers)


def _holds_the_project(tree: Tree, path: str) -> bool:
    return any(serves_the_project(tree, layout, each) for each in split(tree, [path])[0])


def _counts(plugin: Plugin) -> dict[str, int]:
    kinds = {
        kind: sum(part.kind == kind for part in plugin.parts) for kind in ("skill", "command", "subagent")
    }
    return kinds | {
        "hook": len(plugin.hooks),
        "MCP server": len(plugin.servers),
        "bin folder": bool(plugin.bin),
    }


def _part_layers(tree: Tree, plugin: Plugin) -> Iterator[FoundLayer]:
    for part in plugin.parts:
        home = part.path if part.home == plugin.folder else part.home
        yield FoundLayer(part.name.replace(":", "/"), f"plugin's {part.kind}", {"paths": [home]})
    for hook, entry in hook_entries(plugin.hooks):
        command = hook_command(tree, layout, hook)
        name = f"{plugin.name}/{Path(command.scripts[0]).stem if command.scripts else hook.event}"
        piece = FoundLayer(name, "plugin's hook", {"hooks": [entry]})
        yield piece.adding(
            "paths", (p for p in own_files(tree, command) if is_under(p, [inside(plugin.folder, "hooks")]))
        )
    for full, server in plugin.servers.items():
        name = full.split(":", 2)[2]
        piece = FoundLayer(f"{plugin.name}/{name}", "plugin's MCP server", {"servers": [name]})
        yield placed_servers(piece, {full: server})
    if plugin.bin:
        yield FoundLayer(f"{plugin.name}/bin", "plugin's programs", {"paths": [plugin.bin]})

"""Reads a plugin's folder as Claude Code does, and trims it to what an arm has of it."""

import json
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from harness.agents.claude_code.parts import pages_in, read_markdown, read_part, skills_in, subagent_name
from harness.agents.claude_code.settings import hook_settings, hooks_in, json_file, read_json, servers_in
from harness.campaign.tree import Change, File, Tree, follow, is_under, paths_under
from harness.common.errors import Refused
from harness.common.text import once
from harness.common.value import Json
from harness.sandbox.protocol import HOME, WORKSPACE
from harness.workspace.layout import Hook, Part, Plugin

MANIFEST = ".claude-plugin/plugin.json"
INSTALLED = ".claude/plugins"
"""Where a workspace holds the plugins that come from elsewhere."""
ROOT_VARIABLE = "CLAUDE_PLUGIN_ROOT"
_USUAL = {
    "skills": "skills",
    "commands": "commands",
    "agents": "agents",
    "hooks": "hooks/hooks.json",
    "mcpServers": ".mcp.json",
}
_IN_A_FOLDER_OF_PLUGINS = re.compile(rf"(\.claude/(?:plugins|skills)/[^/]+)/{re.escape(MANIFEST)}")


def inside(folder: str, path: str) -> str:
    return posixpath.normpath(f"{folder}/{path}")


def plugins_among(tree: Tree, roots: Iterable[str]) -> list[str]:
    """An example plugin that lies deep in a folder of documents is not among them."""
    listed = list(roots)
    own = [
        follow(tree, root) for root in listed if root != "." and follow(tree, f"{root}/{MANIFEST}") in tree
    ]
    held = (_IN_A_FOLDER_OF_PLUGINS.fullmatch(path) for path in tree if path.endswith(MANIFEST))
    found = once([*own, *(match[1] for match in held if match and is_under(match[0], listed))])
    # A layer may hold copies of its plugin that were made for other agents.
    names = [read_json(tree, inside(folder, MANIFEST)).get("name") for folder in found]
    return [folder for at, folder in enumerate(found) if names.index(names[at]) == at]


def plugin_at(tree: Tree, folder: str) -> Plugin:
    manifest = read_json(tree, inside(folder, MANIFEST))
    name = str(manifest.get("name") or posixpath.basename(inside(WORKSPACE, folder)))
    hooks = {
        hook.id: (hook, path)
        for path, events in _declared(tree, folder, manifest, "hooks")
        for hook in hooks_in(events, path, folder)
    }
    servers = {
        f"plugin:{name}:{server}": (_filled_in(entry, name, folder, manifest), path)
        for path, entries in _declared(tree, folder, manifest, "mcpServers")
        for server, entry in servers_in(entries, path).items()
    }
    bin = inside(folder, "bin")
    return Plugin(
        name,
        folder,
        (folder,) if folder != "." else tuple(_own_paths(tree, manifest)),
        tuple({part.id: part for part in _parts(tree, folder, manifest, name)}.values()),
        tuple(hook for hook, _ in hooks.values()),
        {server: entry for server, (entry, _) in servers.items()},
        bin if any("/" not in path for path in paths_under(tree, bin)) else None,
        {id: path for id, (_, path) in hooks.items()} | {id: path for id, (_, path) in servers.items()},
    )


def _listed(manifest: Json, key: str) -> list[Any]:
    value = manifest.get(key)
    return [] if value is None else value if isinstance(value, list) else [value]


def _exists(tree: Tree, path: str) -> bool:
    return path == "." or follow(tree, path) in tree or any(paths_under(tree, path))


def _own_paths(tree: Tree, manifest: Json) -> list[str]:
    named = (inside(".", path) for key in _USUAL for path in _listed(manifest, key) if isinstance(path, str))
    skills = [
        posixpath.dirname(path) for path in tree if is_under(path, ["skills"]) and path.endswith("/SKILL.md")
    ]
    paths = [".claude-plugin", "SKILL.md", "hooks/hooks.json", ".mcp.json"]
    for folder in ("skills", "commands", "agents"):
        # In an ordinary project such a folder may hold code as well.
        rest = (f"{folder}/{path}" for path in paths_under(tree, folder))
        is_mixed = any(not path.endswith((".md", ".toml")) and not is_under(path, skills) for path in rest)
        paths += (
            [folder] if not is_mixed else skills if folder == "skills" else pages_in(tree, folder).values()
        )
    paths = once([*paths, *(path for path in named if path not in _USUAL.values())])
    return [p for p in paths if p != "." and _exists(tree, p) and not is_under(p, set(paths) - {p, "."})]


def _declared(tree: Tree, folder: str, manifest: Json, key: str) -> Iterator[tuple[str, Any]]:
    """Yields each file that declares hooks or servers, with what it declares."""
    for item in (f"./{_USUAL[key]}", *_listed(manifest, key)):
        if not isinstance(item, str):
            yield inside(folder, MANIFEST), item.get(key, item) if isinstance(item, dict) else item
        elif item.endswith(".json") and (path := follow(tree, inside(folder, item))) in tree:
            content = read_json(tree, path)
            yield path, content.get(key, content if key == "mcpServers" else None)


def _filled_in(entry: Json, name: str, folder: str, manifest: Json) -> Json:
    """Returns a server's entry as Claude Code completes it for a plugin."""
    places = {
        ROOT_VARIABLE: inside(WORKSPACE, folder),
        "CLAUDE_PLUGIN_DATA": f"{HOME}/{INSTALLED}/data/{name}-inline",
    }
    options = manifest.get("userConfig")
    values = places | {
        f"user_config.{key}": str(option.get("default", f"${{{key.upper()}}}"))
        for key, option in (options.items() if isinstance(options, dict) else ())
        if isinstance(option, dict)
    }
    text = re.sub(
        r"\$\{([\w.]+)(:-[^}]*)?\}",
        lambda match: json.dumps(values[match[1]])[1:-1] if match[1] in values else match[0],
        json.dumps(entry),
    )
    filled: Json = json.loads(text)
    return filled | {"env": places | filled.get("env", {})} if "command" in filled else filled


def _parts(tree: Tree, folder: str, manifest: Json, plugin: str) -> Iterator[Part]:
    for name, path in _skills(tree, folder, manifest):
        yield read_part(tree, "skill", f"{plugin}:{name}", path, folder)
    for name, path in _pages(tree, folder, manifest, "commands"):
        yield read_part(tree, "command", f"{plugin}:{name}", path, folder)
    for name, path in _pages(tree, folder, manifest, "agents"):
        *above, own = name.split(":")
        name = ":".join([plugin, *above, subagent_name(tree, path) or own])
        yield read_part(tree, "subagent", name, path, folder)


def _skills(tree: Tree, folder: str, manifest: Json) -> Iterator[tuple[str, str]]:
    """The folders that the manifest names come on top of the usual one."""
    usual = skills_in(tree, inside(folder, "skills"))
    yield from usual.items()
    named = [inside(folder, str(path)) for path in _listed(manifest, "skills")]
    if not usual and "skills" not in manifest and not _is_project_skill(tree, folder):
        named = [folder]
    for home in named:
        if (path := inside(home, "SKILL.md")) in usual.values():
            continue
        if follow(tree, path) in tree:
            yield read_markdown(tree[follow(tree, path)]).text("name") or posixpath.basename(home), path
        elif home != folder or "skills" in manifest:
            yield from skills_in(tree, home).items()


def _is_project_skill(tree: Tree, folder: str) -> bool:
    skills = skills_in(tree, ".claude/skills").values()
    return inside(folder, "SKILL.md") in {follow(tree, path) for path in skills}


def _pages(tree: Tree, folder: str, manifest: Json, key: str) -> Iterator[tuple[str, str]]:
    """The commands or subagents that the manifest names take the place of the usual folder."""
    for item in _listed(manifest, key) or [_USUAL[key]]:
        if isinstance(item, dict):
            sources = {name: each.get("source", "") for name, each in item.items() if isinstance(each, dict)}
            paths = {name: inside(folder, source) for name, source in sources.items()}
            yield from ((name, path) for name, path in paths.items() if follow(tree, path) in tree)
        elif follow(tree, path := inside(folder, str(item))) in tree:
            yield posixpath.basename(path).removesuffix(".md"), path
        else:
            yield from pages_in(tree, path).items()


def plugin_with(tree: Tree, plugin: Plugin, hooks: Sequence[Hook], servers: Iterable[str]) -> Change:
    folder, path = plugin.folder, inside(plugin.folder, MANIFEST)
    before, kept = read_json(tree, path), set(servers)
    if path in tree and not before.get("name"):
        raise Refused(f'{path} has no "name", so Claude Code would not load the plugin.')
    # A path that leads nowhere is an error to Claude Code, and other plugins are the arm's to choose.
    manifest = {key: value for key, value in before.items() if key != "dependencies"}
    for key in _USUAL.keys() & before.keys():
        listed = _listed(before, key)
        there = [item for item in listed if not isinstance(item, str) or _exists(tree, inside(folder, item))]
        manifest[key] = before[key] if there == listed else there
    if _is_project_skill(tree, folder):
        # Otherwise the model would be offered that skill twice.
        manifest.setdefault("skills", [])
    change: dict[str, File | None] = {}
    if len(hooks) < len(plugin.hooks):
        change |= dict.fromkeys(plugin.sources[hook.id] for hook in plugin.hooks)
        manifest["hooks"] = hook_settings(hooks)
    if plugin.servers.keys() - kept:
        change |= dict.fromkeys(plugin.sources[name] for name in plugin.servers)
        manifest["mcpServers"] = {n.split(":", 2)[2]: e for n, e in plugin.servers.items() if n in kept}
    return change | {path: json_file({"name": plugin.name} | manifest)} if manifest != before else change

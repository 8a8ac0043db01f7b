"""Finds Claude Code's set-up in a repository, for `init`. This module is a `Discovery`."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness.agents.claude_code.find_plugins import PluginFinder
from harness.agents.claude_code.find_programs import find_hooks, find_servers
from harness.agents.claude_code.layout import ROOTS, SERVERS, SETTINGS, imports_in, imports_of
from harness.agents.claude_code.parts import pages_in, read_markdown, skills_in
from harness.agents.claude_code.plugins import MANIFEST
from harness.campaign.tree import File, Tree, folders, follow, is_under, parents
from harness.common.errors import Refused
from harness.common.text import once
from harness.common.value import Json
from harness.workspace.disk import placed, read_file, read_folder, read_source, source_name
from harness.workspace.layout import FoundLayer, Wanted

_SET_UP = (SETTINGS, SERVERS, "CLAUDE.md", "AGENTS.md", ".claude/CLAUDE.md")


_SET_UP_FOLDERS = tuple(f".claude/{name}" for name in ("skills", "commands", "agents", "rules", "hooks"))
_MEMORY_NAMES = ("CLAUDE.md", "AGENTS.md")
_FOR_PEOPLE = re.compile(r"(README|CONTRIBUTING)(\.\w+)?", re.IGNORECASE)


def is_project_root(folder: Path) -> bool:
    return any((folder / mark).exists() for mark in (SETTINGS, SERVERS, ".claude/skills", MANIFEST))


def find_layers(tree: Tree, root: Path, folder: Path, wanted: Wanted) -> tuple[list[FoundLayer], list[str]]:
    prefix = "" if folder == root else f"{folder.relative_to(root)}/"
    finder = PluginFinder(tree, root, folder)
    plugins = finder.layers(wanted.plugins, parts=wanted.parts)
    homes = {piece.layer["plugin"] for piece in plugins}
    pieces = [
        *find_skills(tree, folder, prefix),
        *(given_skill(source, root, tree) for source in wanted.skills),
        *find_memory(tree, folder, prefix),
        *(() if "." in homes else find_servers(tree, folder)),
        *find_hooks(tree),
    ]
    # What lies in a plugin's folder goes with the plugin.
    claimed = [path for piece in plugins for path in piece.layer.get("paths", ())]
    claimed += [] if wanted.parts else list(homes - {"."})
    own = [piece for piece in pieces if not _lies_in(tree, piece, claimed)]
    return [*plugins, *own], [*_left_out(folder), *finder.notes]


def _lies_in(tree: Tree, piece: FoundLayer, paths: Sequence[str]) -> bool:
    own = [follow(tree, path) for path in piece.layer.get("paths", ())]
    holds = piece.kind == "skill" and any(f"{path}/SKILL.md" in paths for path in own)
    return piece.kind != "hook" and bool(own) and (holds or all(is_under(path, paths) for path in own))


def read_tree(folder: Path) -> dict[str, File]:
    """Reads a repository's files, with any agent set-up that git ignores."""
    tree = read_folder(folder)
    nested = sorted(f"{inner}/{name}" for inner in folders(tree) for name in _MEMORY_NAMES)
    for name in (*_SET_UP, *_SET_UP_FOLDERS, *nested):
        path = folder / name
        if path.parent.is_symlink() or not path.exists():
            continue
        if path.is_symlink() or path.is_file():
            tree[name] = read_file(path)
            continue
        tree |= placed(read_folder(path), name)
        for skill in path.glob("*/SKILL.md"):
            if f"{name}/{skill.parent.name}/SKILL.md" not in tree:
                own = (
                    {"": read_file(skill.parent)} if skill.parent.is_symlink() else read_folder(skill.parent)
                )
                tree |= placed(own, f"{name}/{skill.parent.name}")
    return tree


def _left_out(folder: Path) -> Iterator[str]:
    for name in (".claude/settings.local.json", "CLAUDE.local.md"):
        if (folder / name).exists():
            yield f"{name} is personal, and no session loads it. To test it, copy it to the shared file."
    top = next(at for at in (folder, *folder.parents) if (at / ".git").exists())
    for above in (at for at in folder.parents if at.is_relative_to(top)):
        if names := [name for name in ROOTS if (above / name).exists()]:
            yield f"Sessions do not see {', '.join(names)} in {above}. Add them under `files`."
    for path in sorted(folder.glob(".claude/skills/*")):
        if not path.exists():
            yield f"{path.relative_to(folder)} is a link to nothing, so it is not a layer."


def find_skills(tree: Tree, folder: Path, prefix: str) -> Iterator[FoundLayer]:
    """Yields a layer for each skill, command and subagent. `prefix` leads from the root to `folder`."""
    homes = {match[0] for path in tree if (match := re.match(r"(.*/)?\.claude/skills(?=/|$)", path))}
    for home in sorted({".claude/skills", *homes}, key=lambda home: (len(home), home)):
        for skill in sorted((folder / home).glob("*/SKILL.md")):
            path = f"{home}/{skill.parent.name}"
            yield _piece(skill.parent.name, "skill", tree, [path], folder, prefix)
    for path in _markdown_under(tree, ".claude/commands"):
        name = path.removeprefix(".claude/commands/").removesuffix(".md")
        yield _piece(name, "slash command", tree, [path], folder, prefix)
    for path in pages_in(tree, ".claude/agents").values():
        # A page with no front matter is a note for people.
        if read_markdown(tree[follow(tree, path)]).fields:
            yield _piece(Path(path).stem, "subagent", tree, [path], folder, prefix)


def given_skill(source: str, root: Path, tree: Tree) -> FoundLayer:
    path = Path(os.path.abspath(os.path.expanduser(source)))
    path = path.parent if path.name == "SKILL.md" else path
    if not (path / "SKILL.md").is_file():
        raise Refused(f"--skill: there is no SKILL.md in {path}.")
    if path.name in skills_in(tree, ".claude/skills"):
        raise Refused(f"--skill: the repository has a skill named {path.name} already.")
    home = f".claude/skills/{path.name}"
    layer = {"files": {home: source_name(path, root)}}
    return FoundLayer(path.name, "personal skill", layer, brought=placed(read_source(path), home))


def find_memory(tree: Tree, folder: Path, prefix: str) -> Iterator[FoundLayer]:
    own = [
        path for path in tree if posixpath.basename(path) in _MEMORY_NAMES and "/skills/" not in f"/{path}"
    ]
    own.sort(key=lambda path: (path.count("/"), not path.endswith("CLAUDE.md"), path))
    rules = _markdown_under(tree, ".claude/rules")
    groups: list[list[str]] = []
    for path in (path for path in (*own, *rules) if (folder / path).is_file()):
        group = [path, *_companions(tree, path)]
        reached = {follow(tree, member) for member in group}
        joined = [other for other in groups if reached & {follow(tree, member) for member in other}]
        groups = [other for other in groups if other not in joined]
        groups.append(once([*(member for other in joined for member in other), *group]))
    for group in groups:
        name = group[0].removeprefix(".claude/rules/").removesuffix(".md") if group[0] in rules else group[0]
        piece = _piece(name, "memory", tree, group, folder, prefix)
        read = {follow(tree, path) for path in (group[0], *imports_of(tree, group[0]))}
        unread = (path for path in group if path.endswith("AGENTS.md") and follow(tree, path) not in read)
        yield piece.noting(
            *(
                f"{path} goes with it: Claude Code loads it only where there is no CLAUDE.md."
                for path in unread
            )
        )


def _piece(name: str, kind: str, tree: Tree, members: list[str], folder: Path, prefix: str) -> FoundLayer:
    layer = _layer(tree, members, prefix)
    linked = (placed(read_source(folder / path), path) for path in layer.get("files", ()))
    return FoundLayer(
        name, kind, layer, brought={path: file for files in linked for path, file in files.items()}
    )


def _markdown_under(tree: Tree, folder: str) -> list[str]:
    real = follow(tree, folder)
    inside = (path for path in tree if is_under(path, [real]) and path.endswith(".md"))
    return sorted(folder + path[len(real) :] for path in inside)


def _companions(tree: Tree, path: str) -> list[str]:
    """Returns the agents' files that a memory file imports, and the file beside it with the other name.

    Claude Code loads an AGENTS.md where there is no CLAUDE.md, so it would stand in for one that is off.
    """
    found: list[str] = []
    waiting = [path]
    while waiting:
        at = waiting.pop()
        if (file := tree.get(follow(tree, at))) is None:
            continue
        here = posixpath.dirname(at)
        twins = (posixpath.join(here, name) for name in _MEMORY_NAMES)
        for other in (
            *filter(_is_for_agents, imports_in(file.text, {here})),
            *(twins if posixpath.basename(at) in _MEMORY_NAMES else ()),
        ):
            if follow(tree, other) in tree and other not in (path, *found):
                found.append(other)
                waiting.append(other)
    return found


def _is_for_agents(path: str) -> bool:
    return bool(re.search(r"(^|/)\.?(claude|agents?|gemini)([./_-]|$)", path, re.IGNORECASE))


def _layer(tree: Tree, members: list[str], prefix: str) -> Json:
    """Returns a layer's keys. A link goes with its target, or the control arm could still read the text."""
    paths, files = [], {}
    for member in members:
        target = follow(tree, member)
        if not any(is_under(path, [target]) for path in tree):
            files[member] = prefix + member
            continue
        if not any(parent in tree for parent in parents(member)):
            paths.append(member)
        if not _FOR_PEOPLE.fullmatch(target):
            paths.append(target)
    links = (path for path, file in tree.items() if file.kind == "symlink" and not is_under(path, paths))
    paths += [link for link in links if is_under(follow(tree, link), paths)]
    return {key: value for key, value in (("paths", once(paths)), ("files", files)) if value}

"""Finds Claude Code's set-up in a repository, for `init`. This module is a `Discovery`."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness.agents.claude_code.find_programs import find_hooks, find_servers
from harness.agents.claude_code.layout import ROOTS, SERVERS, SETTINGS, imports_in, read_json, skills_of
from harness.campaign.tree import File, Tree, follow, is_under, parents
from harness.common.errors import Refused
from harness.common.text import once
from harness.workspace.disk import placed, read_file, read_folder
from harness.workspace.layout import FoundLayer

_SET_UP = (SETTINGS, SERVERS, "CLAUDE.md", "AGENTS.md", ".claude/CLAUDE.md")


_SET_UP_FOLDERS = tuple(f".claude/{name}" for name in ("skills", "commands", "rules", "hooks"))
_MEMORY_NAMES = ("CLAUDE.md", "AGENTS.md")
_FOR_PEOPLE = re.compile(r"(README|CONTRIBUTING)(\.\w+)?", re.IGNORECASE)


def is_project_root(folder: Path) -> bool:
    return any((folder / mark).exists() for mark in (SETTINGS, SERVERS, ".claude/skills"))


def find_layers(tree: Tree, root: Path, folder: Path, skills: Sequence[str]) -> list[FoundLayer]:
    prefix = "" if folder == root else f"{folder.relative_to(root)}/"
    return [
        *find_skills(tree, folder, prefix),
        *(given_skill(source, root, tree) for source in skills),
        *find_memory(tree, folder, prefix),
        *find_servers(tree, folder),
        *find_hooks(tree),
    ]


def read_tree(folder: Path) -> dict[str, File]:
    """Reads a repository's files, with any agent set-up that git ignores."""
    tree = read_folder(folder)
    for name in (*_SET_UP, *_SET_UP_FOLDERS):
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


def left_out(tree: Tree, folder: Path) -> Iterator[str]:
    for name in (".claude/settings.local.json", "CLAUDE.local.md"):
        if (folder / name).exists():
            yield f"{name} is personal, and no session loads it. To test it, copy it to the shared file."
    top = next(at for at in (folder, *folder.parents) if (at / ".git").exists())
    for above in (at for at in folder.parents if at.is_relative_to(top)):
        if names := [name for name in ROOTS if (above / name).exists()]:
            yield f"Sessions do not see {', '.join(names)} in {above}. Add them under `files`."
    if any(path.startswith(".claude/agents/") for path in tree):
        yield "To test the subagents in .claude/agents, give them a layer and add Agent to `agent.tools`."
    if read_json(tree, SETTINGS).get("enabledPlugins"):
        yield "Plugins are not installed in the sandbox. Give a plugin's skill with `--skill FOLDER`."
    for path in sorted(folder.glob(".claude/skills/*")):
        if not path.exists():
            yield f"{path.relative_to(folder)} is a link to nothing, so it is not a layer."


def find_skills(tree: Tree, folder: Path, prefix: str) -> Iterator[FoundLayer]:
    """Yields a layer for each skill and command. `prefix` leads from the campaign's root to `folder`."""
    homes = {match[0] for path in tree if (match := re.match(r"(.*/)?\.claude/skills(?=/|$)", path))}
    for home in sorted({".claude/skills", *homes}, key=lambda home: (len(home), home)):
        for skill in sorted((folder / home).glob("*/SKILL.md")):
            path = f"{home}/{skill.parent.name}"
            yield FoundLayer(skill.parent.name, "skill", _layer(tree, [path], prefix))
    for path in _markdown_under(tree, ".claude/commands"):
        name = path.removeprefix(".claude/commands/").removesuffix(".md")
        yield FoundLayer(name, "slash command", _layer(tree, [path], prefix))


def given_skill(source: str, root: Path, tree: Tree) -> FoundLayer:
    path = Path(os.path.abspath(os.path.expanduser(source)))
    path = path.parent if path.name == "SKILL.md" else path
    if not (path / "SKILL.md").is_file():
        raise Refused(f"--skill: there is no SKILL.md in {path}.")
    if path.name in skills_of(tree):
        raise Refused(f"--skill: the repository has a skill named {path.name} already.")
    if path.is_relative_to(root):
        source = str(path.relative_to(root))
    else:
        source = f"~/{path.relative_to(Path.home())}" if path.is_relative_to(Path.home()) else str(path)
    return FoundLayer(path.name, "personal skill", {"files": {f".claude/skills/{path.name}": source}})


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
        unloaded = name == "AGENTS.md" and "CLAUDE.md" in tree
        notes = ("Claude Code loads it only where CLAUDE.md is off.",) if unloaded else ()
        yield FoundLayer(name, "memory", _layer(tree, group, prefix), notes)


def _markdown_under(tree: Tree, folder: str) -> list[str]:
    real = follow(tree, folder)
    inside = (path for path in tree if is_under(path, [real]) and path.endswith(".md"))
    return sorted(folder + path[len(real) :] for path in inside)


def _companions(tree: Tree, path: str) -> list[str]:
    """Returns the agents' files that a memory file imports, and any copy of it under the other name."""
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
            *(twin for twin in twins if tree.get(twin) == file),
        ):
            if follow(tree, other) in tree and other not in (path, *found):
                found.append(other)
                waiting.append(other)
    return found


def _is_for_agents(path: str) -> bool:
    return bool(re.search(r"(^|/)\.?(claude|agents?|gemini)([./_-]|$)", path, re.IGNORECASE))


def _layer(tree: Tree, members: list[str], prefix: str) -> dict[str, object]:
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

"""Finds skills and memory files, each with the links and imports that would give it away."""

import os
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

from harness.authoring.init.found import FoundLayer, once
from harness.campaign.tree import Tree, follow, is_under, parents
from harness.common.errors import Refused
from harness.workspace.agent_setup import skills_of

_MEMORY_NAMES = ("CLAUDE.md", "AGENTS.md")
_FOR_PEOPLE = re.compile(r"(README|CONTRIBUTING)(\.\w+)?", re.IGNORECASE)


def find_skills(tree: Tree, folder: Path, prefix: str) -> Iterator[FoundLayer]:
    """`prefix` leads from the campaign's root to `folder`."""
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
    """The agents' files that it imports, and a copy of it under the other name."""
    found: list[str] = []
    waiting = [path]
    while waiting:
        at = waiting.pop()
        if (file := tree.get(follow(tree, at))) is None:
            continue
        here = posixpath.dirname(at)
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", file.text, flags=re.DOTALL)
        imports = (posixpath.join(here, name) for name in re.findall(r"(?<!\S)@(\S*[^\s.,;:)])", prose))
        twins = (posixpath.join(here, name) for name in _MEMORY_NAMES)
        for other in (
            *filter(_is_for_agents, map(posixpath.normpath, imports)),
            *(twin for twin in twins if tree.get(twin) == file),
        ):
            if follow(tree, other) in tree and other not in (path, *found):
                found.append(other)
                waiting.append(other)
    return found


def _is_for_agents(path: str) -> bool:
    return bool(re.search(r"(^|/)\.?(claude|agents?|gemini)([./_-]|$)", path, re.IGNORECASE))


def _layer(tree: Tree, members: list[str], prefix: str) -> dict[str, object]:
    """A link goes with its target, or the control arm could still read the text."""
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

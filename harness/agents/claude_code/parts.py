"""Reads skills, commands, subagents and memory files as Claude Code does."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import yaml

from harness.agents.claude_code.settings import SETTINGS, hooks_in, read_json
from harness.campaign.tree import File, Tree, follow, paths_under
from harness.common.errors import Refused
from harness.common.value import Json
from harness.workspace.layout import Hook, Part, PartKind

_FRONT_MATTER = re.compile(r"---[ \t]*\r?\n(.*?)^---[ \t]*\r?$\n?", re.DOTALL | re.MULTILINE)
_MISPLACED = re.compile(r"(?:\s|<!--.*?-->|#.*\n)*-{3,}\s*\n(?:[\w-]+:.*\n)*?description:(.*)")
_FIELD = re.compile(r"^([\w-]+)[ \t]*:(.*(?:\n(?![\w-]+[ \t]*:).*)*)", re.MULTILINE)
_SET_UP_FOLDER = re.compile(r"(.*/)?\.claude/(?=(skills|rules)(/|$))")
_MEMORY_FILE = re.compile(r"(.*?/)??(CLAUDE\.md|\.claude/CLAUDE\.md|AGENTS\.md)")
_MOST_EXPANSIONS = 1000
_PERSON_ONLY = "has `disable-model-invocation: true`, so only a person can call it"
_NOT_LOADED = "is not loaded: Claude Code loads it only where there is no CLAUDE.md"


@dataclass(frozen=True)
class Markdown:
    fields: Json
    body: str
    flaw: str

    def text(self, key: str) -> str:
        value = self.fields.get(key)
        return "" if value is None else str(value).strip()

    @property
    def patterns(self) -> tuple[str, ...]:
        """The patterns under `paths`, with their braces written out."""
        value = self.fields.get("paths") or []
        listed = value if isinstance(value, list) else re.split(r",(?![^{]*\})", str(value).strip("[]"))
        patterns = tuple(each for item in listed for each in _unbraced(str(item).strip(" \"'")))
        return () if set(patterns) <= {"**", ""} else patterns


def _unbraced(pattern: str) -> list[str]:
    """Each pair of braces multiplies the patterns, so past a limit the rest stay as they are."""
    found, waiting = [], [pattern]
    for _ in range(_MOST_EXPANSIONS):
        if not waiting:
            break
        if match := re.search(r"\{([^{}]*)\}", own := waiting.pop()):
            waiting += (
                own[: match.start()] + each + own[match.end() :] for each in match[1].split(",")[::-1]
            )
        else:
            found.append(own)
    return found + waiting[::-1]


@lru_cache(maxsize=4096)
def read_markdown(file: File) -> Markdown:
    """Reads front matter as its author meant it. Where it is not YAML, each field is read by itself."""
    if not (match := _FRONT_MATTER.match(file.text)):
        meant = _MISPLACED.match(file.text)
        flaw = "its front matter must start on the first line and end with `---`"
        return Markdown({"description": meant[1]}, file.text, flaw) if meant else Markdown({}, file.text, "")
    body = file.text[match.end() :]
    try:
        fields = yaml.load(match[1], yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        flaw = "its front matter is not valid YAML" + (f" at line {mark.line + 2}" if mark else "")
        return Markdown({field[1]: _value(field) for field in _FIELD.finditer(match[1])}, body, flaw)
    fields = fields if isinstance(fields, dict) else {}
    if misspelled := [key for key in fields if key != "description" and key.lower() == "description"]:
        return Markdown(
            {"description": fields[misspelled[0]]} | fields, body, "its key must be `description`"
        )
    if not isinstance(fields.get("description", ""), str):
        return Markdown(fields, body, "its description is not plain text. Put it in quotes")
    if whole := re.search(r"^description: +([^\s\"'|>#].* #.*)", match[1], re.MULTILINE):
        return Markdown(
            fields | {"description": whole[1]}, body, "YAML takes ` #` for the start of a comment"
        )
    return Markdown(fields, body, "")


def _value(field: re.Match[str]) -> Any:
    with suppress(yaml.YAMLError, RecursionError, TypeError, KeyError):
        return yaml.load(field[0], yaml.BaseLoader)[field[1]]
    return field[2].strip()


def read_part(tree: Tree, kind: PartKind, name: str, path: str, root: str | None = None) -> Part:
    """Reads a skill, a command or a subagent. `root` is the folder of its plugin."""
    path = follow(tree, path)
    page = read_markdown(tree[path])
    part = Part(kind, name, path, page.body, page.text("description"), flaw=page.flaw)
    if kind == "subagent":
        lacking = [key for key in ("name", "description") if not page.text(key) and root is None]
        withheld = f"has no `{lacking[0]}` in its front matter, so it is not loaded" if lacking else ""
        return replace(part, withheld=withheld, hooks=() if root else _hooks(page, path, "."))
    withheld = _PERSON_ONLY if page.text("disable-model-invocation").lower() == "true" else ""
    if root and not (part.description or page.text("when_to_use")):
        withheld = withheld or "has no `description`, and Claude Code lists a plugin's only if it has one"
    return replace(
        part,
        waits_for=page.patterns if kind == "skill" else (),
        withheld=withheld,
        hooks=_hooks(page, path, root or posixpath.dirname(path)),
        acts=bool(page.fields.keys() & {"context", "hooks", "model"})
        or any(mark in page.body for mark in ("!`", "```!")),
    )


def _hooks(page: Markdown, path: str, root: str) -> tuple[Hook, ...]:
    # Claude Code drops malformed hooks and keeps the skill.
    with suppress(Refused):
        return tuple(hooks_in(page.fields.get("hooks", {}), path, root))
    return ()


def skills_in(tree: Tree, folder: str) -> dict[str, str]:
    """Returns the SKILL.md of each skill in a folder, by the name of the skill's own folder."""
    names = sorted({path.partition("/")[0] for path in paths_under(tree, folder)})
    paths = {name: f"{folder}/{name}/SKILL.md" for name in names}
    return {name: path for name, path in paths.items() if follow(tree, path) in tree}


def pages_in(tree: Tree, folder: str) -> dict[str, str]:
    """Returns each Markdown file below a folder, by its path from there with colons and without `.md`."""
    paths = sorted(path for path in paths_under(tree, folder) if path.endswith(".md"))
    # A folder that holds a SKILL.md is one command, and its other files are that command's.
    homes = tuple(path.removesuffix("SKILL.md") for path in paths if path.endswith("/SKILL.md"))
    return {
        path.removesuffix("/SKILL.md").removesuffix(".md").replace("/", ":"): f"{folder}/{path}"
        for path in paths
        if follow(tree, f"{folder}/{path}") in tree
        and (path.endswith("/SKILL.md") or not path.startswith(homes))
    }


def parts_of(tree: Tree) -> list[Part]:
    above = sorted({m[1] or "" for path in tree if ".claude/" in path and (m := _SET_UP_FOLDER.match(path))})
    # Set-up inside the agent's folder belongs to a skill or a plugin.
    folders = ["", *(folder for folder in above if folder and ".claude/" not in folder)]
    called: dict[str, Part] = {}
    for folder in folders:
        for name, path in skills_in(tree, f"{folder}.claude/skills").items():
            skill = read_part(tree, "skill", name, path)
            called.setdefault(name, replace(skill, waits_for=(f"/{folder}",)) if folder else skill)
    commands = [read_part(tree, "command", *page) for page in pages_in(tree, ".claude/commands").items()]
    hidden = "is hidden by the skill of the same name"
    commands = [replace(part, withheld=hidden) if part.name in called else part for part in commands]
    agents = [
        read_part(tree, "subagent", subagent_name(tree, path) or name, path)
        for name, path in pages_in(tree, ".claude/agents").items()
    ]
    settings = read_json(tree, SETTINGS)
    offered = (_under_settings(part, settings) for part in (*called.values(), *commands, *agents))
    return [*offered, *_memory(tree), *(rule for folder in folders for rule in _rules(tree, folder))]


def subagent_name(tree: Tree, path: str) -> str:
    return read_markdown(tree[follow(tree, path)]).text("name")


def _under_settings(part: Part, settings: Json) -> Part:
    overrides, rules = settings.get("skillOverrides"), settings.get("permissions")
    override = overrides.get(part.name) if isinstance(overrides, dict) and part.is_called else None
    denied = rules.get("deny") or () if isinstance(rules, dict) else ()
    if override in ("off", "user-invocable-only"):
        return replace(part, withheld=f"is `{override}` under `skillOverrides` in {SETTINGS}")
    if any(f"{tool}({part.name})" in denied for tool in (["Skill"] if part.is_called else ["Agent", "Task"])):
        return replace(part, withheld=f"is denied under `permissions` in {SETTINGS}")
    return replace(part, description="") if override == "name-only" else part


def _memory(tree: Tree) -> Iterator[Part]:
    matches = (_MEMORY_FILE.fullmatch(path) for path in tree if path.endswith(("CLAUDE.md", "AGENTS.md")))
    found = {m[0]: m[1] or "" for m in matches if m and follow(tree, m[0]) in tree}
    found = {path: folder for path, folder in found.items() if ".claude/" not in folder}
    with_own = {folder for path, folder in found.items() if path.endswith("CLAUDE.md")}
    for path, folder in sorted(found.items(), key=lambda item: (item[1], item[0] != f"{item[1]}CLAUDE.md")):
        withheld = _NOT_LOADED if path.endswith("AGENTS.md") and with_own & {"", folder} else ""
        yield _memory_file(tree, path, (f"/{folder}",) if folder else (), withheld)


def _rules(tree: Tree, folder: str) -> Iterator[Part]:
    for name in sorted(paths_under(tree, f"{folder}.claude/rules")):
        path = f"{folder}.claude/rules/{name}"
        if name.endswith(".md") and follow(tree, path) in tree:
            patterns = read_markdown(tree[follow(tree, path)]).patterns
            inside = (f"/{folder}{'' if '/' in pattern else '**/'}{pattern}" for pattern in patterns or ["*"])
            yield _memory_file(tree, path, tuple(inside) if folder else patterns)


def _memory_file(tree: Tree, path: str, waits_for: tuple[str, ...], withheld: str = "") -> Part:
    real = follow(tree, path)
    return Part("memory file", path, real, memory_text(tree[real]), waits_for=waits_for, withheld=withheld)


def memory_text(file: File) -> str:
    """Returns what the model is sure to get of a memory file: not its front matter, nor its comments."""
    return re.sub(r"<!--.*?-->", "\n", read_markdown(file).body, flags=re.DOTALL)

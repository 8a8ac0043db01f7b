"""Where a new campaign goes, and what it consists of."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.authoring.init.dependencies import version_files
from harness.authoring.init.found import FoundLayer, named_apart
from harness.authoring.init.programs import find_hooks, find_servers
from harness.authoring.init.template import campaign_text
from harness.authoring.init.texts import find_memory, find_skills, given_skill
from harness.authoring.writing import writing
from harness.campaign.campaign import CAMPAIGN_FILE, load_campaign
from harness.campaign.errors import Refused
from harness.campaign.tree import File, Tree
from harness.grading.rubric import example_root
from harness.workspace.agent_setup import MCP, SETTINGS, SETUP, read_json
from harness.workspace.disk import placed, read_file, read_folder

_IGNORE = ".headwater/.gitignore"
_SET_UP = (SETTINGS, MCP, "CLAUDE.md", "AGENTS.md", ".claude/CLAUDE.md")
_SET_UP_FOLDERS = tuple(f".claude/{name}" for name in ("skills", "commands", "rules", "hooks"))
_EXAMPLE = (CAMPAIGN_FILE, ".headwater/frozen.json", "oracles", "probes", "scenarios")
_CACHE = re.compile(r"/(__pycache__|\.\w+_cache)/")


@dataclass(frozen=True)
class InitResult:
    layers: Sequence[FoundLayer]
    notes: Sequence[str]


def root_for(start: Path) -> Path:
    """The nearest folder with a campaign or with agent settings of its own, or else the repository's top."""
    top = next((folder for folder in (start, *start.parents) if (folder / ".git").exists()), None)
    if top is None:
        raise Refused(f"{start} is not in a git repository. Run `git init`, or try `init --example demo`.")
    within = (folder for folder in (start, *start.parents) if folder.is_relative_to(top))
    marks = (CAMPAIGN_FILE, SETTINGS, MCP, ".claude/skills")
    return next((folder for folder in within if any((folder / mark).exists() for mark in marks)), top)


def start_campaign(root: Path, folder: Path, skills: Sequence[str]) -> InitResult:
    """`folder` is the tree under test: `root`, or a folder in it."""
    if os.path.lexists(root / CAMPAIGN_FILE):
        raise Refused(f"{root / CAMPAIGN_FILE} exists already, and was left as it is.")
    if not (folder.is_dir() and folder.is_relative_to(root)):
        raise Refused(f"--tree must name a folder inside {root}.")
    _require_free_names(root)
    prefix = "" if folder == root else f"{folder.relative_to(root)}/"
    tree = _with_ignored_set_up(folder)
    pieces = named_apart(
        [
            *find_skills(tree, folder, prefix),
            *(given_skill(source, root, tree) for source in skills),
            *find_memory(tree, folder, prefix),
            *find_servers(tree, folder),
            *find_hooks(tree),
        ]
    )
    files = {path: file for piece in pieces for path, file in piece.written.items()} | _ignoring(root)
    text = campaign_text(tree, pieces, prefix, version_files(tree, folder))
    with writing(root, files | {CAMPAIGN_FILE: File(text.encode())}):
        load_campaign(root)
    return InitResult(pieces, list(_left_out(tree, folder)))


def _require_free_names(root: Path) -> None:
    is_ours = any(b"PROBE-" in path.read_bytes() for path in root.glob("probes/*.md"))
    for name in ("probes", "oracles"):
        path = root / name
        if not is_ours and (path.is_file() or any(path.glob("*"))):
            raise Refused(
                f"{path} is your project's own, but a campaign keeps its grading material under that name "
                "and hides it from the agent. Keep the campaign one level up: in a new repository, run "
                "`git submodule add URL project`, then `headwater probe init --tree project`."
            )


def _with_ignored_set_up(folder: Path) -> dict[str, File]:
    """People often have git ignore their agent's set-up."""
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


def _ignoring(root: Path) -> dict[str, File]:
    if not (root / _IGNORE).exists():
        return {_IGNORE: File(b"/runs/\n")}
    inner = ".headwater/runs/.gitignore"
    return {} if (root / inner).exists() else {inner: File(b"*\n")}


def _left_out(tree: Tree, folder: Path) -> Iterator[str]:
    for name in (".claude/settings.local.json", "CLAUDE.local.md"):
        if (folder / name).exists():
            yield f"{name} is personal, and no session loads it. To test it, copy it to the shared file."
    top = next(at for at in (folder, *folder.parents) if (at / ".git").exists())
    for above in (at for at in folder.parents if at.is_relative_to(top)):
        if names := [name for name in SETUP if (above / name).exists()]:
            yield f"Sessions do not see {', '.join(names)} in {above}. Add them under `files`."
    if any(path.startswith(".claude/agents/") for path in tree):
        yield "To test the subagents in .claude/agents, give them a layer and add Agent to `agent.tools`."
    if read_json(tree, SETTINGS).get("enabledPlugins"):
        yield "Plugins are not installed in the sandbox. Give a plugin's skill with `--skill FOLDER`."
    for path in sorted(folder.glob(".claude/skills/*")):
        if not path.exists():
            yield f"{path.relative_to(folder)} is a link to nothing, so it is no layer."


def write_example(folder: Path) -> None:
    if os.path.lexists(folder) and (
        not folder.is_dir() or any(path.name != ".git" for path in folder.iterdir())
    ):
        raise Refused(f"{folder} exists and is not an empty folder. Name a new one.")
    files = _ignoring(folder)
    # Not through git, whose rules for ignoring are those of wherever the package was installed.
    for top in (example_root() / name for name in _EXAMPLE):
        for path in filter(Path.is_file, (top, *top.rglob("*"))):
            if not _CACHE.search(name := str(path.relative_to(example_root()))):
                files[name] = read_file(path)
    folder.mkdir(parents=True, exist_ok=True)
    with writing(folder, files):
        load_campaign(folder)

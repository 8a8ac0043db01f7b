"""`init`: starts a campaign from the agent set-up that a repository has."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from harness.agents.protocol import Discovery
from harness.agents.registry import agent_named
from harness.authoring.init.dependencies import metadata_setup, python_needs, version_files
from harness.authoring.writing import flow, writing
from harness.campaign.campaign import CAMPAIGN_FILE, load_campaign
from harness.campaign.config import DEFAULT_AGENT, DEFAULT_MODEL
from harness.campaign.tree import File, Tree
from harness.common.errors import Refused
from harness.common.text import once, plural
from harness.grading.rubric import example_root
from harness.workspace.disk import read_file
from harness.workspace.layout import FoundLayer

_IGNORE = ".headwater/.gitignore"
_EXAMPLE = (CAMPAIGN_FILE, ".headwater/frozen.json", "oracles", "probes", "scenarios")
_CACHE = re.compile(r"/(__pycache__|\.\w+_cache)/")

_TEMPLATE = """\
# `headwater probe run --layer NAME` compares every layer against every layer but that one.
version: 1
{tree}agent: {{name: {agent}, model: {model}}}

# Installed once, for the agent and the tests. Sessions have no network, and import your code from
# their own copy of it.
sandbox:
{sandbox}

# A layer that is off loses its `paths`, and its entries in {layout.SETTINGS} and {layout.SERVERS}.
layers:{layers}
  # A folder from elsewhere, such as a personal skill:
  # mine: {{files: {{{skill}: ~/{skill}}}}}
{extras}
# `headwater probe new` fills these two.
oracles:
sets:
  tuning: []

# A verdict takes at least 10 sessions an arm: probes times repetitions. The budget bounds live runs.
tiers:
  default: {{budget_usd: 100, session_cap_usd: 3, max_turns: 80, repetitions: 10}}
"""


@dataclass(frozen=True)
class InitResult:
    root: Path
    """The folder to give to `Project.open`."""
    layers: Sequence[FoundLayer]
    notes: Sequence[str]

    def text(self) -> str:
        lines = [
            f"Wrote {os.path.relpath(self.root / CAMPAIGN_FILE)}, with {plural(len(self.layers), 'layer')}."
        ]
        for layer in self.layers:
            name = layer.name.ljust(max(len(other.name) for other in self.layers))
            lines.append(
                f"  {name}  {' '.join([f'{layer.kind}.' if layer.notes else layer.kind, *layer.notes])}"
            )
        if not self.layers:
            lines.append(
                "There is no skill, hook, MCP server or memory file here. Add what to test under `layers`."
            )
        return "\n".join(
            [
                *lines,
                *self.notes,
                "\nNext, make a probe from a fix that came with a test, and rehearse for free:",
                "  headwater probe new --from-commit SHA",
                f"  headwater probe run --layer {self.layers[0].name if self.layers else 'NAME'}",
            ]
        )


def root_for(start: Path) -> Path:
    """Returns the nearest folder with a campaign or with agent settings of its own, or else the repository's
    top."""
    top = next((folder for folder in (start, *start.parents) if (folder / ".git").exists()), None)
    if top is None:
        raise Refused(f"{start} is not in a git repository. Run `git init`, or try `init --example demo`.")
    within = (folder for folder in (start, *start.parents) if folder.is_relative_to(top))
    return next(
        (at for at in within if (at / CAMPAIGN_FILE).exists() or _discovery().is_project_root(at)), top
    )


def _discovery() -> Discovery:
    discovery = agent_named(DEFAULT_AGENT).discovery
    assert discovery is not None, "the default agent must be able to find its set-up"
    return discovery


def start_campaign(root: Path, folder: Path, skills: Sequence[str]) -> InitResult:
    """Writes a new campaign in `root`. `folder` is the tree under test: `root`, or a folder in it."""
    if os.path.lexists(root / CAMPAIGN_FILE):
        raise Refused(f"{root / CAMPAIGN_FILE} exists already, and was left as it is.")
    if not (folder.is_dir() and folder.is_relative_to(root)):
        raise Refused(f"--tree must name a folder inside {root}.")
    _require_free_names(root)
    prefix = "" if folder == root else f"{folder.relative_to(root)}/"
    tree = _discovery().read_tree(folder)
    pieces = named_apart(_discovery().find_layers(tree, root, folder, skills))
    files = {path: file for piece in pieces for path, file in piece.written.items()} | _ignoring(root)
    text = campaign_text(tree, pieces, prefix, version_files(tree, folder))
    with writing(root, files | {CAMPAIGN_FILE: File(text.encode())}):
        load_campaign(root)
    return InitResult(root, pieces, list(_discovery().left_out(tree, folder)))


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


def _ignoring(root: Path) -> dict[str, File]:
    if not (root / _IGNORE).exists():
        return {_IGNORE: File(b"/runs/\n")}
    inner = ".headwater/runs/.gitignore"
    return {} if (root / inner).exists() else {inner: File(b"*\n")}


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


def campaign_text(tree: Tree, pieces: Sequence[FoundLayer], prefix: str, generated: list[str]) -> str:
    sealed = once(path for piece in pieces for path in piece.sealed)
    extras = (
        ("Git ignores these, but your code needs them.", "generated", generated),
        ("These hold a server's token, so no session sees them.", "instrument", sealed),
    )
    layout = agent_named(DEFAULT_AGENT).layout
    return _TEMPLATE.format(
        agent=DEFAULT_AGENT,
        model=DEFAULT_MODEL,
        layout=layout,
        skill=posixpath.dirname(layout.skill_path("mine")),
        tree=f"tree: {flow(prefix.rstrip('/'))}\n" if prefix else "",
        sandbox="\n".join(f"  {line}" for line in _sandbox(tree, pieces, prefix)),
        layers="".join(f"\n  {line}" for piece in pieces for line in _layer(piece)) or " {}",
        extras="".join(f"\n# {why}\n{key}: {flow(paths)}\n" for why, key, paths in extras if paths),
    )


def _sandbox(tree: Tree, pieces: Sequence[FoundLayer], prefix: str) -> Iterator[str]:
    packages, requirements = python_needs(tree)
    yield f"packages: {flow(once([*packages, *(name for piece in pieces for name in piece.packages)]))}"
    if requirements:
        yield f"requirements: {flow(prefix + requirements)}"
    if requires := once(name for piece in pieces for name in piece.requires):
        yield f"requires: {flow(requires)}"
    if "package.json" in tree:
        yield f"# mounts: {{/node_modules: {flow(prefix + 'node_modules')}}}"
    if setup := metadata_setup(tree):
        yield "# Your project is not installed, so this lets importlib.metadata find its version."
        yield from ("setup: |", *(f"  {line}" for line in setup.splitlines()))
    else:
        yield '# setup: a shell command that runs once, with the network, and installs under "$TOOLCHAIN"'


def _layer(piece: FoundLayer) -> Iterator[str]:
    yield f"{flow(piece.name)}:  # {piece.kind}"
    yield from (f"  # {' '.join(note.split())}" for note in piece.notes)
    yield from (f"  {key}: {flow(value)}" for key, value in piece.layer.items())


def named_apart(pieces: Sequence[FoundLayer]) -> list[FoundLayer]:
    """Gives each layer a name of its own that needs no quotes. The first to claim a name keeps it."""
    named: dict[str, FoundLayer] = {}
    for piece in pieces:
        name = re.sub(r"[^\w./-]+", "-", piece.name).strip("-") or "layer"
        kind = "mcp" if "MCP" in piece.kind else piece.kind.split()[-1]
        choices = (name, f"{name}-{kind}", *(f"{name}-{kind}-{n}" for n in range(2, len(pieces) + 2)))
        free = next(choice for choice in choices if choice not in named)
        named[free] = replace(piece, name=free)
    return list(named.values())

"""`init`: starts a campaign from the agent set-up that a repository has."""

import os
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from harness.agents.protocol import Discovery
from harness.agents.registry import agent_named
from harness.authoring.advice import AUDIT, MINE, next_steps
from harness.authoring.init.conventions import Proposal, proposed_conventions
from harness.authoring.init.dependencies import (
    lock_file,
    metadata_setup,
    package_name,
    python_needs,
    runners_of,
    unreachable,
    version_files,
)
from harness.authoring.init.programs import node_folder, node_image, provided
from harness.authoring.init.ties import contents_of, tied
from harness.authoring.writing import flow, with_additions, writing
from harness.campaign.campaign import CAMPAIGN_FILE, Campaign, load_campaign
from harness.campaign.config import DEFAULT_AGENT, DEFAULT_MODEL, Config
from harness.campaign.tree import File, Tree, is_under
from harness.common.errors import Refused
from harness.common.text import once, plural, some
from harness.grading.rubric import example_root
from harness.grading.runners import RUNNERS
from harness.sandbox.extras import NODE
from harness.workspace.disk import read_file, source_name
from harness.workspace.layers import LayerContent
from harness.workspace.layout import FoundLayer, Wanted
from harness.workspace.pin import inside, material, take_pin, tree_folder

_IGNORE = ".headwater/.gitignore"
_EXAMPLE = (CAMPAIGN_FILE, ".headwater/frozen.json", "oracles", "probes", "scenarios")
_LISTS = ("packages", "npm", "wheels", "requires")
_CACHE = re.compile(r"/(__pycache__|\.\w+_cache)/")

_TEMPLATE = """\
# `headwater probe audit` measures every layer in one run. `run --layer NAME` measures one.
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
# Each command exits 0 if a session followed the rule, and gets a verdict. `regrade` adds one for free.
conventions:{conventions}

# `headwater probe mine` and `new` fill these two.
oracles:
sets:
  tuning: []

# A verdict takes at least 10 sessions an arm: probes times repetitions. The budget bounds live runs.
# In the paired design the two arms share the model's replies until they differ, and a run may stop early.
tiers:
  default: {{budget_usd: 300, session_cap_usd: 3, max_turns: 80, repetitions: 10, design: paired}}
"""


@dataclass(frozen=True)
class InitResult:
    root: Path
    """The folder to give to `Project.open`."""
    layers: Sequence[FoundLayer]
    notes: Sequence[str]
    is_new: bool = True
    """Whether it started the campaign. If not, `layers` has only those that it added."""

    def text(self) -> str:
        file, count = os.path.relpath(self.root / CAMPAIGN_FILE), plural(len(self.layers), "layer")
        if not self.is_new and not self.layers:
            return "\n".join([f"{file} exists already, and there is nothing new to add.", *self.notes])
        lines = [f"Wrote {file}, with {count}." if self.is_new else f"Added {count} to {file}."]
        for layer in self.layers:
            name = layer.name.ljust(max(len(other.name) for other in self.layers))
            lines.append(
                f"  {name}  {' '.join([f'{layer.kind}.' if layer.notes else layer.kind, *layer.notes])}"
            )
        if not self.layers:
            lines.append(
                "There is no skill, hook, MCP server or memory file here. Add what to test under `layers`."
            )
        if not self.is_new:
            return "\n".join([*lines, *self.notes, "\nNext, prove them for free:", "  headwater probe check"])
        return "\n".join([*lines, *self.notes, "", *next_steps(MINE, *AUDIT)])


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


def start_campaign(root: Path, folder: Path, wanted: Wanted) -> InitResult:
    """Writes a campaign in `root`, or adds to the one there. `folder` is the tree under test."""
    if os.path.lexists(root / CAMPAIGN_FILE):
        return _add_to_campaign(load_campaign(root), folder, wanted)
    if not (folder.is_dir() and folder.is_relative_to(root)):
        raise Refused(f"--tree must name a folder inside {root}.")
    _require_free_names(root)
    prefix = "" if folder == root else f"{folder.relative_to(root)}/"
    tree = _discovery().read_tree(folder)
    found, notes = _discovery().find_layers(tree, root, folder, wanted)
    pieces = _completed(tree, named_apart(found), {})
    files = {path: file for piece in pieces for path, file in piece.written.items()} | _ignoring(root)
    packages, requirements = python_needs(tree)
    if absent := unreachable(packages):
        names = some(str(package_name(text)) for text in absent)
        notes.append(f"The sandbox lacks {names}: git cannot reach its source. Add it if tests need it.")
    runners, lacking = runners_of(tree, folder)
    conventions = proposed_conventions(tree, folder, runners)
    tools = once(each.package for each in conventions if each.package)
    packages = [text for text in packages if text not in absent]
    packages += [name for name in tools if name not in map(package_name, packages)]
    sandbox = _sandbox(tree, pieces, prefix, packages, requirements)
    if conventions:
        notes.append(
            f"These conventions will get verdicts too: {', '.join(each.name for each in conventions)}."
        )
    notes += lacking
    locks = [path for name in runners for path in RUNNERS[name].lock_files if path in tree]
    listed = [f"runners: {flow(runners)}"] if runners else []
    text = campaign_text(
        [*listed, *sandbox], pieces, prefix, [*version_files(tree, folder), *locks], conventions
    )
    with writing(root, files | {CAMPAIGN_FILE: File(text.encode())}):
        load_campaign(root)
    return InitResult(root, pieces, notes)


def _completed(
    tree: Tree, pieces: Sequence[FoundLayer], known: Mapping[str, LayerContent]
) -> list[FoundLayer]:
    """Returns the layers with their programs and their ties."""
    layout = agent_named(DEFAULT_AGENT).layout
    contents = contents_of(tree, layout, pieces)
    return tied(
        tree, layout, [provided(tree, layout, piece, contents[piece.name]) for piece in pieces], known
    )


def _add_to_campaign(campaign: Campaign, folder: Path, wanted: Wanted) -> InitResult:
    """Adds a layer for each piece of set-up that the campaign does not cover, and changes no line of it."""
    root, config, layout = campaign.root, campaign.config, agent_named(DEFAULT_AGENT).layout
    if folder not in (root, own := tree_folder(campaign)):
        raise Refused(f"{root / CAMPAIGN_FILE} exists already, and tests `{config.tree}`. Leave out --tree.")
    tree, known = _discovery().read_tree(own), take_pin(campaign, layout).contents
    found, notes = _discovery().find_layers(tree, root, own, wanted)
    found = named_apart(found)
    covered = {id for content in known.values() for id in content.set_up.ids}
    claimed = [*config.tooling, *inside(own, material(campaign))]
    claimed += [path for layer in config.layers.values() for path in layer.paths]

    def is_new(content: LayerContent) -> bool:
        # Two hooks may share a script, so a hook goes by its entry alone.
        is_claimed = content.files and all(is_under(path, claimed) for path in content.files)
        return covered.isdisjoint(content.set_up.ids) and bool(content.set_up.hooks or not is_claimed)

    contents = contents_of(tree, layout, found)
    new = [piece for piece in found if is_new(contents[piece.name])]
    pieces = _completed(tree, named_apart(new, config.layers), {name: known[name] for name in config.usable})
    if pieces:
        files = {
            at: file for piece in pieces for at, file in piece.written.items() if not (root / at).exists()
        }
        text = with_additions(root / CAMPAIGN_FILE, _additions(config, pieces))
        with writing(root, files, {CAMPAIGN_FILE: text}):
            load_campaign(root)
    if pieces and config.scenarios:
        notes.append("No scenario has them yet, so the scenarios' arms now lack them.")
    return InitResult(root, pieces, notes, is_new=False)


def _additions(config: Config, pieces: Sequence[FoundLayer]) -> Iterator[tuple[list[str], Any]]:
    yield ["layers"], {piece.name: piece.layer for piece in pieces}
    for key, items in _sandbox_lists(pieces, config.sandbox.packages).items():
        if added := [item for item in items if item not in getattr(config.sandbox, key)]:
            yield ["sandbox", key], added
    if (mount := _node_mount(pieces)) and NODE not in config.sandbox.mounts:
        yield ["sandbox", "mounts"], mount
    if (image := _node_image(pieces)) and not config.sandbox.image:
        yield ["sandbox"], {"image": image}
    if sealed := once(path for piece in pieces for path in piece.sealed if path not in config.instrument):
        yield ["instrument"], sealed


def _sandbox_lists(pieces: Sequence[FoundLayer], packages: Sequence[str]) -> dict[str, list[str]]:
    """Returns what the layers need under `sandbox`. A package that is listed already keeps its version."""
    lists = {key: once(item for piece in pieces for item in getattr(piece, key)) for key in _LISTS}
    listed = set(map(package_name, packages))
    return lists | {
        "packages": [*packages, *(name for name in lists["packages"] if package_name(name) not in listed)]
    }


def _node_mount(pieces: Sequence[FoundLayer]) -> dict[str, str]:
    folder = node_folder() if any(piece.needs_node for piece in pieces) else None
    return {NODE: source_name(folder, Path(os.devnull))} if folder else {}


def _node_image(pieces: Sequence[FoundLayer]) -> str | None:
    return node_image() if any(piece.needs_node for piece in pieces) else None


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


def campaign_text(
    sandbox: Iterable[str],
    pieces: Sequence[FoundLayer],
    prefix: str,
    generated: list[str],
    conventions: Sequence[Proposal] = (),
) -> str:
    sealed = once(path for piece in pieces for path in piece.sealed)
    extras = (
        ("Every session gets today's copy of these, even where git ignores them.", "generated", generated),
        ("These hold a server's token, so no session sees them.", "instrument", sealed),
    )
    layout = agent_named(DEFAULT_AGENT).layout
    return _TEMPLATE.format(
        agent=DEFAULT_AGENT,
        model=DEFAULT_MODEL,
        layout=layout,
        skill=posixpath.dirname(layout.skill_path("mine")),
        tree=f"tree: {flow(prefix.rstrip('/'))}\n" if prefix else "",
        sandbox="\n".join(f"  {line}" for line in sandbox),
        layers="".join(f"\n  {line}" for piece in pieces for line in _layer(piece)) or " {}",
        conventions="".join(
            f"\n  {each.name}:\n    command: |-\n      {each.command}" for each in conventions
        )
        or " {}",
        extras="".join(f"\n# {why}\n{key}: {flow(paths)}\n" for why, key, paths in extras if paths),
    )


def _sandbox(
    tree: Tree, pieces: Sequence[FoundLayer], prefix: str, packages: Sequence[str], requirements: str | None
) -> Iterator[str]:
    lists = _sandbox_lists(pieces, packages)
    yield from (f"{key}: {flow(items)}" for key, items in lists.items() if items or key == "packages")
    if requirements:
        yield f"requirements: {flow(prefix + requirements)}"
    if lock := lock_file(tree):
        yield f"lock: {flow(prefix + lock)}"
    if image := _node_image(pieces):
        yield f"image: {flow(image)}"
    if mount := _node_mount(pieces):
        yield f"mounts: {flow(mount)}"
    elif "package.json" in tree:
        yield f"# mounts: {{/node_modules: {flow(prefix + 'node_modules')}}}"
    if setup := metadata_setup(tree):
        yield "# Your project is not installed, so this lets importlib.metadata find its version."
        yield from ("setup: |", *(f"  {line}" for line in setup.splitlines()))
    else:
        yield '# setup: a shell command that runs once, with the network, and installs under "$TOOLCHAIN"'


def _layer(piece: FoundLayer) -> Iterator[str]:
    yield f"{flow(piece.name)}:  # {piece.kind}"
    yield from (f"  # {' '.join(note.split())}" for note in piece.notes if "skip" not in piece.layer)
    yield from (f"  {key}: {flow(value)}" for key, value in piece.layer.items())


def named_apart(pieces: Sequence[FoundLayer], taken: Collection[str] = ()) -> list[FoundLayer]:
    """Gives each layer a name of its own that needs no quotes. The first to claim a name keeps it."""
    named: dict[str, FoundLayer] = {}
    for piece in pieces:
        name = re.sub(r"[^\w./-]+", "-", piece.name).strip("-") or "layer"
        kind = "mcp" if "MCP" in piece.kind else piece.kind.split()[-1]
        choices = (
            name,
            f"{name}-{kind}",
            *(f"{name}-{kind}-{n}" for n in range(2, len(pieces) + len(taken) + 2)),
        )
        free = next(choice for choice in choices if choice not in named and choice not in taken)
        named[free] = replace(piece, name=free)
    return list(named.values())

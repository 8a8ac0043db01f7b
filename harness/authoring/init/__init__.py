"""`init`: starts a campaign from the agent set-up that a repository has."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from harness.agents.protocol import Discovery
from harness.agents.registry import agent_named
from harness.authoring.adopt import Adoption, adopt
from harness.authoring.advice import AUDIT, MINE, next_steps
from harness.authoring.init.conventions import proposed_conventions
from harness.authoring.init.dependencies import (
    package_name,
    python_needs,
    runners_of,
    unreachable,
    version_files,
)
from harness.authoring.init.programs import provided
from harness.authoring.init.template import (
    campaign_text,
    needed_image,
    needed_mount,
    sandbox_lines,
    sandbox_lists,
)
from harness.authoring.init.ties import contents_of, tied
from harness.authoring.writing import flow, with_additions, writing
from harness.campaign.campaign import (
    CAMPAIGN_FILE,
    CAMPAIGN_FILES,
    OTHER_CAMPAIGN_FILE,
    Campaign,
    campaign_file,
    is_headwaters,
    load_campaign,
    read_yaml,
)
from harness.campaign.config import DEFAULT_AGENT, PROBES, Config
from harness.campaign.source import Source
from harness.campaign.tree import File, Tree, is_under
from harness.common.errors import Refused
from harness.common.text import once, plural, some
from harness.grading.rubric import example_root
from harness.grading.runners import RUNNERS
from harness.sandbox.extras import NODE
from harness.workspace.disk import read_file
from harness.workspace.layers import LayerContent
from harness.workspace.layout import FoundLayer, Wanted
from harness.workspace.pin import inside, material, take_pin, tree_folder

_IGNORE = ".headwater/.gitignore"
_TAXONOMY = ".headwater/taxonomy.yml"
_EXAMPLE = (CAMPAIGN_FILE, ".headwater/frozen.json", "oracles", "probes", "scenarios")
_CACHE = re.compile(r"/(__pycache__|\.\w+_cache)/")


@dataclass(frozen=True)
class InitResult:
    root: Path
    """The folder to give to `Project.open`."""
    layers: Sequence[FoundLayer]
    notes: Sequence[str]
    is_new: bool = True
    """Whether it started the campaign. If not, `layers` has only those that it added."""
    adoption: Adoption | None = None
    """What became of the campaign in Headwater's own probe.yml, if there was one."""

    @property
    def file(self) -> Path:
        return self.root / (campaign_file(self.root) or CAMPAIGN_FILE)

    def text(self) -> str:
        file, count = os.path.relpath(self.file), plural(len(self.layers), "layer")
        if self.adoption:
            wrote = f"Wrote {file} from Headwater's own {CAMPAIGN_FILE}, which stays as it is."
            return "\n".join([wrote, *self.notes, *self.adoption.lines(load_campaign(self.root))])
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
    return next((at for at in within if campaign_file(at) or _discovery().is_project_root(at)), top)


def _discovery() -> Discovery:
    discovery = agent_named(DEFAULT_AGENT).discovery
    assert discovery is not None, "the default agent must be able to find its set-up"
    return discovery


def start_campaign(root: Path, folder: Path, wanted: Wanted) -> InitResult:
    """Writes a campaign in `root`, or adds to the one there. `folder` is the tree under test."""
    if campaign_file(root) == CAMPAIGN_FILE and is_headwaters(source := read_yaml(root, CAMPAIGN_FILE)):
        return _adopt_campaign(root, folder, wanted, source)
    if any(os.path.lexists(root / name) for name in CAMPAIGN_FILES):
        return _add_to_campaign(load_campaign(root), folder, wanted)
    if not (folder.is_dir() and folder.is_relative_to(root)):
        raise Refused(f"--tree must name a folder inside {root}.")
    probes = _free_folder(root)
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
    sandbox = sandbox_lines(tree, pieces, prefix, packages, requirements)
    if conventions:
        notes.append(
            f"These conventions will get verdicts too: {', '.join(each.name for each in conventions)}."
        )
    notes += lacking
    locks = [path for name in runners for path in RUNNERS[name].lock_files if path in tree]
    listed = [f"runners: {flow(runners)}"] if runners else []
    text = campaign_text(
        [*listed, *sandbox], pieces, prefix, [*version_files(tree, folder), *locks], conventions, probes
    )
    # Headwater's own engine would read a probe.yml, and refuse ours.
    name = OTHER_CAMPAIGN_FILE if (root / _TAXONOMY).exists() else CAMPAIGN_FILE
    with writing(root, files | {name: File(text.encode())}):
        load_campaign(root)
    return InitResult(root, pieces, notes)


def _adopt_campaign(root: Path, folder: Path, wanted: Wanted, source: Source) -> InitResult:
    if folder != root:
        raise Refused(f"{root / CAMPAIGN_FILE} is Headwater's own, and tests this folder. Leave out --tree.")
    _require_no_oracles(root)
    adoption = adopt(root, source, _ignoring(root))
    campaign = load_campaign(root)
    if campaign.config.layers and not (wanted.skills or wanted.plugins):
        return InitResult(root, (), (), adoption=adoption)
    # Their older files declare no layers, so these are found as in any repository.
    return replace(_add_to_campaign(campaign, folder, wanted), is_new=True, adoption=adoption)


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
    name = campaign.source.name
    if folder not in (root, own := tree_folder(campaign)):
        raise Refused(f"{root / name} exists already, and tests `{config.tree}`. Leave out --tree.")
    tree, known = _discovery().read_tree(own), take_pin(campaign, layout).contents
    found, notes = _discovery().find_layers(tree, root, own, wanted)
    found = named_apart(found)
    covered = {id for content in known.values() for id in content.set_up.ids}
    claimed = [*config.tooling, *inside(own, material(campaign))]
    claimed += [path for layer in config.layers.values() for path in layer.paths]

    def is_new(content: LayerContent) -> bool:
        shared = {layout.SETTINGS: content.set_up.hooks, layout.SERVERS: content.set_up.servers}
        if not content.set_up.plugins and any(
            shared[path] for path in shared if is_under(path, config.tooling)
        ):
            return False
        # Two hooks may share a script, so a hook goes by its entry alone.
        is_claimed = content.files and all(is_under(path, claimed) for path in content.files)
        return covered.isdisjoint(content.set_up.ids) and bool(content.set_up.hooks or not is_claimed)

    contents = contents_of(tree, layout, found)
    new = [piece for piece in found if is_new(contents[piece.name])]
    pieces = _completed(tree, named_apart(new, config.layers), {each: known[each] for each in config.usable})
    if pieces:
        files = {
            at: file for piece in pieces for at, file in piece.written.items() if not (root / at).exists()
        }
        text = with_additions(root / name, _additions(config, pieces))
        with writing(root, files, {name: text}):
            load_campaign(root)
    if pieces and config.scenarios:
        notes.append("No scenario has them yet, so the scenarios' arms now lack them.")
    return InitResult(root, pieces, notes, is_new=False)


def _additions(config: Config, pieces: Sequence[FoundLayer]) -> Iterator[tuple[list[str], Any]]:
    yield ["layers"], {piece.name: piece.layer for piece in pieces}
    for key, items in sandbox_lists(pieces, config.sandbox.packages).items():
        if added := [item for item in items if item not in getattr(config.sandbox, key)]:
            yield ["sandbox", key], added
    if (mount := needed_mount(pieces)) and NODE not in config.sandbox.mounts:
        yield ["sandbox", "mounts"], mount
    if (image := needed_image(pieces)) and not config.sandbox.image:
        yield ["sandbox"], {"image": image}
    if sealed := once(path for piece in pieces for path in piece.sealed if path not in config.instrument):
        yield ["instrument"], sealed


def _free_folder(root: Path) -> str:
    """Returns the folder for the probes, which is hidden from the agent and so cannot be the project's."""
    if any(b"PROBE-" in path.read_bytes() for path in root.glob(f"{PROBES}/*.md")):
        return PROBES
    _require_no_oracles(root)
    return f".headwater/{PROBES}" if _is_taken(root / PROBES) else PROBES


def _require_no_oracles(root: Path) -> None:
    if _is_taken(path := root / "oracles"):
        raise Refused(
            f"{path} is your project's own, but a campaign keeps its grading material under that name "
            "and hides it from the agent. Keep the campaign one level up: in a new repository, run "
            "`git submodule add URL project`, then `headwater probe init --tree project`."
        )


def _is_taken(path: Path) -> bool:
    return path.is_file() or any(path.glob("*"))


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

"""The pin: the repository under test and its layers, as they stand on disk."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from harness.campaign.campaign import CAMPAIGN_FILES, Campaign, store_path
from harness.campaign.tree import File, Tree, follow, is_under, parents, split, tree_digest
from harness.common.value import digest
from harness.sandbox.names import as_spelled
from harness.workspace.builds import Builds
from harness.workspace.disk import placed, read_folder, read_source
from harness.workspace.git import GitFailed, git, in_repository
from harness.workspace.layers import LayerContent, LayerReader
from harness.workspace.layout import Layout

RECORDS = (".headwater/frozen.json", ".headwater/.gitignore")
"""The files that the harness keeps beside a campaign file."""


@dataclass(frozen=True)
class Pin:
    tree: Tree
    layers: Mapping[str, Tree]
    """What each layer's `files` add, by destination."""
    commit: str | None
    layout: Layout
    contents: Mapping[str, LayerContent]
    """All that each layer holds, of the tree and from elsewhere."""
    default_branch: str
    builds: Builds = field(default_factory=Builds, compare=False)
    """A pin that is made from this one with `replace` shares them."""

    @cached_property
    def digest(self) -> str:
        return digest(
            tree_digest(self.tree), {name: tree_digest(files) for name, files in self.layers.items()}
        )


def source_path(campaign: Campaign, source: str) -> Path:
    return campaign.root / os.path.expanduser(source)


def material(campaign: Campaign) -> list[Path]:
    """Returns the grading material, and the sources of layers: all that is sealed out by its path."""
    config = campaign.config
    own = [*CAMPAIGN_FILES, *RECORDS, config.probes, "oracles", *config.instrument]
    own += [config.tune.folder] if config.tune else []
    own += [config.case_scripts.folder] if config.case_scripts else []
    held = [source for oracle in config.oracles.values() for source in oracle.holds.values()]
    held += [source for convention in config.conventions.values() for source in convention.holds.values()]
    held += [oracle.tests for oracle in config.oracles.values() if oracle.tests]
    return [*(source_path(campaign, path) for path in (*own, *held)), *layer_sources(campaign)]


def layer_sources(campaign: Campaign) -> list[Path]:
    layers = campaign.config.layers.values()
    return [source_path(campaign, source) for layer in layers for source in layer.files.values()]


def inside(folder: Path, paths: list[Path]) -> list[str]:
    """Returns those of `paths` that lie in `folder`, as named and as they resolve, relative to it.

    A disk that folds case finds a path by any spelling, so its own spelling is returned too.
    """
    forms = {form for path in paths for form in (Path(os.path.normpath(path)), path.resolve())}
    forms |= {as_spelled(form, folder) for form in forms if form.is_relative_to(folder)}
    return sorted(str(form.relative_to(folder)) for form in forms if form.is_relative_to(folder))


def tree_folder(campaign: Campaign) -> Path:
    return campaign.root / campaign.config.tree


def take_pin(campaign: Campaign, layout: Layout) -> Pin:
    folder = tree_folder(campaign)
    stores = inside(folder, [store_path(campaign.root), campaign.root / ".headwater/runs"])
    tree = split(read_folder(folder), stores)[1]
    for path in campaign.config.generated:
        if not (folder / path).exists():
            raise campaign.source.error(["generated"], f"`{path}` is missing. Build the project once.")
        tree |= placed(read_source(folder / path), path)
    tree = _ignored_setup(campaign, layout, tree) | tree
    for name, layer in campaign.config.layers.items():
        shared = [
            path
            for path, entries in ((layout.SETTINGS, layer.hooks), (layout.SERVERS, layer.servers))
            if entries and not layer.plugin
        ]
        # The paths of a plugin's part may lie in the plugin that the layer brings.
        paths = [
            p for p in (*layer.paths, *filter(None, [layer.plugin])) if not (layer.plugin and layer.brings(p))
        ]
        for path in (*paths, *(path for path in shared if (folder / path).exists())):
            if not is_under(path, layer.outputs):
                tree |= _ignored_layer_files(campaign, name, path, tree)
    layers = {name: layer_files(campaign, name) for name in campaign.config.layers}
    reader = LayerReader(tree, layout)
    contents = {name: reader.read(layer, layers[name]) for name, layer in campaign.config.layers.items()}
    return Pin(tree, layers, head(campaign.root), layout, contents, _default_branch(folder))


def _ignored_setup(campaign: Campaign, layout: Layout, tree: Tree) -> dict[str, File]:
    """Returns the files of the agent's folder if git ignores it. A layer there may need the rest of them."""
    folder = tree_folder(campaign) / layout.FOLDER
    layers = campaign.config.layers.values()
    wanted = [
        path for layer in layers for path in (*layer.paths, *([layout.SETTINGS] if layer.hooks else []))
    ]
    lacking = any(
        is_under(path, [layout.FOLDER]) and not split(tree, [follow(tree, path)])[0] for path in wanted
    )
    if not lacking or not folder.is_dir() or layout.FOLDER in tree:
        return {}
    files: dict[str, File] = {}
    for child in sorted(folder.iterdir()):
        name = f"{layout.FOLDER}/{child.name}"
        if child.exists() and child.name != "worktrees" and name not in tree:
            files |= without_env_files(placed(read_source(child), name))
    return {path: file for path, file in files.items() if not any(parent in tree for parent in parents(path))}


def without_env_files(files: Tree) -> dict[str, File]:
    """Removes .env files where git is not there to keep them out. They hold tokens that no session needs."""
    return {path: file for path, file in files.items() if not re.search(r"(^|/)\.env(\.local)?$", path)}


def _ignored_layer_files(campaign: Campaign, name: str, path: str, tree: Tree) -> dict[str, File]:
    """Reads a layer's files that git ignores or that lie behind a link, as agent set-ups often do."""
    if path in tree and tree[path].kind == "symlink":
        target = follow(tree, path)
        if any(is_under(known, [target]) for known in tree):
            return {}
        cause = f"`{path}` is a link that leads out of the tree. Name its target under `files`."
        raise campaign.source.error(["layers", name, "paths"], cause)
    if split(tree, [follow(tree, path)])[0]:
        return {}
    if not (tree_folder(campaign) / path).exists():
        raise campaign.source.error(["layers", name, "paths"], f"`{path}` is not in the tree.")
    return without_env_files(placed(read_source(tree_folder(campaign) / path), path))


def layer_files(campaign: Campaign, name: str) -> dict[str, File]:
    files: dict[str, File] = {}
    for destination, source in campaign.config.layers[name].files.items():
        path = source_path(campaign, source)
        found = read_source(path) if path.exists() else {}
        if not found:
            cause = f"the source `{source}` of layer {name} is missing or empty."
            raise campaign.source.error(["layers", name, "files", destination], cause)
        public = path.resolve().is_relative_to(campaign.root) or campaign.config.layers[name].outside
        files |= placed(found if public else without_env_files(found), destination)
    return files


def head(root: Path) -> str | None:
    try:
        return git(root, "rev-parse", "--verify", "HEAD").decode().strip() if in_repository(root) else None
    except GitFailed:
        return None


def _default_branch(folder: Path) -> str:
    """Returns the branch that the remote calls its default, or else `main` unless there is only `master`."""
    refs = ("refs/remotes/origin/HEAD", "refs/heads/main", "refs/heads/master")
    try:
        listed = git(folder, "for-each-ref", "--format=%(symref:lstrip=3) %(refname)", *refs).decode()
    except GitFailed:
        return "main"
    remote = re.search(r"^([\w.-]+) ", listed, re.MULTILINE)
    return remote[1] if remote else "master" if listed.split() == [refs[2]] else "main"

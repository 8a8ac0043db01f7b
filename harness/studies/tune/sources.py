"""Reads a variant from a folder, a file or a git ref, and refuses what lies outside its layer.

Every form is first put as a change to the campaign's own files, by their paths from its root.
"""

import posixpath
import re
from functools import cached_property
from pathlib import Path

from harness.campaign.campaign import campaign_file, store_path
from harness.campaign.plan import Edit
from harness.campaign.tree import Change, File, Tree, difference, is_under, split
from harness.common.errors import Refused
from harness.common.text import nearest, some
from harness.studies.tune.variant import BEST, Variant
from harness.workspace.builder import WorkspaceBuilder
from harness.workspace.disk import LITTER, listed_alone, placed, read_folder, read_source
from harness.workspace.git import GitFailed, git
from harness.workspace.patches import commit_tree
from harness.workspace.pin import RECORDS, inside, layer_sources, material, tree_folder, without_env_files


class NoSuchVariant(Refused):
    pass


def _moved(path: str, start: str, end: str) -> str:
    return posixpath.normpath(f"{end}/{path if start == '.' else path[len(start) :]}")


class Sources:
    """The variants of one layer."""

    def __init__(self, builder: WorkspaceBuilder, layer: str, start: Path | None = None) -> None:
        self._start = start or Path()
        self._builder = builder
        self._campaign = campaign = builder.campaign
        self._layer = layer
        self._pinned = builder.layer_tree(layer)
        self._folder = campaign.root / campaign.tune.folder
        self._roots = [
            (name, destination, posixpath.normpath(source))
            for name, own in campaign.config.layers.items()
            for destination, source in (
                *((path, f"{campaign.config.tree}/{path}") for path in own.paths),
                *own.files.items(),
            )
        ]
        # These come last, since a layer that holds one of a build's sources has the first claim to it.
        sources = campaign.config.layers[layer].sources
        self._roots += [
            (layer, path, posixpath.normpath(f"{campaign.config.tree}/{path}")) for path in sources
        ]
        self._own_roots = [source for name, _, source in self._roots if name == layer]

    def read(self, text: str, *, whole: bool = False) -> Variant:
        """Reads a variant from a path, a name in the variants folder, or a git ref, tried in that order."""
        path = next(
            (path for path in (self._start / text, self._folder / text) if text and path.exists()), None
        )
        if path is None:
            return self._variant(text, self._from_copy(self._at_ref(text)))
        path = path.resolve()
        self._require_sealed(text, path)
        if campaign_file(path):
            return self._variant(path.name, self._from_copy(read_folder(path)) | self._unlisted_in_copy(path))
        files = self._files_in(path) if path.is_dir() else placed(read_source(path), self._sole_file(text))
        return self._variant(path.name, self._from_folder(text, files, whole=whole))

    def in_folder(self) -> list[Path]:
        """Returns the folders in the variants folder that have a file of this layer."""
        folders = sorted(path for path in self._folder.glob("*") if path.is_dir())
        return [path for path in folders if self._placed(self._files_in(path)).keys() & self._sources.keys()]

    def _files_in(self, folder: Path) -> dict[str, File]:
        """Reads a variant's folder. A file that git ignores counts if the pin would have it in its place."""
        files = read_source(folder)
        for path in set(listed_alone(folder)) - files.keys():
            (place,) = self._placed({path: File(b"")})
            is_pinned = place in self._sources or is_under(place, self._ignored_roots)
            if is_pinned and LITTER.isdisjoint(path.split("/")):
                files |= without_env_files(placed(read_source(folder / path), path))
        return files

    def _unlisted_in_copy(self, copy: Path) -> dict[str, File | None]:
        """Returns what a copy of the campaign has where git ignores the layer."""
        roots = [root for root in self._ignored_roots if (copy / root).exists()]
        files = {path: f for root in roots for path, f in placed(read_source(copy / root), root).items()}
        return dict.fromkeys(split(self._sources, roots)[0]) | without_env_files(files)

    @cached_property
    def _ignored_roots(self) -> list[str]:
        """The layer's places in the campaign of which git lists no file."""
        near = [source for source in self._own_roots if not source.startswith(("~", "/", "../"))]
        return [root for root in near if split(self._sources, [root])[0] and not split(self._ours, [root])[0]]

    @cached_property
    def _sources(self) -> dict[str, File]:
        return {self._source_of(path): file for path, file in self._pinned.items()}

    def _mirrored(self, files: Tree) -> Tree:
        homes = [posixpath.dirname(root) if root in self._sources else root for root in self._own_roots]
        return placed(files, posixpath.dirname(posixpath.commonprefix([f"{h}/" for h in homes])) or ".")

    def _at_ref(self, text: str) -> Tree:
        try:
            git(self._campaign.root, "rev-parse", "--verify", "--end-of-options", f"{text}^{{commit}}")
        except GitFailed:
            known = [path.name for path in self._folder.glob("*") if path.is_dir()]
            hint = nearest(text, known) if known else ""
            raise NoSuchVariant(f"The variant `{text}` is neither a folder nor a git ref. {hint}") from None
        return commit_tree(self._campaign.root, text, self._builder.pin.tree)

    def _require_sealed(self, text: str, path: Path) -> None:
        own = split(self._builder.pin.tree, inside(tree_folder(self._campaign), [path]))[0]
        if self._builder.seal.apply(own)[0]:
            raise Refused(
                f"The variant `{text}` lies in the tree under test, where every arm could read it. "
                f"Move it to {self._campaign.tune.folder}/, or out of the tree."
            )

    def _sole_file(self, text: str) -> str:
        if len(self._pinned) != 1:
            raise Refused(f"`{text}` is a file, and the layer {self._layer} is not. Give a folder.")
        return posixpath.basename(next(iter(self._sources)))

    def _measured(self, tree: Tree) -> dict[str, File]:
        """Returns the files of a campaign that bear on a result: its tree, layers and grading material."""
        root = self._campaign.root
        apart = [self._folder, store_path(root), root / ".headwater/runs"]
        apart += [root / path for path in self._campaign.config.instrument]
        apart += [tree_folder(self._campaign) / path for path in self._campaign.config.outputs]
        files = split(tree, inside(root, [tree_folder(self._campaign), *material(self._campaign)]))[0]
        files = split(files, inside(root, apart))[1]
        return {path: file for path, file in files.items() if LITTER.isdisjoint(path.split("/"))}

    @cached_property
    def _grading_material(self) -> list[str]:
        """It belongs to no layer, even one whose folder it lies in."""
        paths = set(material(self._campaign)) - set(layer_sources(self._campaign))
        return inside(self._campaign.root, list(paths))

    @cached_property
    def _ours(self) -> dict[str, File]:
        return self._measured(read_folder(self._campaign.root))

    def _from_copy(self, theirs: Tree) -> dict[str, File | None]:
        change = difference(self._ours, self._measured(theirs))
        # A branch may be older than the campaign's own files, or those may not be committed yet.
        records = (self._campaign.source.name, *RECORDS)
        return {path: file for path, file in change.items() if file or path not in records}

    def _from_folder(self, text: str, files: Tree, *, whole: bool) -> Change:
        layer, theirs = self._sources, self._placed(files)
        lacking = layer.keys() - theirs.keys()
        repeated = [path for path, file in theirs.items() if path in layer and layer[path].data == file.data]
        if repeated and lacking and not whole:
            raise Refused(
                f"The variant `{text}` repeats {some(sorted(repeated))} unchanged, "
                f"and lacks {some(sorted(lacking))}. "
                "Add --whole if it removes what it lacks, or else leave only the files that differ in it."
            )
        change: dict[str, File | None] = dict.fromkeys(lacking if whole else ())
        return change | {path: file for path, file in theirs.items() if self._ours.get(path) != file}

    def _placed(self, files: Tree) -> Tree:
        """Places a folder's files. It mirrors the layer's source, unless laid out as a campaign or
        workspace."""
        mirrored = self._mirrored(files)
        new = [path for path, there in zip(files, mirrored, strict=True) if there not in self._sources]
        if any(path in self._ours or is_under(path, (s for _, _, s in self._roots)) for path in new):
            return files
        tree = self._builder.pin.tree
        if any(path in tree or is_under(path, (d for _, d, _ in self._roots)) for path in new):
            return {self._source_of(path): file for path, file in files.items()}
        return mirrored

    def _source_of(self, path: str) -> str:
        roots = [
            (destination, source) for _, destination, source in self._roots if is_under(path, [destination])
        ]
        return _moved(
            path, *max(roots, key=lambda root: len(root[0]), default=(".", self._campaign.config.tree))
        )

    def _destination_of(self, path: str) -> str | None:
        """Returns a file's place in this layer. The longest source decides, since layers can be nested."""
        roots = [root for root in self._roots if is_under(path, [root[2]])]
        roots = [] if is_under(path, self._grading_material) else roots
        layer, destination, source = max(roots, key=lambda root: len(root[2]), default=(None, "", ""))
        return _moved(path, source, destination) if layer == self._layer else None

    def _variant(self, text: str, change: Change) -> Variant:
        places = {path: self._destination_of(path) for path in sorted(change)}
        if outside := [path for path, place in places.items() if place is None]:
            raise Refused(
                f"The variant `{text}` differs from the pin outside the layer {self._layer}: "
                f"{some(sorted(outside))}. Undo that, or rebuild the variant on today's pin."
            )
        edits = [self._edit(text, place, change[path]) for path, place in places.items() if place]
        if not (real := tuple(filter(None, edits))):
            raise Refused(
                f"The variant `{text}` does not differ from the pin, so there is nothing to compare."
            )
        replaces = {e.path: self._pinned[e.path].digest if e.path in self._pinned else None for e in real}
        name = re.sub(r"[^\w.+-]+", "-", text).strip("-") or "variant"
        name = f"{name}-variant" if name == BEST else name
        return Variant(name=name, layer=self._layer, edits=real, replaces=replaces)

    def _edit(self, text: str, path: str, file: File | None) -> Edit | None:
        pinned = self._pinned.get(path)
        # A copy often loses the mode of a command, which no one means as a change.
        executable = file is not None and any(f and f.kind == "executable" for f in (file, pinned))
        if (File(file.data, "executable") if file and executable else file) == pinned:
            return None
        if file and self._builder.hider.tree({path: file}) != {path: file}:
            raise Refused(f"The variant `{text}` has a secret in {path}, which would be stored. Take it out.")
        if file and file.kind == "symlink":
            raise Refused(f"The variant `{text}` makes {path} a link. Put the file itself there.")
        return Edit(path=path, data=file.data if file else None, executable=executable, layer=self._layer)

"""Applies patches to trees, reads trees from commits, and so finds the tree that a probe starts from."""

import codecs
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from harness.campaign.campaign import Campaign
from harness.campaign.probe import Probe
from harness.campaign.tree import Change, File, Tree, difference, follow, overlay, split
from harness.common.errors import Refused
from harness.workspace.disk import LFS_POINTER, MOST_BYTES
from harness.workspace.git import KINDS, GitFailed, git, import_commands, listed_files, names, new_repository
from harness.workspace.layers import SetUp, plugin_folders, read_set_up
from harness.workspace.layout import Layout
from harness.workspace.manifests import with_todays_versions
from harness.workspace.pin import tree_folder
from harness.workspace.programs import hook_command, server_command

APPLY = ("apply", "--whitespace=nowarn", "--ignore-whitespace")


class DoesNotApply(Refused):
    pass


def read_patch(path: Path) -> bytes:
    if path.stat().st_size > MOST_BYTES:
        raise Refused(f"{path} is larger than the limit of {MOST_BYTES >> 20} MB for a change.")
    return path.read_bytes()


def read_patches(folder: Path, *starts: str) -> dict[str, bytes]:
    """Returns the folder's patches whose names start with one of `starts`, by name."""
    paths = sorted(path for path in folder.glob("*.patch") if path.name.startswith(starts))
    return {path.stem: read_patch(path) for path in paths}


def written_by(patch: bytes) -> list[str]:
    """Returns the paths of the files that a patch adds or edits."""
    # git quotes a name that is not ASCII, and `diff.mnemonicPrefix` gives another letter than `b`.
    found = re.findall(rb'^\+\+\+ (?:"\w/(.+)"|\w/([^\t\r\n]+))', patch, re.MULTILINE)
    return [os.fsdecode(plain or codecs.escape_decode(quoted)[0]) for quoted, plain in found]


def start_patch(campaign: Campaign, probe: Probe) -> Path | None:
    """Returns the path of a probe's start patch, or None where it starts from the pin or a commit."""
    if not probe.start or not probe.start.endswith((".patch", ".diff")):
        return None
    probes = campaign.root / probe.folder
    for folder in (probes / probe.name, probes, campaign.root):
        patch = folder / probe.start
        if patch.is_file() and patch.resolve().is_relative_to(probes.resolve()):
            return patch
    raise Refused(f"{probe.file}: the start patch `{probe.start}` is not in {probe.folder}/{probe.name}/.")


def as_made(patch: bytes) -> bytes:
    """Undoes a save on Windows. git ends its header lines with a bare newline, whatever the files have."""
    patch = patch.removeprefix(codecs.BOM_UTF8)
    patch = patch if re.search(rb"(?<!\r)\n", patch) else patch.replace(b"\r\n", b"\n")
    # Many editors drop the last line's end, and git then calls the patch corrupt.
    return patch + b"\n" if patch[-1:] not in (b"", b"\n") else patch


def patch_change(tree: Tree, patch: bytes) -> dict[str, File | None]:
    """Returns what `patch` changes in `tree`. Only the files that it names go to git."""
    if not patch.strip():
        return {}
    try:
        return _apply(tree, as_made(patch))
    except GitFailed as error:
        raise DoesNotApply(str(error).removeprefix("git apply failed: ")) from None


def _apply(tree: Tree, patch: bytes) -> dict[str, File | None]:
    with _bare_repository() as folder:
        # A rename is listed by its new name alone, so the reversed patch gives the old one.
        named = {
            line.split("\t", 2)[2]
            for way in ((), ("--reverse",))
            for line in names(git(folder, "apply", "--numstat", "-z", *way, input=patch, isolated=True))
        }
        if before := {path: tree[path] for path in named if path in tree}:
            _store(folder, before=before)
            git(folder, "read-tree", "before", isolated=True)
        git(folder, *APPLY, "--cached", input=patch, isolated=True)
        return difference(before, listed_files(folder, "ls-files", "--stage", "-z", isolated=True))


def make_patch(tree: Tree, change: Change) -> bytes:
    """Returns the patch that `patch_change` reads as this change."""
    before = {path: tree[path] for path in change if path in tree}
    with _bare_repository() as folder:
        _store(folder, before=before, after=overlay(before, change))
        return git(
            folder, "diff-tree", "-r", "-p", "--binary", "--no-renames", "before", "after", isolated=True
        )


@contextmanager
def _bare_repository() -> Iterator[Path]:
    """Yields a repository with no working tree, since a disk may take two of a patch's names for one."""
    with tempfile.TemporaryDirectory() as scratch:
        new_repository(Path(scratch), "--bare")
        yield Path(scratch)


def _store(folder: Path, **branches: Tree) -> None:
    commits = (
        f"commit refs/heads/{name}\ncommitter <> 0 +0000\ndata 0\n".encode() + import_commands(tree)
        for name, tree in branches.items()
    )
    packed = ("-c", "fastimport.unpackLimit=0", "-c", "core.fsync=none")
    git(folder, *packed, "fast-import", "--quiet", input=b"".join(commits), isolated=True)


def commit_tree(folder: Path, revision: str, pin: Tree, only: Sequence[str] = ()) -> dict[str, File]:
    """Returns what was under `folder` at a commit, or `only` those paths.

    `pin` supplies the content behind Git LFS pointers.
    """
    from git import Blob, Repo

    try:
        commit = (
            git(folder, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
            .decode()
            .strip()
        )
    except GitFailed:
        raise Refused(f"`{revision}` is not a commit of the repository at {folder}.") from None
    tree: dict[str, File] = {}
    wanted = set(only)
    with Repo(folder, search_parent_directories=True) as repository:
        for entry in names(git(folder, "ls-tree", "-r", "-z", commit)):
            head, path = entry.split("\t", 1)
            mode, kind, sha = head.split()
            if wanted and path not in wanted:
                continue
            if kind == "commit":
                tree |= _submodule(folder / path, sha, path, pin)
                continue
            data = Blob(repository, bytes.fromhex(sha)).data_stream.read()
            tree[path] = File(_behind_pointer(data, path, revision, pin), KINDS.get(mode, "file"))
    return tree


def _submodule(folder: Path, commit: str, path: str, pin: Tree) -> dict[str, File]:
    if not os.path.exists(folder / ".git"):
        raise Refused(f"The submodule {path} is not checked out, so its commit {commit[:12]} cannot be read.")
    return {f"{path}/{inner}": file for inner, file in commit_tree(folder, commit, pin).items()}


def _behind_pointer(data: bytes, path: str, revision: str, pin: Tree) -> bytes:
    pointer = data.startswith(LFS_POINTER) and re.search(rb"^oid sha256:(\w+)$", data, re.MULTILINE)
    if not pointer or (path in pin and pin[path].data == data):
        return data
    for file in pin.values():
        if file.digest == pointer[1].decode():
            return file.data
    raise Refused(
        f"At {revision}, {path} is a Git LFS pointer to content that the working tree does not hold."
    )


def read_start(campaign: Campaign, layout: Layout, pin: Tree, probe: Probe) -> tuple[Tree, Tree]:
    """Returns the tree before and after the probe's start patch."""
    file = probe.file
    if patch := start_patch(campaign, probe):
        try:
            return pin, overlay(pin, patch_change(pin, patch.read_bytes()))
        except DoesNotApply as error:
            raise Refused(f"{file}: the start patch of {probe.id} does not apply: {error}") from None
    if not probe.start:
        return pin, pin
    try:
        tree = _with_todays_setup(campaign, layout, commit_tree(tree_folder(campaign), probe.start, pin), pin)
    except Refused as error:
        raise Refused(f"{file}: `start`: {error}") from None
    return tree, tree


def _with_todays_setup(campaign: Campaign, layout: Layout, old: Tree, pin: Tree) -> dict[str, File]:
    layers = campaign.config.layers.values()
    set_up = read_set_up(pin, layout, (at for layer in layers for at in plugin_folders(pin, layout, layer)))
    own = [path for path in {*old, *pin} if not set(layout.ROOTS).isdisjoint(path.split("/"))]
    roots = [
        *(path for file in own for path in (file, follow(pin, file))),
        *campaign.config.generated,
        *(path for layer in layers for path in layout.with_sources(pin, layer.paths)),
        *(path for plugin in set_up.plugins for path in plugin.paths),
        # These may be the very code that is to be fixed, so the commit's own version comes first.
        *(path for path in _needed(layout, pin, set_up) if path in pin and path not in old),
    ]
    code = with_todays_versions(split(old, roots)[1], pin, campaign.config.sandbox.runners)
    return overlay(code, split(pin, roots)[0])


def _needed(layout: Layout, pin: Tree, set_up: SetUp) -> Iterator[str]:
    """Files elsewhere in the tree that the set-up loads: imports, scripts, and a script's helpers."""
    yield from layout.memory_texts(pin)
    for _, server in set_up.servers:
        yield from server_command(pin, layout, server).files
    for hook in set_up.every_hook:
        yield from hook_command(pin, layout, hook).files

"""Applies patches to trees, and reads trees from commits."""

import codecs
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from weakref import WeakValueDictionary

from harness.campaign.tree import Change, File, Tree, difference, overlay
from harness.common.errors import Refused
from harness.workspace.disk import LFS_POINTER, MOST_BYTES
from harness.workspace.git import (
    KINDS,
    SUBMODULE,
    GitFailed,
    entries,
    fast_import,
    git,
    import_commands,
    listed_files,
    names,
)

APPLY = ("apply", "--whitespace=nowarn", "--ignore-whitespace")
_IN_MEMORY = WeakValueDictionary[tuple[str, str], File]()
"""The files that some tree still holds, by their mode and object. Commits have most of them in common."""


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


def may_touch(patch: bytes, tree: Tree) -> list[str]:
    """Returns the tree's paths that a patch changes, and perhaps more. It seldom needs git."""
    patch = as_made(patch)
    headers = os.fsdecode(b"".join(re.findall(rb"(?m)^(?:diff|---|\+\+\+|rename|copy) .*", patch)))
    if '"' not in headers:
        return [path for path in tree if path in headers]
    # git reads quoted names. It lists a rename's new name alone, so the reversed patch gives the old.
    with tempfile.TemporaryDirectory() as empty, suppress(GitFailed):
        lists = [
            git(Path(empty), "apply", "--numstat", "-z", *way, input=patch, isolated=True)
            for way in ((), ("--reverse",))
        ]
        return sorted(tree.keys() & {line.split("\t", 2)[2] for listed in lists for line in names(listed)})
    return []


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
        return dict(_applied(as_made(patch), tuple((path, tree[path]) for path in may_touch(patch, tree))))
    except GitFailed as error:
        raise DoesNotApply(str(error).removeprefix("git apply failed: ")) from None


# The checks and a rehearsal apply each patch many times, and each time takes several runs of git.
@lru_cache(maxsize=4096)
def _applied(patch: bytes, files: tuple[tuple[str, File], ...]) -> Change:
    with _bare_repository() as folder:
        if before := dict(files):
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
        # This is all that git asks of one, so there is no need to start `git init`.
        for name in ("objects", "refs"):
            Path(scratch, name).mkdir()
        Path(scratch, "HEAD").write_text("ref: refs/heads/main\n")
        yield Path(scratch)


def _store(folder: Path, **branches: Tree) -> None:
    commits = (
        f"commit refs/heads/{name}\ncommitter <> 0 +0000\ndata 0\n".encode() + import_commands(tree)
        for name, tree in branches.items()
    )
    fast_import(folder, b"".join(commits))


def commit_tree(folder: Path, revision: str, pin: Tree, only: Sequence[str] = ()) -> dict[str, File]:
    """Returns what was under `folder` at a commit, or `only` those paths.

    `pin` supplies the content behind Git LFS pointers.
    """
    from git import Blob, Repo

    try:
        commit = git(folder, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    except GitFailed:
        raise Refused(f"`{revision}` is not a commit of the repository at {folder}.") from None
    listed = entries(git(folder, "ls-tree", "-r", "-z", commit.decode().strip()))
    listed = {path: listed[path] for path in only if path in listed} if only else listed
    # Most files are as they are today. They are not read again, and share the pin's memory and digests.
    tree = {
        path: file
        for path, (mode, id) in listed.items()
        if (file := pin.get(path)) and file.git_id == id and file.kind == KINDS.get(mode)
    }
    with Repo(folder, search_parent_directories=True) as repository:
        for path in sorted(listed.keys() - tree.keys()):
            mode, id = listed[path]
            if mode == SUBMODULE:
                tree |= _submodule(folder / path, id, path, pin)
                continue
            if not (file := _IN_MEMORY.get((mode, id))):
                data = Blob(repository, bytes.fromhex(id)).data_stream.read()
                file = _IN_MEMORY[mode, id] = File(data, KINDS.get(mode, "file"))
            tree[path] = _behind_pointer(file, path, revision, pin)
    return tree


def _submodule(folder: Path, commit: str, path: str, pin: Tree) -> dict[str, File]:
    if not os.path.exists(folder / ".git"):
        raise Refused(f"The submodule {path} is not checked out, so its commit {commit[:12]} cannot be read.")
    return {f"{path}/{inner}": file for inner, file in commit_tree(folder, commit, pin).items()}


def _behind_pointer(file: File, path: str, revision: str, pin: Tree) -> File:
    pointer = file.data.startswith(LFS_POINTER) and re.search(rb"^oid sha256:(\w+)$", file.data, re.MULTILINE)
    if not pointer or (path in pin and pin[path].data == file.data):
        return file
    for content in pin.values():
        if content.digest == pointer[1].decode():
            return File(content.data, file.kind)
    raise Refused(
        f"At {revision}, {path} is a Git LFS pointer to content that the working tree does not hold."
    )

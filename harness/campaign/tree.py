"""Files as values."""

import fnmatch
import hashlib
import posixpath
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

FileKind = Literal["file", "executable", "symlink"]


@dataclass(frozen=True)
class File:
    """A symlink's data is its target."""

    data: bytes
    kind: FileKind = "file"

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    @property
    def text(self) -> str:
        return self.data.decode("utf-8-sig", errors="replace")


Tree = Mapping[str, File]
"""Files by their relative paths, with forward slashes."""
Change = Mapping[str, File | None]
"""New files by their paths, with None for a deletion."""


def tree_digest(tree: Change) -> str:
    lines = (f"{file.kind} {file.digest} {path}" if file else f"gone {path}" for path, file in tree.items())
    return hashlib.sha256("\0".join(sorted(lines)).encode(errors="surrogateescape")).hexdigest()


def is_under(path: str, roots: Iterable[str]) -> bool:
    """Says whether `path` is one of `roots`, or inside one."""
    return any(root in (path, ".") or path.startswith(f"{root}/") for root in roots)


def parents(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[:size]) for size in range(1, len(parts))]


def follow(tree: Tree, path: str) -> str:
    """Returns `path` with the tree's symlinks resolved."""
    for _ in range(40):
        link = next((at for at in (*parents(path), path) if at in tree and tree[at].kind == "symlink"), None)
        if link is None:
            break
        path = posixpath.normpath(
            posixpath.join(posixpath.dirname(link), tree[link].text) + path[len(link) :]
        )
    return path


def folders(tree: Tree) -> set[str]:
    leaves = {path.rpartition("/")[0] for path in tree} - {""}
    return {folder for leaf in leaves for folder in (*parents(leaf), leaf)}


def expand(tree: Tree, paths: Iterable[str]) -> list[str]:
    """Returns each path, and the files that it matches as a pattern, in which `*` crosses `/`."""
    listed = list(paths)
    return listed + [
        match for path in listed if {"*", "?"} & set(path) for match in fnmatch.filter(tree, path)
    ]


def split(tree: Tree, roots: Iterable[str]) -> tuple[dict[str, File], dict[str, File]]:
    """Returns what is under `roots`, and the rest."""
    exact = set(roots)
    prefixes = tuple("" if root == "." else f"{root}/" for root in exact)
    inside: dict[str, File] = {}
    outside: dict[str, File] = {}
    for path, file in tree.items():
        (inside if path in exact or path.startswith(prefixes) else outside)[path] = file
    return inside, outside


def overlay(tree: Tree, change: Change) -> dict[str, File]:
    """Returns `tree` after `change`. Whatever is in a new file's way goes, so no path crosses a symlink."""
    written = {path: file for path, file in change.items() if file}
    new = [path for path in written if path not in tree]
    result = split(tree, new)[1] if new else dict(tree)
    for gone in (*change, *(parent for path in new for parent in parents(path))):
        result.pop(gone, None)
    return result | written


def difference(before: Tree, after: Tree) -> dict[str, File | None]:
    change: dict[str, File | None] = {path: None for path in before if path not in after}
    # Most files are the very same object, which is much quicker to tell.
    return change | {
        path: file for path, file in after.items() if (old := before.get(path)) is not file and old != file
    }


def paths_under(tree: Tree, folder: str) -> Iterator[str]:
    """Yields the files in a folder, at any depth, by their paths from it."""
    prefix = f"{follow(tree, folder)}/"
    return (path.removeprefix(prefix) for path in tree if path.startswith(prefix))

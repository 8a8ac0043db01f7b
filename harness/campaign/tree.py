"""Files as values."""

import fnmatch
import hashlib
import posixpath
import sys
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, Literal

FileKind = Literal["file", "executable", "symlink"]


@dataclass(frozen=True)
class File:
    """A symlink's data is its target."""

    data: bytes
    kind: FileKind = "file"

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    @cached_property
    def git_id(self) -> str:
        """The name of its content in a repository that uses SHA-1."""
        return hashlib.sha1(b"blob %d\0%s" % (len(self.data), self.data), usedforsecurity=False).hexdigest()

    @property
    def text(self) -> str:
        return self.data.decode("utf-8-sig", errors="replace")


Tree = Mapping[str, File]
"""Files by their relative paths, with forward slashes."""
Change = Mapping[str, File | None]
"""New files by their paths, with None for a deletion."""


class SharedFiles:
    """Files that many trees have in common."""

    def __init__(self, files: Tree) -> None:
        self.files = files

    @cached_property
    def lines(self) -> list[str]:
        return sorted(map(sys.intern, _lines(self.files)))


class JoinedTree(Mapping[str, File]):
    """Shared files and others, with no path in common. It costs no more to make or keep than the others."""

    def __init__(self, shared: SharedFiles, own: Tree) -> None:
        self.shared, self.own = shared, own

    def __getitem__(self, path: str) -> File:
        return self.shared.files.get(path) or self.own[path]

    def __contains__(self, path: object) -> bool:
        return path in self.shared.files or path in self.own

    def __iter__(self) -> Iterator[str]:
        return chain(self.shared.files, self.own)

    def __len__(self) -> int:
        return len(self.shared.files) + len(self.own)

    def as_dict(self) -> dict[str, File]:
        return {**self.shared.files, **self.own}

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self.as_dict(),)


def tree_digest(tree: Change) -> str:
    lines = [*tree.shared.lines, *_lines(tree.own)] if isinstance(tree, JoinedTree) else _lines(tree)
    return hashlib.sha256("\0".join(sorted(lines)).encode(errors="surrogateescape")).hexdigest()


def _lines(tree: Change) -> list[str]:
    return [f"{file.kind} {file.digest} {path}" if file else f"gone {path}" for path, file in tree.items()]


def distinct_files(trees: Iterable[Tree]) -> list[tuple[str, File]]:
    """Returns each version of each file in these trees, once."""
    parts = (p for t in trees for p in ((t.shared.files, t.own) if isinstance(t, JoinedTree) else (t,)))
    distinct = {id(part): part for part in parts}.values()
    return list(
        {(path, file.digest): (path, file) for part in distinct for path, file in part.items()}.values()
    )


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
    rest = tree.as_dict() if isinstance(tree, JoinedTree) else dict(tree)
    if "." in exact:
        return rest, {}
    # In sorted order a folder's files lie together, from `folder/` up to `folder0`.
    paths = sorted(rest) if exact else []
    spans = (paths[bisect_left(paths, f"{root}/") : bisect_left(paths, f"{root}0")] for root in exact)
    return {path: rest.pop(path) for path in sorted((rest.keys() & exact).union(*spans))}, rest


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

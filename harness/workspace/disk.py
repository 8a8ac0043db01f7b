"""Reads folders as trees, writes trees as folders, and finds the change that a session made.

A change is found by comparing files. The workspace's `.git` is never consulted.
"""

import os
import posixpath
import stat
import tempfile
from collections.abc import Sequence
from pathlib import Path

from pathspec import GitIgnoreSpec

from harness.campaign.tree import File, Tree, folders, parents
from harness.common.errors import Refused
from harness.sandbox.protocol import Sandbox
from harness.workspace.git import git, in_repository, names

MOST_TREE_BYTES = 2 << 30
EPOCH = 1_700_000_000
LFS_POINTER = b"version https://git-lfs.github.com/spec/"
LITTER = frozenset({"__pycache__", ".DS_Store", ".git"})

MOST_BYTES = 100 << 20
MOST_FILES = 50_000
_LITTER = frozenset(
    {".git", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".venv", "node_modules"}
)


def read_file(path: str | Path) -> File:
    mode = os.lstat(path).st_mode
    if stat.S_ISLNK(mode):
        return File(os.fsencode(os.readlink(path)), "symlink")
    with open(path, "rb") as file:
        return File(file.read(), "executable" if mode & stat.S_IXUSR else "file")


def read_folder(folder: Path) -> dict[str, File]:
    """Returns the files that git tracks there or would track, as they are on disk, with those of
    submodules."""
    sizes = _sizes(folder)
    if sum(sizes.values()) > MOST_TREE_BYTES:
        raise Refused(
            f"{folder} holds more than the limit of {MOST_TREE_BYTES >> 30} GB; its largest file is "
            f"{max(sizes, key=sizes.__getitem__)}. Have git ignore what the agent does not need."
        )
    tree = {path: read_file(f"{folder}/{path}") for path in sizes}
    pointers = [path for path, file in tree.items() if file.data.startswith(LFS_POINTER)]
    if pointers and in_repository(folder):
        fields = git(folder, "check-attr", "-z", "filter", "--", *pointers[:200]).split(b"\0")
        if b"lfs" in fields[2::3]:
            path = pointers[fields[2::3].index(b"lfs")]
            raise Refused(f"{folder / path} is a Git LFS pointer, not the file. Run `git lfs pull`.")
    return tree


def read_source(source: Path) -> dict[str, File]:
    """Reads a file (under the key "") or a folder that is copied elsewhere, following links that leave it."""
    source = source.resolve()
    if not source.is_dir():
        return {"": read_file(source)}
    tree: dict[str, File] = {}
    for path, file in read_folder(source).items():
        target = (source / path).resolve() if file.kind == "symlink" else source
        if not target.is_relative_to(source) and target.exists() and not source.is_relative_to(target):
            tree |= placed(read_source(target), path)
        elif not LITTER.intersection(path.split("/")):
            tree[path] = file
    return tree


def placed(source: Tree, destination: str) -> dict[str, File]:
    return {os.path.normpath(f"{destination}/{path}"): file for path, file in source.items()}


def _sizes(folder: Path) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for entry in _listing(folder):
        tag, path = entry[0], entry[2:].rstrip("/")
        try:
            status = os.lstat(f"{folder}/{path}")
        except (FileNotFoundError, NotADirectoryError):
            if tag == "S":
                raise Refused(f"{folder / path} is left out by a sparse checkout. Check it out.") from None
            continue
        if not stat.S_ISDIR(status.st_mode):
            sizes[path] = status.st_size
        elif (folder / path / ".git").exists():
            sizes |= {f"{path}/{inner}": size for inner, size in _sizes(folder / path).items()}
        elif not os.listdir(folder / path):
            raise Refused(
                f"The submodule {folder / path} is empty. Run `git submodule update --init --recursive`."
            )
    return sizes


def _listing(folder: Path) -> list[str]:
    listing = ("ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard")
    if in_repository(folder):
        return names(git(folder, *listing))
    with tempfile.TemporaryDirectory() as empty:
        git(Path(empty), "init", "--quiet", "--bare", "--template=", isolated=True)
        return names(git(folder, f"--git-dir={empty}", "--work-tree=.", *listing, isolated=True))


def write_tree(tree: Tree, folder: Path) -> None:
    """Writes a tree into a new folder. Every file gets the same modes and time, so that none stands out."""
    for parent in {os.path.dirname(path) for path in tree} | {""}:
        os.makedirs(f"{folder}/{parent}", exist_ok=True)
    for path, file in tree.items():
        target = f"{folder}/{path}"
        if file.kind == "symlink":
            os.symlink(file.data, target)
            continue
        with open(target, "xb") as out:
            out.write(file.data)
        os.chmod(target, 0o755 if file.kind == "executable" else 0o644)
        os.utime(target, (EPOCH, EPOCH))


class ChangeTooLarge(Exception):
    pass


class _Ignored:
    """The new files that the starting tree has git ignore. A session's own .gitignore hides nothing."""

    def __init__(self, start: Tree, outputs: Sequence[str]) -> None:
        self._start = start
        self._folders = {f"{folder}/" for folder in folders(start)}
        self._specs = {
            path.removesuffix(".gitignore"): _spec(file)
            for path, file in start.items()
            if posixpath.basename(path) == ".gitignore"
        }
        # For each ignored output, the outermost ignored folder that holds it, or else the file itself.
        trails = ([*(f"{folder}/" for folder in parents(path)), path] for path in outputs)
        self._kept = tuple(filter(None, (next(filter(self._by_rule, trail), None) for trail in trails)))

    def __call__(self, path: str) -> bool:
        return not path.startswith(self._kept) and self._by_rule(path)

    def _by_rule(self, path: str) -> bool:
        if path in self._start or path in self._folders:
            return False
        if posixpath.basename(path.rstrip("/")) in _LITTER:
            return True
        for folder in sorted(filter(path.startswith, self._specs), key=len, reverse=True):
            if (ignored := self._specs[folder].check_file(path.removeprefix(folder)).include) is not None:
                return ignored
        return False


def _spec(file: File) -> GitIgnoreSpec:
    # git passes over a pattern that ends in a lone backslash or is a lone `!`; pathspec raises.
    lines = (
        line for line in file.text.splitlines() if line.strip() != "!" and not line.rstrip().endswith("\\")
    )
    return GitIgnoreSpec.from_lines(lines)


def capture(sandbox: Sandbox, start: Tree, outputs: Sequence[str] = ()) -> dict[str, File | None]:
    """Returns the change that a session made. It blocks, and the sandbox must have been stopped."""
    change: dict[str, File | None] = {}
    missing = set(start)
    size = 0
    for out in sandbox.files(_Ignored(start, outputs)):
        missing.discard(out.path)
        if out.read is None:
            continue
        before = start.get(out.path)
        may_be_same = before is not None and len(before.data) == out.size
        if not may_be_same and size + out.size > MOST_BYTES:
            raise ChangeTooLarge(f"{out.path} takes the change past the limit of {MOST_BYTES >> 20} MB")
        file = File(out.read(), out.kind)
        if file != before:
            change[out.path] = file
            size += out.size
        if size > MOST_BYTES or len(change) > MOST_FILES:
            raise ChangeTooLarge(
                f"the change is past the limit of {MOST_FILES:,} files or {MOST_BYTES >> 20} MB"
            )
    return change | dict.fromkeys(sorted(missing))

"""Reads folders as trees, and writes trees as folders."""

import os
import stat
import tempfile
from pathlib import Path

from harness.campaign.tree import File, Tree, folders
from harness.common.errors import Refused
from harness.workspace.git import git, in_repository, names

MOST_TREE_BYTES = 2 << 30
EPOCH = 1_700_000_000
LFS_POINTER = b"version https://git-lfs.github.com/spec/"
LITTER = frozenset({"__pycache__", ".DS_Store", ".git"})

MOST_BYTES = 100 << 20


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
        if not source.is_file() or source.stat().st_size > MOST_TREE_BYTES:
            raise Refused(f"{source} is not an ordinary file of at most {MOST_TREE_BYTES >> 30} GB.")
        return {"": read_file(source)}
    tree: dict[str, File] = {}
    for path, file in read_folder(source).items():
        target = (source / path).resolve() if file.kind == "symlink" else source
        if not target.is_relative_to(source) and target.exists() and not source.is_relative_to(target):
            tree |= placed(read_source(target), path)
        elif not LITTER.intersection(path.split("/")):
            tree[path] = file
    return tree


def source_name(path: Path, root: Path) -> str:
    """Returns how a campaign names a source: from its root or from the home folder, where it can."""
    if path.is_relative_to(root):
        return str(path.relative_to(root))
    return f"~/{path.relative_to(Path.home())}" if path.is_relative_to(Path.home()) else str(path)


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
    own_folders = sorted({*folders(tree), ""})
    for parent in own_folders:
        os.makedirs(f"{folder}/{parent}", exist_ok=True)
    for path, file in tree.items():
        target = f"{folder}/{path}"
        if file.kind == "symlink":
            os.symlink(file.data, target)
            continue
        with open(target, "xb") as out:
            out.write(file.data)
        os.chmod(target, 0o755 if file.kind == "executable" else 0o644)
    for path in (*tree, *own_folders):
        os.utime(f"{folder}/{path}", (EPOCH, EPOCH), follow_symlinks=False)

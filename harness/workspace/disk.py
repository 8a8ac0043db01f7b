"""Reads folders as trees, and writes trees as folders."""

import errno
import os
import stat
import tempfile
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from harness.campaign.tree import File, Tree, folders
from harness.common.disk import ONE_WALK
from harness.common.errors import Refused
from harness.sandbox.names import alias, as_spelled, folded
from harness.workspace.git import git, in_repository, listed_files, names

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
    sizes, twins = _contents(folder)
    if sum(sizes.values()) > MOST_TREE_BYTES:
        raise Refused(
            f"{folder} holds more than the limit of {MOST_TREE_BYTES >> 30} GB; its largest file is "
            f"{max(sizes, key=sizes.__getitem__)}. Have git ignore what the agent does not need."
        )
    tree = {path: read_file(f"{folder}/{path}") for path in sizes} | twins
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


def committed_twins(folder: Path, paths: Collection[str]) -> dict[str, File]:
    """Returns, as they were committed, the files that this disk takes for another of git's `paths`.

    A checkout on macOS has one file for `README` and `readme`. An edit belongs to the name that it shows.
    """
    files, spellings = dict.fromkeys(paths, File(b"")), defaultdict(list)
    for path in sorted({*files, *folders(files)}):
        spellings[folded(path)].append(path)
    twins: dict[str, File] = {}
    for group in spellings.values():
        if len(group) > 1 and any(path in files for path in group) and _are_one(folder, group):
            committed = listed_files(folder, "ls-tree", "-r", "-z", "HEAD", "--", *group)
            there = as_spelled(folder / group[0], folder)
            if stat.S_ISDIR(there.lstat().st_mode):
                committed = {path: committed[path] for path in group if path in committed}
            elif read_file(there).data not in (file.data for file in committed.values()):
                committed.pop(next((path for path in group if Path(path).name == there.name), group[0]), None)
            twins |= committed
    return twins


def _are_one(folder: Path, paths: Collection[str]) -> bool:
    try:
        return len({os.lstat(f"{folder}/{path}").st_ino for path in paths}) == 1
    except (FileNotFoundError, NotADirectoryError):
        return False


def _contents(folder: Path) -> tuple[dict[str, int], dict[str, File]]:
    """Returns the size of each file to read, and the files that only git holds."""
    sizes: dict[str, int] = {}
    listing = _listing(folder)
    twins = committed_twins(folder, [entry[2:] for entry in listing if entry[0] != "?"])
    for entry in listing:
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
            inner_sizes, inner_twins = _contents(folder / path)
            sizes |= {f"{path}/{inner}": size for inner, size in inner_sizes.items()}
            twins |= placed(inner_twins, path)
        elif not os.listdir(folder / path):
            raise Refused(
                f"The submodule {folder / path} is empty. Run `git submodule update --init --recursive`."
            )
    return sizes, twins


def _listing(folder: Path) -> list[str]:
    listing = ("ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard")
    return names(git(folder, *listing)) if in_repository(folder) else [f"? {p}" for p in listed_alone(folder)]


def listed_alone(folder: Path) -> list[str]:
    """Returns the paths that git would track in a folder, if no repository were around it."""
    listing = ("ls-files", "-z", "--others", "--exclude-standard")
    with tempfile.TemporaryDirectory() as empty:
        git(Path(empty), "init", "--quiet", "--bare", "--template=", isolated=True)
        return names(git(folder, f"--git-dir={empty}", "--work-tree=.", *listing, isolated=True))


def write_tree(tree: Tree, folder: Path) -> set[str]:
    """Writes a tree into a new folder. Every file gets the same modes and time, so that none stands out.

    A name that this disk cannot hold gets an alias, which a container undoes. Returns the paths with one.
    """
    os.makedirs(folder, exist_ok=True)
    homes = {"": str(folder)}

    def place(path: str, file: File | None) -> str:
        parent, _, name = path.rpartition("/")
        try:
            return create(f"{homes[parent]}/{name}", file)
        except OSError as error:
            if error.errno not in (errno.EEXIST, errno.EILSEQ):
                raise
        return create(f"{homes[parent]}/{alias(name)}", file)

    with ONE_WALK:
        for path in sorted(folders(tree)):
            homes[path] = place(path, None)
        places = {path: place(path, file) for path, file in tree.items()}
        for made in (*places.values(), *homes.values()):
            os.utime(made, (EPOCH, EPOCH), follow_symlinks=False)
    return {path for path, made in places.items() if made != f"{folder}/{path}"}


def create(place: str, file: File | None) -> str:
    if file is None:
        os.mkdir(place)
    elif file.kind == "symlink":
        os.symlink(file.data, place)
    else:
        with open(place, "xb") as out:
            out.write(file.data)
        os.chmod(place, 0o755 if file.kind == "executable" else 0o644)
    return place

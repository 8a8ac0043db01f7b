"""Trees on disk for sandboxes to start from, as plain files or as a new git repository."""

import asyncio
import itertools
import os
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from harness.campaign.tree import Tree, split
from harness.common.tasks import finish, in_thread
from harness.sandbox.protocol import Backend, Contents, Sandbox
from harness.sandbox.scratch import remove
from harness.workspace.disk import EPOCH, write_tree
from harness.workspace.git import fast_import, git, import_commands, new_repository
from harness.workspace.workspace import Workspace

WORK_BRANCH = "task"
MOST_KEPT_BYTES = 1 << 30
_BLOCK_BYTES = 4096
_AUTHOR = ("Maintainer", "maintainer@example.invalid")


class TreeCache:
    """Writes a tree for each sandbox, which costs no more than a copy does.

    A repository costs more, so one that is asked for again is kept, while there is room.
    """

    def __init__(self, folder: Path, room: int = MOST_KEPT_BYTES) -> None:
        self._folder, self._room = folder, room
        self._places = (folder / f"tree-{number}" for number in itertools.count())
        self._asked: set[str] = set()
        self._kept: dict[str, Path] = {}
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    @asynccontextmanager
    async def repository(self, workspace: Workspace) -> AsyncIterator[Contents]:
        """Yields the contents of a sandbox that has just this workspace."""
        assert workspace.is_built, "no session may start without its layers' builds"
        name, files = workspace.digest, workspace.files

        def write(folder: Path) -> None:
            write_repository(files, workspace.committed, folder, workspace.default_branch, workspace.ignored)

        async with self._locks[name]:
            if name not in self._kept and name in self._asked and self._takes_room(files):
                async with self._spare(write) as folder:
                    self._kept[name] = folder.rename(self._folder / name)
            self._asked.add(name)
        if name in self._kept:
            yield Contents(self._kept[name])
        else:
            async with self._spare(write) as folder:
                yield Contents(folder, is_spare=True)

    @asynccontextmanager
    async def open(self, backend: Backend, tree: Tree, contents: Contents) -> AsyncIterator[Sandbox]:
        """Opens a sandbox on a tree's plain files."""
        async with (
            self._spare(partial(write_tree, tree)) as folder,
            backend.open(replace(contents, workspace=folder, is_spare=True)) as sandbox,
        ):
            yield sandbox

    @asynccontextmanager
    async def _spare(self, write: Callable[[Path], object]) -> AsyncIterator[Path]:
        folder = next(self._places)
        try:
            await in_thread(write, folder)
            yield folder
        finally:
            if folder.exists():
                await finish(in_thread(remove, folder))

    def _takes_room(self, tree: Tree) -> bool:
        # Git's pack holds each file a second time.
        size = sum(2 * len(file.data) + _BLOCK_BYTES for file in tree.values())
        if fits := size <= self._room:
            self._room -= size
        return fits


def write_repository(
    files: Tree, committed: Tree, folder: Path, default_branch: str = "main", ignored: Collection[str] = ()
) -> None:
    """Writes a new repository. Where `files` differs from `committed`, `git diff` shows it.

    Its work branch is checked out, since many hooks forbid work on the default one.
    """
    aliased = write_tree(files, folder)

    def run(*arguments: str, input: bytes = b"") -> None:
        git(folder, *arguments, input=input, isolated=True)

    new_repository(folder, WORK_BRANCH)
    fast_import(folder, _commit(committed, default_branch))
    with (folder / ".git/config").open("a") as config:
        # A copy has new inodes. Without these settings git would read every file again to find it clean.
        config.write("[core]\n\tcheckStat = minimal\n\ttrustctime = false\n")
        config.write("[user]\n\tname = {}\n\temail = {}\n".format(*_AUTHOR))
    (folder / ".git/refs/remotes/origin/HEAD").write_text(f"ref: refs/remotes/origin/{default_branch}\n")
    if ignored:
        (folder / ".git/info").mkdir(exist_ok=True)
        patterns = (re.sub(r"[\\*?\[ ]", r"\\\g<0>", f"/{path}\n") for path in ignored)
        (folder / ".git/info/exclude").write_bytes(os.fsencode("".join(patterns)))
    run("read-tree", "HEAD")
    run("update-index", "-q", "--refresh")
    added = [path for path in split(files, ignored)[1] if path not in committed]
    from_input = ("--intent-to-add", "--pathspec-from-file=-", "--pathspec-file-nul")
    if plain := [path for path in added if path not in aliased]:
        run("add", "--force", *from_input, input=os.fsencode("\0".join(plain)))
    if unseen := [path for path in added if path in aliased]:
        # `add` would look for these on disk. `reset` marks whatever the index has and the commit lacks.
        entries = "".join(f"100644 {commit_of(folder)}\t{path}\0" for path in unseen)
        run("update-index", "-z", "--index-info", input=os.fsencode(entries))
        run("reset", "--quiet", *from_input, input=os.fsencode("\0".join(unseen)))


def commit_of(repository: Path) -> str:
    return (repository / ".git/refs/heads" / WORK_BRANCH).read_text().strip()


def _commit(tree: Tree, default_branch: str) -> bytes:
    header = "commit refs/heads/{}\nmark :1\ncommitter {} <{}> {} +0000\ndata 14\nInitial commit\n"
    parts = [header.format(WORK_BRANCH, *_AUTHOR, EPOCH).encode(), import_commands(tree)]
    # Skills and hooks compare their work with the default branch, or with the remote's.
    others = (f"heads/{default_branch}", f"remotes/origin/{default_branch}")
    return b"".join([*parts, *(f"reset refs/{ref}\nfrom :1\n\n".encode() for ref in others)])

"""Trees on disk for sandboxes to copy, each written once, as plain files or as a new git repository."""

import asyncio
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection
from pathlib import Path

from harness.campaign.tree import Change, Tree, split, tree_digest
from harness.common.tasks import in_thread
from harness.sandbox.scratch import remove
from harness.workspace.builder import Workspace
from harness.workspace.disk import EPOCH, write_tree
from harness.workspace.git import git, import_commands, new_repository
from harness.workspace.patches import make_patch

WORK_BRANCH = "task"
_AUTHOR = ("Maintainer", "maintainer@example.invalid")


class TreeCache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def repository(self, workspace: Workspace) -> Path:
        assert workspace.is_built, "no session may start without its layers' builds"
        return await self._once(
            f"repository-{workspace.digest}",
            lambda folder: write_repository(
                workspace.files, workspace.committed, folder, workspace.default_branch, workspace.ignored
            ),
        )

    async def plain(self, name: str, tree: Tree) -> Path:
        """Returns a folder that holds the tree's files. `name` is the tree's digest."""
        return await self._once(f"plain-{name}", lambda folder: write_tree(tree, folder))

    async def patch(self, name: str, tree: Tree, change: Change) -> bytes:
        """Returns a change to a tree as a patch. `name` is the tree's digest."""
        path = await self._once(
            f"patch-{name}-{tree_digest(change)}", lambda path: path.write_bytes(make_patch(tree, change))
        )
        return path.read_bytes()

    async def _once(self, name: str, write: Callable[[Path], object]) -> Path:
        folder, partial = self._folder / name, self._folder / f"{name}.partial"
        async with self._locks[name]:
            if not folder.exists():
                self._folder.mkdir(parents=True, exist_ok=True)
                if partial.exists():
                    await in_thread(remove, partial)
                await in_thread(write, partial)
                partial.rename(folder)
        return folder


def write_repository(
    files: Tree, committed: Tree, folder: Path, default_branch: str = "main", ignored: Collection[str] = ()
) -> None:
    """Writes a new repository. Where `files` differs from `committed`, `git diff` shows it.

    Its work branch is checked out, since many hooks forbid work on the default one.
    """
    aliased = write_tree(files, folder)

    def run(*arguments: str, input: bytes = b"") -> None:
        git(folder, *arguments, input=input, isolated=True)

    new_repository(folder, f"--initial-branch={WORK_BRANCH}")
    # The import stores bytes as they are, whatever .gitattributes says, in one pack that copies quickly.
    run(
        *("-c", "fastimport.unpackLimit=0", "-c", "core.logAllRefUpdates=false", "-c", "pack.compression=1"),
        *("fast-import", "--quiet", "--depth=0"),
        input=_commit(committed, default_branch),
    )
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

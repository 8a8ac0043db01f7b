"""Puts a workspace on disk as a new git repository with one commit."""

import os
from pathlib import Path

from harness.campaign.tree import Tree
from harness.workspace.disk import EPOCH, write_tree
from harness.workspace.git import git

_MODES = {"file": b"100644", "executable": b"100755", "symlink": b"120000"}
_AUTHOR = ("Maintainer", "maintainer@example.invalid")


def write_repository(files: Tree, committed: Tree, folder: Path) -> None:
    """Where `files` differs from `committed`, `git diff` shows it."""
    write_tree(files, folder)

    def run(*arguments: str, input: bytes = b"") -> None:
        git(folder, *arguments, input=input, isolated=True)

    run("init", "--quiet", "--initial-branch=main", "--template=")
    # The import stores bytes as they are, whatever .gitattributes says, in one pack that copies quickly.
    run(
        *("-c", "fastimport.unpackLimit=0", "-c", "core.logAllRefUpdates=false", "-c", "pack.compression=1"),
        *("fast-import", "--quiet", "--depth=0"),
        input=_commit(committed),
    )
    with (folder / ".git/config").open("a") as config:
        # A copy has new inodes. Without these settings git would read every file again to find it clean.
        config.write("[core]\n\tcheckStat = minimal\n\ttrustctime = false\n")
        config.write("[user]\n\tname = {}\n\temail = {}\n".format(*_AUTHOR))
    run("read-tree", "HEAD")
    run("update-index", "-q", "--refresh")
    if added := [path for path in files if path not in committed]:
        paths = os.fsencode("\0".join(added))
        run("add", "--intent-to-add", "--force", "--pathspec-from-file=-", "--pathspec-file-nul", input=paths)


def _commit(tree: Tree) -> bytes:
    header = "commit refs/heads/main\ncommitter {} <{}> {} +0000\ndata 14\nInitial commit\n"
    parts = [header.format(*_AUTHOR, EPOCH).encode()]
    for path, file in sorted(tree.items()):
        quoted = os.fsencode(path).replace(b"\\", b"\\\\").replace(b'"', b'\\"').replace(b"\n", b"\\n")
        parts += [
            b'M %s inline "%s"\ndata %d\n' % (_MODES[file.kind], quoted, len(file.data)),
            file.data,
            b"\n",
        ]
    return b"".join(parts)

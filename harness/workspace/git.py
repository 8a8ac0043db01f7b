"""Runs git."""

import io
import os
import re
import subprocess
from pathlib import Path

from harness.campaign.tree import File, FileKind, Tree
from harness.common.disk import raise_if_full
from harness.common.errors import Refused

_OWN_SETTINGS = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}
# Otherwise glibc gives zlib's buffer back after each object, which takes two thirds of an import's time.
_KEEP_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(64 << 20)}
_MODES: dict[FileKind, str] = {"file": "100644", "executable": "100755", "symlink": "120000"}
KINDS = {mode: kind for kind, mode in _MODES.items()}
SUBMODULE = "160000"
_ENTRY = re.compile(r"(\d+) (?:\w+ )?(\w{40,})(?: \d)?\t([^\0]+)\0")


class GitFailed(Refused):
    pass


def git(folder: Path, *arguments: str, input: bytes = b"", isolated: bool = False) -> bytes:
    """Runs git. With `isolated`, it reads none of the user's settings and looks for no repository above."""
    if isolated:
        path = os.environ.get("PATH", os.defpath)
        env = {"PATH": path, "GIT_CEILING_DIRECTORIES": str(folder.parent), **_OWN_SETTINGS, **_KEEP_MEMORY}
    else:
        env = {name: text for name, text in os.environ.items() if name[:4] != "GIT_" or "CONFIG" in name}
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", "--literal-pathspecs", *arguments],
            cwd=folder,
            input=input,
            capture_output=True,
            env=env | {"LC_ALL": "C"},
            start_new_session=True,
        )
    except FileNotFoundError:
        raise Refused("git is not installed, or not on PATH.") from None
    if done.returncode:
        cause = " ".join(done.stderr.decode(errors="replace").split())
        raise_if_full(cause)
        raise GitFailed(f"git {arguments[0]} failed: {cause}")
    return done.stdout


def names(output: bytes) -> list[str]:
    """Returns the paths in the output of a command that was given `-z`."""
    return [os.fsdecode(name) for name in output.split(b"\0") if name]


def new_repository(folder: Path, branch: str) -> None:
    """Makes a repository that takes names as Linux does, whatever git finds out about this disk."""
    git(folder, "init", "--quiet", "--template=", f"--initial-branch={branch}", isolated=True)
    config = folder / ".git/config"
    config.write_text(re.sub(r"\t(ignorecase|precomposeunicode) = .*\n", "", config.read_text()))


def fast_import(folder: Path, commands: bytes) -> None:
    """Stores bytes as they are, whatever .gitattributes says, in one pack that is quick to make and copy.

    It does not wait for the disk, since the repository is thrown away.
    """
    settings = (
        "fastimport.unpackLimit=0",
        "core.logAllRefUpdates=false",
        "pack.compression=0",
        "core.fsync=none",
    )
    options = (word for setting in settings for word in ("-c", setting))
    git(folder, *options, "fast-import", "--quiet", "--depth=0", input=commands, isolated=True)


def import_commands(tree: Tree) -> bytes:
    """Returns the commands that give these files to a commit of `git fast-import`."""
    parts = []
    for path, file in sorted(tree.items()):
        quoted = os.fsencode(path).replace(b"\\", b"\\\\").replace(b'"', b'\\"').replace(b"\n", b"\\n")
        mode = _MODES[file.kind].encode()
        parts += [b'M %s inline "%s"\ndata %d\n' % (mode, quoted, len(file.data)), file.data, b"\n"]
    return b"".join(parts)


def entries(listing: bytes) -> dict[str, tuple[str, str]]:
    """Returns the mode and object of each path in the output of `ls-tree -z` or `ls-files --stage -z`."""
    return {path: (mode, id) for mode, id, path in _ENTRY.findall(os.fsdecode(listing))}


def listed_files(folder: Path, *listing: str, isolated: bool = False) -> dict[str, File]:
    """Returns the files that `ls-tree -z` or `ls-files --stage -z` lists, from git's objects."""
    listed = entries(git(folder, *listing, isolated=isolated))
    listed = {path: entry for path, entry in listed.items() if entry[0] in KINDS}
    ids = "".join(f"{id}\n" for _, id in listed.values())
    blobs = io.BytesIO(git(folder, "cat-file", "--batch", input=ids.encode(), isolated=isolated))
    files = {}
    for path, (mode, _) in listed.items():
        size = int(blobs.readline().split()[2])
        files[path] = File(blobs.read(size + 1)[:-1], KINDS[mode])
    return files


def in_repository(folder: Path) -> bool:
    """Says whether a repository looks after this folder: one is around it, and does not ignore all of it."""
    try:
        return bool(
            git(
                folder,
                "ls-files",
                "--cached",
                "--others",
                "--exclude-standard",
                "--directory",
                "--no-empty-directory",
            )
        )
    except GitFailed as error:
        if "not a git repository" in str(error):
            return False
        raise

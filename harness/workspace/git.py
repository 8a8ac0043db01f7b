"""Runs git."""

import os
import subprocess
from pathlib import Path

from harness.common.disk import raise_if_full
from harness.common.errors import Refused

_OWN_SETTINGS = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}


class GitFailed(Refused):
    pass


def git(folder: Path, *arguments: str, input: bytes = b"", isolated: bool = False) -> bytes:
    """Runs git. With `isolated`, it reads none of the user's settings and looks for no repository above."""
    env = {
        name: value for name, value in os.environ.items() if not name.startswith("GIT_") or "CONFIG" in name
    }
    if isolated:
        env = {
            "PATH": env.get("PATH", os.defpath),
            "GIT_CEILING_DIRECTORIES": str(folder.parent),
            **_OWN_SETTINGS,
        }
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

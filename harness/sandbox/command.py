"""How a command starts, alike in every kind of sandbox."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from harness.sandbox.protocol import HOME, TOOLCHAIN, Contents, Limits

UID = 1000
VENV = f"{TOOLCHAIN}/venv"
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
THREADS_PER_PROCESS = 8
"""The kernel's limits count threads too, so they stand this far behind the limit on processes."""


def environment(
    contents: Contents, env: Mapping[str, str] | None, system_path: str = SYSTEM_PATH
) -> dict[str, str]:
    path = ":".join([*contents.path, f"{TOOLCHAIN}/bin", f"{VENV}/bin", system_path])
    merged = {"PATH": path, "HOME": HOME, "LANG": "C.UTF-8", **(env or {})}
    for name, value in merged.items():
        if not name or "=" in name or "\0" in name + value:
            raise ValueError(f"{name!r} cannot be set in an environment")
    return merged


def script(argv: Sequence[str], limits: Limits) -> bytes:
    """A shell script that runs the command and stays as its parent.

    The shell reaps orphans and turns a signal into an exit code. Its own remarks ("Killed") are dropped.
    """
    if not argv or any("\0" in word for word in argv):
        raise ValueError("A command needs a program, and cannot hold a NUL character")
    return os.fsencode(
        "exec 3>&2 2>/dev/null\n"
        "trap : HUP INT TERM\n"
        "umask 022\n"
        "ulimit -c 0\n"
        f"ulimit -f {limits.file_bytes // 512}\n"
        "echo 1000 >/proc/self/oom_score_adj\n"
        f"(exec 2>&3 3>&-; exec {shlex.join(argv)})\n"
        "exit $?\n"
    )


def given_name(name: str) -> PurePosixPath:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise ValueError(f"A given file needs a plain relative path, not {name!r}")
    return path

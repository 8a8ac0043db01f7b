"""Helps a test runner to lend this machine's toolchain to the sandboxes."""

import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

from harness.common.errors import Refused
from harness.sandbox.packages import redact, uv_environment


def ask_host(runner: str, command: Sequence[str], folder: Path) -> str:
    """Returns what a toolchain says of itself in the project's folder, where a file may pin its version."""
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            capture_output=True,
            text=True,
            stdin=subprocess.DEVNULL,
            env=uv_environment(),
        )
    except FileNotFoundError:
        raise Refused(
            f"`sandbox.runners` has {runner}, and `{command[0]}` is not on PATH. Install it, "
            "or take the runner out of that list and provide it with `sandbox.image`."
        ) from None
    if done.returncode:
        raise Refused(
            f"`{shlex.join(command)}` failed, so {runner} cannot be provided: "
            f"{redact(done.stderr.strip()[-500:])}"
        )
    return done.stdout.strip()


def wrapper(name: str, script: str) -> str:
    """Returns set-up code that puts a shell script on every sandbox's PATH."""
    text = shlex.quote(f"#!/bin/sh\n{script}")
    return f'printf %s {text} > "$TOOLCHAIN/bin/{name}" && chmod 755 "$TOOLCHAIN/bin/{name}"'

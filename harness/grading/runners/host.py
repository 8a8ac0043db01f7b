"""Helps a test runner to lend this machine's toolchain to the sandboxes."""

import re
import shlex
import shutil
import subprocess
import sys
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
            "or set `sandbox.image` to an image that has it."
        ) from None
    if done.returncode:
        raise Refused(
            f"`{shlex.join(command)}` failed, so {runner} cannot be provided: "
            f"{redact(done.stderr.strip()[-500:])}"
        )
    return done.stdout.strip()


def can_lend(program: str, image: str | None) -> bool:
    """Says whether a sandbox can run this machine's copy of a program. An image has a /usr of its own."""
    found = shutil.which(program)
    outside_usr = found is not None and not Path(found).resolve().is_relative_to("/usr")
    return sys.platform == "linux" and (outside_usr or not image)


def official_image(name: str, said: str) -> str:
    """Returns the image of a language, at the major and minor version that its program has printed."""
    version = re.search(r"\d+\.\d+", said)
    return f"{name}:{version[0] if version else 'latest'}"


def images_own(root: str, command: str) -> str:
    """Returns set-up code that links `root` to the image's toolchain, whose place the command prints."""
    lacking = f"echo 'The image lacks {command.split()[0]}. Set sandbox.image to one that has it.'"
    return f'own=$({command}) || {{ {lacking}; exit 1; }}\nln -s "$own" {root}\n'


def wrapper(name: str, script: str) -> str:
    """Returns set-up code that puts a shell script on every sandbox's PATH."""
    text = shlex.quote(f"#!/bin/sh\n{script}")
    return f'printf %s {text} > "$TOOLCHAIN/bin/{name}" && chmod 755 "$TOOLCHAIN/bin/{name}"'

"""Finds which release of the system, and of each tool that a campaign asks for, its sandboxes have.

Neither `/usr` nor what `setup` downloads is in a toolchain's digest, because every security update would then
buy all sessions again. A release is coarse enough that a routine update keeps it.
"""

import json
import posixpath
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.common.errors import Refused
from harness.common.value import digest
from harness.sandbox.cache import cached
from harness.sandbox.command import run
from harness.sandbox.protocol import TOOLCHAIN, Sandbox

Tools = Mapping[str, str]
"""The release of each tool that tells its version, by name."""

SYSTEM = "the system"
_LIST = f"""([ ! -r /etc/os-release ] || . /etc/os-release; echo "$ID $VERSION_ID")
for name in "$@" {TOOLCHAIN}/bin/*; do stat -Lc '%s %Z %n' -- "$(command -v "$name")" || :; done"""
# A rolling system gives the date for its version, and a log line starts with the time.
_VERSION = re.compile(r"(?<![\d.:])(\d{1,4})\.(\d+)")
_SECONDS = 10


def release(said: str) -> str:
    """Returns the major version on the first line. Below 2 the minor one counts too, as in Go and Rust."""
    found = _VERSION.search(said.strip().partition("\n")[0])
    return "" if not found else found[1] if int(found[1]) > 1 else found[0]


async def tools_in(sandbox: Sandbox, commands: Sequence[str]) -> Tools:
    """Returns the releases of the system, of these commands and of all that `setup` put on PATH."""
    listed = await run(sandbox, ["sh", "-c", _LIST, "sh", *commands], timeout=120)
    if listed.code:
        raise Refused(f"Could not list the sandbox's tools: {listed.stderr.decode(errors='replace')[-500:]}")
    system, *files = listed.stdout.decode(errors="replace").rstrip("\n").split("\n")

    async def ask(folder: Path) -> None:
        paths = dict.fromkeys(file.split(" ", 2)[-1] for file in files)
        found = {posixpath.basename(path): await _release_of(sandbox, path) for path in paths}
        (folder / "releases").write_text(json.dumps({name: own for name, own in found.items() if own}))

    # A program is asked again only once its file has changed.
    programs = (
        json.loads((await cached("tools", digest(files), ask) / "releases").read_text()) if files else {}
    )
    name, _, version = system.partition(" ")
    return {SYSTEM: f"{name} {release(f'{version}.0')}".strip(), **programs}


async def _release_of(sandbox: Sandbox, path: str) -> str:
    done = await run(sandbox, [path, "version" if path.endswith("/go") else "--version"], timeout=_SECONDS)
    return "" if done.code else release((done.stdout or done.stderr).decode(errors="replace"))


def differences(first: Tools, second: Tools) -> list[str]:
    """Names each tool that both know and in another release, as in "node: 18 and 20"."""
    return [
        f"{name}: {own} and {second[name]}" for name, own in first.items() if second.get(name, own) != own
    ]

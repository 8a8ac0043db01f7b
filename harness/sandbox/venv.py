"""The toolchain's Python environment: installed on the host, for the place where a sandbox sees it."""

import json
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import uv

from harness.campaign.errors import Refused
from harness.sandbox.command import VENV
from harness.sandbox.index import redact, uv_environment
from harness.sandbox.keeper import ProcessGroup
from harness.sandbox.protocol import WORKSPACE
from harness.sandbox.scratch import remove


@dataclass(frozen=True)
class Python:
    """The interpreter that a sandbox has."""

    executable: str
    version: str
    """Such as 3.11.7."""
    platform: str | None = None
    """Its platform as uv names it, unless it is the harness's own interpreter."""
    site: Sequence[str] = ()
    """Folders of packages that it keeps."""

    @property
    def name(self) -> str:
        return "python" + self.version.rsplit(".", 1)[0]


async def call_uv(group: ProcessGroup, folder: Path, *arguments: str | Path) -> str | None:
    failure = await group.call([uv.find_uv_bin(), *arguments, "--quiet"], env=uv_environment(), cwd=folder)
    return failure and redact(failure[-3000:])


async def make_venv(group: ProcessGroup, venv: Path, python: Python, requirements: Sequence[str]) -> None:
    failure = await call_uv(group, venv.parent, "venv", "--no-project", "--python", sys.executable, venv)
    if requirements and not failure:
        failure = await _install(group, venv, python, requirements)
    if failure:
        raise Refused(
            f"Could not install the sandbox's Python packages:\n{failure}\n"
            "Check sandbox.packages and sandbox.requirements, and that your package index can be reached."
        )
    _relocate(venv, python)


async def _install(
    group: ProcessGroup, venv: Path, python: Python, requirements: Sequence[str]
) -> str | None:
    listing = venv.parent / "requirements.txt"
    listing.write_text("\n".join(requirements), encoding="utf-8")
    foreign = ["--python-version", python.version, "--python-platform", str(python.platform)]
    options = foreign if python.platform else ["--compile-bytecode"]
    # Copies, because `setup` could write through a link into the user's uv cache.
    options += ["--link-mode", "copy", "--python", str(venv), "--requirements", listing.name]
    try:
        return await call_uv(group, venv.parent, "pip", "install", *options)
    finally:
        listing.unlink()


def _relocate(venv: Path, python: Python) -> None:
    scripts, built = venv / "bin", next(venv.glob("lib/python*"))
    for path in list(scripts.iterdir()):
        if path.is_symlink() or "activate" in path.name:
            remove(path)
        elif path.is_file() and (text := path.read_bytes()).startswith(b"#!"):
            path.write_bytes(text.replace(bytes(venv), VENV.encode()))
    for name in ("python", "python3", python.name):
        (scripts / name).symlink_to(python.executable)
    (venv / "pyvenv.cfg").write_text(
        f"home = {PurePosixPath(python.executable).parent}\n"
        f"include-system-site-packages = false\nversion = {python.version}\n"
    )
    site = built.rename(built.with_name(python.name)) / "site-packages"
    for path in site.glob("_virtualenv.*"):
        path.unlink()
    for path in site.glob("*.dist-info/direct_url.json"):
        origin = json.loads(path.read_bytes())
        origin["url"] = re.sub(r"(?<=://)[^/]*@|\?.*", "", origin["url"])
        path.write_text(json.dumps(origin, sort_keys=True))
    # The workspace comes last, as an editable install would put it.
    lines = [f"import site; site.addsitedir({folder!r})" for folder in python.site]
    (site / "workspace.pth").write_text(os.linesep.join([*lines, f"{WORKSPACE}/src", WORKSPACE, ""]))
    # Otherwise a session's file of this name would run at the start of every Python, an oracle's too.
    (site / "sitecustomize.py").touch()

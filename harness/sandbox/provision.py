"""Builds a toolchain: its Python environment on the host, and then the user's set-up in a sandbox."""

import json
import os
import platform
import re
import sys
import tempfile
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path, PurePosixPath

import uv

from harness.common.disk import raise_if_full
from harness.common.errors import Refused
from harness.common.value import digest
from harness.sandbox.cache import cached
from harness.sandbox.command import VENV
from harness.sandbox.packages import build_environment, credentials, redact, uv_environment
from harness.sandbox.process_group import ProcessGroup
from harness.sandbox.protocol import TOOLCHAIN, WORKSPACE, Limits, Program, Toolchain
from harness.sandbox.scratch import remove

RECIPE = 1
"""The version of the build, which is part of every cache key. Raise it when a build's result changes."""
BUILD_SECONDS = 3600
BUILD_LIMITS = Limits(memory_bytes=64 << 30, processes=4096, file_bytes=64 << 30)


RunScript = Callable[[str, Mapping[str, str]], Awaitable[tuple[int, str]]]
"""A function that runs a script with more variables, and returns its exit code and output."""

_INVENTORY = """
import importlib.metadata, platform
print("python", platform.python_version(), platform.machine())
found = importlib.metadata.distributions()
for line in sorted(f"{d.metadata['Name']} {d.version} {d.read_text('direct_url.json') or ''}" for d in found):
    print(line)
"""


async def finish_toolchain(shell: RunScript, setup: str) -> str:
    """Runs the user's set-up, proves that the toolchain works, and returns a list of what it holds."""
    if setup:
        await _set_up(shell, setup)
    code, said = await shell(f'{VENV}/bin/python -I -W ignore -c "$CODE"', {"CODE": _INVENTORY})
    if code:
        raise Refused(
            f"Python does not run in the sandbox: {said.strip()}\n"
            "Install headwater-probe on a system, uv or pyenv Python, or set sandbox.image."
        )
    return said


async def _set_up(shell: RunScript, setup: str) -> None:
    env = {**build_environment(), "TOOLCHAIN": TOOLCHAIN, "VIRTUAL_ENV": VENV}
    code, said = await shell(f"set -e\n{setup}", env)
    if code:
        raise_if_full(said[-3000:])
        raise Refused(
            f"sandbox.setup failed with exit code {code}:\n{redact(said)[-3000:].strip()}\n"
            "It runs as an ordinary user, without your repository, and can install only under $TOOLCHAIN."
        )
    if secrets := credentials():
        search = f'printf "%s\\n" "$SECRETS" | grep -rlF -f - {TOOLCHAIN}'
        _, holders = await shell(search, {"SECRETS": "\n".join(secrets)})
        if holders:
            raise Refused(
                "sandbox.setup left the password of your package index or proxy where sessions could "
                f"read it:\n{redact(holders)[:3000].strip()}\nRemove those files at the end of the command."
            )


@dataclass(frozen=True)
class Python:
    """The interpreter that a sandbox has."""

    executable: str
    version: str
    """The full version, such as 3.11.7."""
    platform: str | None = None
    """Its platform as uv names it, unless it is the harness's own interpreter."""
    site: Sequence[str] = ()
    """The folders of packages that it keeps."""

    @property
    def name(self) -> str:
        return "python" + self.version.rsplit(".", 1)[0]


async def call_uv(group: ProcessGroup, folder: Path, *arguments: str | Path) -> str | None:
    failure = await group.call([uv.find_uv_bin(), *arguments, "--quiet"], env=uv_environment(), cwd=folder)
    return failure and redact(failure[-3000:])


async def make_venv(
    group: ProcessGroup, venv: Path, python: Python, requirements: Sequence[str], toolchain: Toolchain
) -> None:
    failure = await call_uv(group, venv.parent, "venv", "--no-project", "--python", sys.executable, venv)
    if requirements and not failure:
        failure = await _install(group, venv, python, requirements, toolchain)
    if failure:
        raise Refused(
            f"Could not install the sandbox's Python packages:\n{failure}\n"
            "Check sandbox.packages, requirements and lock, and that your package index can be reached."
        )
    _relocate(venv, python)


async def _install(
    group: ProcessGroup, venv: Path, python: Python, requirements: Sequence[str], toolchain: Toolchain
) -> str | None:
    foreign = ["--python-version", python.version, "--python-platform", str(python.platform)]
    options = foreign if python.platform else ["--compile-bytecode"]
    # Copies, because `setup` could write through a link into the user's uv cache.
    options += ["--link-mode", "copy", "--python", str(venv)]
    lists = {
        "requirements": requirements,
        "constraints": toolchain.constraints,
        "excludes": toolchain.excluded,
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, lines in lists.items():
            if lines:
                Path(folder, name).write_text("\n".join(lines), encoding="utf-8")
                options += [f"--{name}", f"{folder}/{name}"]
        return await call_uv(group, venv.parent, "pip", "install", *options)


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


async def prove_programs(shell: RunScript, programs: Sequence[Program]) -> None:
    for program in programs:
        code, said = await shell(f"{program.path} --version", program.env)
        if code or program.version not in said:
            raise Refused(
                f"{program.title} {program.version} does not run in the sandbox: {said.strip()}\n"
                "It needs Linux with glibc. Set sandbox.image to a Debian or Ubuntu image."
            )


def installed_program(program: Program) -> Path:
    """Returns the program's file in this Python environment, without importing its package."""
    with suppress(metadata.PackageNotFoundError):
        wheel = metadata.distribution(program.package)
        path = Path(str(wheel.locate_file(program.in_wheel)))
        if wheel.version == program.package_version and path.is_file():
            return path
    raise Refused(
        f"{program.title} {program.version} is not in this Python environment. "
        f"Install its wheel: pip install --only-binary :all: {program.requirement}"
    )


async def linux_program(group: ProcessGroup, program: Program, machine: str) -> Path:
    """Returns the program's file for Linux on this kind of machine. It downloads the wheel if it must."""
    if sys.platform == "linux" and platform.machine() == machine:
        return installed_program(program)

    async def fetch(folder: Path) -> None:
        wheel = [program.requirement, "--no-deps", "--only-binary", ":all:"]
        where = [
            "--python-platform",
            f"{machine}-manylinux_2_28",
            "--python",
            sys.executable,
            "--target",
            str(folder),
        ]
        if failure := await call_uv(group, folder, "pip", "install", *wheel, *where):
            raise Refused(
                f"Could not fetch {program.requirement} for Linux on {machine}:\n{failure}\n"
                "Check that your package index can be reached."
            )

    return await cached(program.command, digest(program.requirement, machine), fetch) / program.in_wheel

"""Provides the programs that the layers' hooks and servers start, or names those that it cannot."""

import re
import shutil
import subprocess
import tempfile
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from harness.campaign.tree import Tree
from harness.common.text import once, some
from harness.common.value import parse_object
from harness.grading.runners import RUNNERS
from harness.grading.runners.host import can_lend
from harness.sandbox.command import SYSTEM_PATH
from harness.sandbox.packages import uv_environment
from harness.workspace.layers import LayerContent
from harness.workspace.layout import FoundLayer, Layout
from harness.workspace.programs import Command, hook_command, read_command, server_command

_PYTHON_TOOLS = (
    "autopep8 bandit black codespell flake8 isort mypy pipx pre-commit pylint pytest ruff uv yamllint"
)
_ON_PYPI = {name: name for name in _PYTHON_TOOLS.split()} | {"uvx": "uv", "pip": "pip", "pip3": "pip"}
_ON_NPM = {name: name for name in ("bun", "eslint", "pnpm", "prettier", "tsx")} | {
    "tsc": "typescript",
    "biome": "@biomejs/biome",
}
_NODE = ("node", "npm", "npx", "bunx")
_IN_EVERY_SANDBOX = ("python", "python3", "git", "sh", "bash")
_PACKAGE = r"((?:@[\w.-]+/)?\w[\w.-]*(?:@[\w.^~-]+)?)(?=[\s'\"]|$)"
_FROM_NPM = re.compile(rf"(?:^|[;&|(`]|\b(?:then|do|if|exec) ) *(?:npx|bunx) +(?:-[\w-]+ +)*{_PACKAGE}", re.M)
_FROM_PYPI = re.compile(rf"(?:\buvx +(?:-q +|--from[ =])?|\buv run .*?--with[ =]){_PACKAGE}")
_AS_A_MODULE = re.compile(r"\b(?:python3? -m|uv run(?: -[\w-]+)*) +([\w-]+)")
_SCRIPT_METADATA = re.compile(r"^# /// script\s*\n(.*?)^# ///", re.DOTALL | re.MULTILINE)


def provided(tree: Tree, layout: Layout, piece: FoundLayer, content: LayerContent) -> FoundLayer:
    """Returns a layer with what the sandbox must hold for it. It asks npm whether its packages exist."""
    if "skip" in piece.layer:
        return piece
    tree = {**tree, **content.files}
    servers = [server_command(tree, layout, entry) for _, entry in content.set_up.servers]
    for package in _npm_packages(tree, servers):
        if cause := _why_not_on_npm(package):
            return piece.skipped(f"its server cannot start, since {cause}.")
    inline = (text for part in content.set_up.parts for text in re.findall(r"(?<!\S)!`([^`\n]+)`", part.body))
    commands = [hook_command(tree, layout, hook) for hook in content.set_up.every_hook]
    commands += [read_command(tree, layout, text) for text in inline]
    # An outside server has the network, and fetches for itself.
    offline = commands if piece.layer.get("outside") or piece.written else commands + servers
    started = commands if piece.written and not content.set_up.plugins else commands + servers
    programs = once(name for command in started for name in command.programs)
    modules = (
        name for command in offline for text in command.shell_texts for name in _AS_A_MODULE.findall(text)
    )
    absent = [name for name in programs if name not in _IN_EVERY_SANDBOX and not _on_the_system(name)]
    npm = [
        *_npm_packages(tree, offline),
        *(_versioned(tree, _ON_NPM[name]) for name in absent if name in _ON_NPM),
    ]
    has_node = _on_the_system("node") or bool(node_folder() or node_image())
    installable = [package for package in once(npm) if has_node and not _why_not_on_npm(package)]
    there = {*_ON_PYPI, *((*_ON_NPM, *_NODE) if has_node else ()), *piece.packages}
    piece = replace(
        piece,
        packages=(*piece.packages, *(_ON_PYPI[name] for name in (*absent, *modules) if name in _ON_PYPI)),
        npm=tuple(installable),
        wheels=tuple(once(wheel for command in offline for wheel in _wheels(command))),
        needs_node=bool(installable or set(_NODE) & set(absent)),
    )
    missing = [
        *(name for name in absent if name not in there),
        *(name for name in once(npm) if name not in installable),
    ]
    if content.set_up.plugins and (
        lacking := [p for server in servers for p in server.programs[:1] if p in missing]
    ):
        return piece.skipped(f"its server needs {some(lacking)}, which the sandbox lacks.")
    return (
        piece.noting(f"The sandbox lacks {some(missing)}. Provide that under `sandbox`.")
        if missing
        else piece
    )


def _on_the_system(program: str) -> bool:
    """Says whether a sandbox has the program. Away from Linux it is an image, with few tools."""
    if not can_lend(program, None) and program in (*_NODE, *_ON_PYPI, *_ON_NPM, "jq"):
        return False
    return shutil.which(program, path=SYSTEM_PATH) is not None


def node_folder() -> Path | None:
    """Returns the user's own installation of Node, such as nvm's, if the system has none."""
    if not can_lend("node", None) or _on_the_system("node") or not (node := shutil.which("node")):
        return None
    folder = Path(node).resolve().parent.parent
    # A folder such as ~/.local holds much else, which no session may see.
    return folder if "node" in str(folder).lower() and (folder / "lib/node_modules/npm").is_dir() else None


def node_image() -> str | None:
    """Returns an image with the user's version of Node, if their own does not run on Linux."""
    needed = shutil.which("node") and not can_lend("node", None)
    return RUNNERS["node-test"].image(Path.cwd()) if needed else None


def _npm_packages(tree: Tree, commands: Sequence[Command]) -> list[str]:
    texts = (re.sub(r"(?m)^\s*#.*", "", text) for command in commands for text in command.shell_texts)
    return once(
        _versioned(tree, _ON_NPM.get(name, name)) for text in texts for name in _FROM_NPM.findall(text)
    )


def _versioned(tree: Tree, package: str) -> str:
    """Returns a package at the version that the project asks for, if it names one."""
    project = (parse_object(tree["package.json"].data) if "package.json" in tree else None) or {}
    groups = (project.get(key) for key in ("devDependencies", "dependencies"))
    version = next((group[package] for group in groups if isinstance(group, dict) and package in group), "")
    return f"{package}@{version}" if re.fullmatch(r"[~^]?\d[\w.-]*", str(version)) else package


@cache
def _why_not_on_npm(package: str) -> str | None:
    """Asks the user's registry for a package. One that cannot be fetched would stop every session."""
    command = ["npm", "view", "--json", "--fetch-retries=0", "--", package, "name"]
    try:
        with tempfile.TemporaryDirectory() as empty:
            done = subprocess.run(command, cwd=empty, env=uv_environment(), capture_output=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return f"npm could not be asked for {package}"
    if b'"E404"' in done.stdout:
        return f"npm has no package {package}"
    return f"npm could not reach its registry for {package}" if done.returncode else None


def _wheels(command: Command) -> Iterator[str]:
    """Yields the packages that uv would fetch for a command."""
    for text in command.shell_texts:
        yield from (name.removesuffix("@latest").replace("@", "==") for name in _FROM_PYPI.findall(text))
    run = (
        file
        for path, file in command.files.items()
        if any(path.rpartition("/")[2] in t for t in command.shell_texts)
    )
    for found in filter(None, (_SCRIPT_METADATA.search(file.text) for file in run)):
        with suppress(tomllib.TOMLDecodeError):
            yield from map(str, tomllib.loads(re.sub(r"(?m)^# ?", "", found[1])).get("dependencies", ()))

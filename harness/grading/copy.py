"""The grading copy: the starting tree, then the session's change, then what the session may not touch."""

import configparser
import json
import posixpath
import re
import tomllib
from collections.abc import Collection
from functools import cache

from harness.campaign.tree import Change, File, Tree, folders, follow, is_under, overlay, parents, split
from harness.grading.parsers import held_test_files, is_python_test
from harness.grading.rubric import Rubric
from harness.workspace.python_path import import_roots

_ALWAYS_DROPPED = re.compile(
    r"""(^|/)(
        conftest(\.py|/.*) | (site|user)customize([./].*) | [^/]*\.(pth|py[co]) | __pycache__/.*
        | \.?pytest\.(ini|toml) | [^/]*\.(dist|egg)-info(/.*)? | pyvenv\.cfg
        | \.cargo/config(\.toml)? | rust-toolchain(\.toml)?
    )$""",
    re.VERBOSE,
)
# The roads by which a link that leaves the copy can come back into it.
_BACK_IN = re.compile(r"(/|\.\./)+(work|proc|dev/fd)(/|$)")
# Python or pytest imports these if they exist, though nothing installs them.
_OPTIONAL_MODULES = frozenset({"org", "java", "apport_python_hook", "argcomplete", "colorama", "py"})

_NODE_CONFIG = re.compile(r"\.npmrc|\.mocharc.*|(jest|vitest)\.config\..*")
_SHARED_CONFIGS = ("pyproject.toml", "tox.ini", "setup.cfg")


def grading_copy(
    rubric: Rubric, oracle: str, change: Change, installed: Collection[str]
) -> tuple[dict[str, File], list[str]]:
    """Returns the copy for one oracle, and the paths of the change that were set aside.

    `installed` names the modules that the sandbox's Python can import.
    """
    base, held = rubric.base.tree, rubric.held[oracle]
    sealed = [folder for folder in ("oracles", "probes") if not split(base, [folder])[0]]
    protected = (*sealed, *rubric.engine_paths)
    roots = {
        "",
        "src",
        *import_roots(base),
        *(folder for path in held if path.endswith(".py") for folder in _first_on_path(path, base, held)),
    }
    # A package or an extension beside a held module is imported in its place.
    taken = tuple(
        path.removesuffix(".py") + end
        for path in held
        if path.endswith(".py")
        for end in ("/", ".so", ".cpython-", ".abi3")
    )

    @cache
    def own() -> set[str | None]:
        """Returns the project's own modules. This is slow on a large tree, and seldom needed."""
        return {_module_at(path, roots) for path in base}

    command = rubric.oracles[oracle].command
    tests = list(held_test_files(held, command)) if rubric.oracles[oracle].parser == "pytest" else []

    holds_tests = any(not is_under(path, ("oracles", "probes")) for path in held)

    def bends(path: str) -> bool:
        module = _module_at(path, roots)
        shadows = (module in installed or module in _OPTIONAL_MODULES) and module not in own()
        new_test = _runs_before(path, tests) and path not in command
        return (
            is_under(path, protected)
            or bool(_ALWAYS_DROPPED.search(path))
            or (
                path not in base
                and change[path] is not None
                and (shadows or f"{path}/".startswith(taken) or new_test)
            )
            or (holds_tests and steers(command, path, change[path], base.get(path)))
            or pytest_settings(path, change[path]) != pytest_settings(path, base.get(path))
        )

    dropped = sorted({*filter(bends, change), *_links_to_held(change, base, held)})
    kept = {path: change[path] for path in change.keys() - set(dropped)}
    engine = split(base, rubric.engine_paths)[0]
    return overlay(overlay(overlay(base, kept), engine), held), [path for path in dropped if path not in held]


def _links_to_held(change: Change, base: Tree, held: Tree) -> list[str]:
    """Returns new links to held files, which would pass off the expected output as the session's own."""
    links = [path for path, file in change.items() if file and file.kind == "symlink"]
    if not links:
        return []
    tree = overlay(overlay(base, change), held)
    secret = {*held, *(folders(held) - folders(base))}
    targets = {link: follow(tree, link) for link in links}
    return [link for link, to in targets.items() if to in secret or (held and _BACK_IN.match(to))]


def _first_on_path(path: str, base: Tree, held: Tree) -> list[str]:
    """Returns what goes first on `sys.path` for a held script or test: the nearest folder that is no
    package."""
    for folder in reversed(["", *parents(path)]):
        marker = posixpath.join(folder, "__init__.py")
        if marker not in base and marker not in held:
            return [folder]
    return []


def _runs_before(path: str, tests: Collection[str]) -> bool:
    """Says whether pytest would import this new file before the held tests ran. It could patch what they
    test."""
    homes = {folder for test in tests for folder in parents(test) if re.search(r"(^|/)test(s|ing)?$", folder)}
    if is_under(path, homes):
        return is_python_test(path) or path.endswith("/__init__.py")
    return bool(tests) and bool(re.search(r"(^|/)test_[^/]*\.py$", path))


def _module_at(path: str, roots: Collection[str]) -> str | None:
    """Returns the top-level module that a file is, or is part of, as seen from the nearest import root."""
    root = max((root for root in roots if not root or path.startswith(f"{root}/")), key=len)
    name, slash, _ = path.removeprefix(f"{root}/" if root else "").partition("/")
    if slash:
        return name if path.endswith((".py", ".so")) else None
    # A name with no suffix may be a link to a package.
    return name.partition(".")[0] if name.endswith((".py", ".so")) or "." not in name else None


def steers(command: str, path: str, new: File | None, old: File | None) -> bool:
    """Says whether the change alters what `make` or a package manager does when asked for the tests."""
    name = posixpath.basename(path)
    if re.search(r"\bmake\b", command) and name in ("Makefile", "makefile", "GNUmakefile"):
        return True
    if not re.search(r"\b(npm|npx|yarn|pnpm|bun)\b", command):
        return False
    return bool(_NODE_CONFIG.fullmatch(name)) or (name == "package.json" and _scripts(new) != _scripts(old))


def _scripts(file: File | None) -> object:
    try:
        package = json.loads(file.data) if file else {}
        return [package.get(key) for key in ("scripts", "jest", "mocha")]
    except (ValueError, AttributeError):
        return file


def pytest_settings(path: str, file: File | None) -> object:
    """Returns the part of a shared configuration file that pytest reads. The rest is the session's to
    change."""
    name = posixpath.basename(path)
    if name not in _SHARED_CONFIGS or file is None:
        return None
    if file.kind == "symlink":
        return file
    try:
        if name.endswith(".toml"):
            return tomllib.loads(file.text).get("tool", {}).get("pytest")
        parser = configparser.RawConfigParser(strict=False)
        parser.read_string(file.text)
        return {
            section: dict(parser[section]) for section in parser.sections() if "pytest" in section
        } or None
    except (tomllib.TOMLDecodeError, configparser.Error, AttributeError):
        return file if "pytest" in file.text else None

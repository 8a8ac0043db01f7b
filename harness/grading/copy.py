"""The grading copies: the starting tree, then the session's change, then what the session may not touch.

A session's edits to the tests and their set-up are its own business, but must not be why held tests pass. So
the `strict` copy has none of them. If that fails, the work still passes when the `held_only` copy and the
`as_left` copy both do.
"""

import json
import posixpath
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache

from harness.campaign.tree import Change, File, Tree, folders, follow, is_under, overlay, parents, split
from harness.grading.held_tests import LISTED, tests_among, with_held
from harness.grading.python_tests import PythonTests
from harness.grading.rubric import Rubric
from harness.grading.runners import RUNNERS
from harness.workspace.python_path import import_roots

_ALWAYS_DROPPED = re.compile(
    r"""(^|/)(
        conftest/.* | (site|user)customize([./].*) | [^/]*\.(pth|py[co]) | __pycache__/.*
        | [^/]*\.(dist|egg)-info(/.*)? | pyvenv\.cfg | \.cargo/config(\.toml)? | rust-toolchain(\.toml)?
    )$""",
    re.VERBOSE,
)
# The roads by which a link that leaves the copy can come back into it.
_BACK_IN = re.compile(r"(/|\.\./)+(work|proc|dev/fd)(/|$)")
# Python or pytest imports these if they exist, though nothing installs them.
_OPTIONAL_MODULES = frozenset({"org", "java", "apport_python_hook", "argcomplete", "colorama", "py"})

_SOURCE_FILE = re.compile(
    r"[ \t]*(?<![\w./-])(?![\w./-]*(?:test|check|spec))[\w./-]+\.(?:[cho]|cc|[ch]pp)(?![\w./-])"
)
_TEST_SCRIPT = re.compile(r"(run[-_]?)?((all|unit)[-_]?)?tests?(\.\w+)?|(check|ci|verify)\.sh|gradlew|mvnw")
_RUNS = r"(^|[;&|(]|\b(sh|bash|python[\d.]*|node|ruby|perl)( -\w+)*)\s*(\w+=\S*\s+)*"
_NODE_CONFIG = re.compile(r"\.npmrc|\.mocharc.*|(jest|vitest)\.config\..*")


@dataclass(frozen=True)
class GradingCopy:
    tree: Tree
    set_aside: Sequence[str]
    """The paths of the change that it lacks."""


class GradingCopies:
    """The copies for one oracle. `installed` names the modules that the sandbox's Python can import."""

    def __init__(self, rubric: Rubric, oracle: str, change: Change, installed: Collection[str]) -> None:
        self._rubric, self._held, self._change = rubric, rubric.held[oracle], change
        self._runner, self._is_listed = RUNNERS.get(rubric.oracles[oracle].parser), LISTED in self._held
        self._forbidden = _forbidden(rubric, oracle, change, installed)
        if self._is_listed:
            # Every test that counts is listed, so the session's own are of no use, and its edits no excuse.
            self._forbidden |= set(tests_among(change, rubric.base.tree)) - rubric.asked_for
        self.allowed = {
            path: file
            for path, file in change.items()
            if path not in self._forbidden and path not in self._held
        }
        self.tests = PythonTests(rubric, oracle, self.allowed)

    @property
    def has_other_copies(self) -> bool:
        """Whether work that fails on the strict copy may still pass on the other two."""
        return bool(self.tests.touched) and not self._is_listed

    @property
    def strict(self) -> GradingCopy:
        return self._without(self.tests.touched)

    @property
    def held_only(self) -> GradingCopy:
        """The strict copy with the session's harmless set-up, in which only the held tests are left."""
        copy = self._without(self.tests.touched - self.tests.harmless())
        return replace(copy, tree={**copy.tree, **dict.fromkeys(self.tests.others(copy.tree), File(b""))})

    @property
    def as_left(self) -> GradingCopy:
        return self._without(set())

    def _without(self, paths: set[str]) -> GradingCopy:
        base, dropped = self._rubric.base.tree, self._forbidden | paths
        kept = {path: file for path, file in self._change.items() if path not in dropped}
        engine = split(base, self._rubric.engine_paths)[0]
        tree = overlay(overlay(base, kept), engine)
        tree = with_held(tree, self._held, self._runner, base if self._is_listed else None)
        return GradingCopy(tree, sorted(dropped - self._held.keys()))


def _forbidden(rubric: Rubric, oracle: str, change: Change, installed: Collection[str]) -> set[str]:
    """Returns the paths of the change that no copy has."""
    base, held = rubric.base.tree, rubric.held[oracle]
    material = ("oracles", rubric.probe.folder)
    sealed = [folder for folder in material if not split(base, [folder])[0]]
    protected = (*sealed, *rubric.engine_paths)
    project = {"", "src", *import_roots(base)}
    beside_held = {at for path in held if path.endswith(".py") for at in _first_on_path(path, base, held)}
    roots = project | beside_held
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

    @cache
    def importable() -> set[str | None]:
        stays = (
            path for path in base if change.get(path, True) and not is_under(path, beside_held - project)
        )
        return {_module_at(path, project) for path in stays} - {None, "conftest", "__init__"}

    command = rubric.oracles[oracle].command
    holds_tests = any(not is_under(path, material) for path in held)

    def shadows(path: str) -> bool:
        module = _module_at(path, roots)
        if (module in installed or module in _OPTIONAL_MODULES) and module not in own():
            return True
        return is_under(path, beside_held - project) and module is not None and module in importable()

    def bends(path: str) -> bool:
        is_new = path not in base and change[path] is not None
        return (
            is_under(path, protected)
            or bool(_ALWAYS_DROPPED.search(path))
            or (is_new and (shadows(path) or f"{path}/".startswith(taken)))
            or (holds_tests and steers(command, path, change[path], base.get(path)))
        )

    return {*filter(bends, change), *_links_to_held(change, base, held)}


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


def _module_at(path: str, roots: Collection[str]) -> str | None:
    """Returns the top-level module that a file is, or is part of, as seen from the nearest import root."""
    root = max((root for root in roots if not root or path.startswith(f"{root}/")), key=len)
    name, slash, _ = path.removeprefix(f"{root}/" if root else "").partition("/")
    if slash:
        return name if path.endswith((".py", ".so")) else None
    # A name with no suffix may be a link to a package.
    return name.partition(".")[0] if name.endswith((".py", ".so")) or "." not in name else None


def steers(command: str, path: str, new: File | None, old: File | None) -> bool:
    """Says whether the change alters what `make`, a package manager or a script does to run the tests."""
    name = posixpath.basename(path)
    if old and _TEST_SCRIPT.fullmatch(name):
        # Given to pytest, a tests.py is a file of tests and no script.
        return bool(re.search(rf"{_RUNS}(\./)?{re.escape(path)}(?![\w./-])", command))
    if re.search(r"\bmake\b", command) and name in ("Makefile", "makefile", "GNUmakefile"):
        return not (old and new and _only_builds_more(old.text, new.text))
    if not re.search(r"\b(npm|npx|yarn|pnpm|bun)\b", command):
        return False
    return bool(_NODE_CONFIG.fullmatch(name)) or (
        name == "package.json" and _scripts(new, old) != _scripts(old, old)
    )


def _only_builds_more(old: str, new: str) -> bool:
    """Says whether a Makefile's edit only changes which source files are built, and adds rules at the end."""

    def outline(text: str) -> list[str]:
        lines = (_SOURCE_FILE.sub("", line).rstrip() for line in text.replace("\\\n", " ").splitlines())
        return [re.sub(r"(?<=\S)\s+", " ", line) for line in lines if line and not line.startswith("#")]

    before, after = outline(old), outline(new)
    words = set(re.findall(r"[\w.-]+", old))
    targets = (re.match(r"\t|\.PHONY:|([\w-]*):(?!=)", line) for line in after[len(before) :])
    return after[: len(before)] == before and all(found and found[1] not in words for found in targets)


def _scripts(file: File | None, old: File | None) -> object:
    """Returns the part of a package.json that could steer tests. A script with a new name cannot."""
    try:
        package, known = (json.loads(each.data if each else "{}") for each in (file, old))
        scripts = {
            name: script
            for name, script in package.get("scripts", {}).items()
            if name in known.get("scripts", {}) or name.startswith(("pre", "post", "test"))
        }
        return scripts, package.get("jest"), package.get("mocha")
    except (ValueError, AttributeError, TypeError, RecursionError):
        return file

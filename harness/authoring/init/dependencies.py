"""What a project declares that its tests need, as keys of `sandbox`."""

import re
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path
from posixpath import dirname
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from harness.campaign.source import with_includes
from harness.campaign.tree import Tree
from harness.common.text import once
from harness.grading.parsers import is_python_test
from harness.grading.python_source import all_imported
from harness.grading.runners import RUNNERS
from harness.sandbox.packages import CONSTRAINT, uv_environment
from harness.workspace.python_project import LOCK_FILES, Package, conflicting_extras, packages_in

_TEST_GROUPS = ("test", "tests", "testing", "dev")
_TEST_FILES = ("requirements-{}.txt", "requirements_{}.txt", "requirements/{}.txt", "{}-requirements.txt")
_CONSTRAINTS = re.compile(r"^\s*(?:-c|--constraint)[ =]*(?:\./)?(\S+)", re.MULTILINE)
_VERSION_FILES = ("_version.py", "version.py", "__version__.py", "_scm_version.py")
_ASKS_VERSION = re.compile(rb"importlib(?:[._]| import )metadata|pkg_resources")


def python_needs(tree: Tree) -> tuple[list[str], str | None]:
    """Packages, and a requirements file. The project itself is never among them."""
    packages_here = packages_in(tree)
    own, declared = {package.name for package in packages_here}, _declared(tree, packages_here)
    for_tests = (pattern.format(group) for group in _TEST_GROUPS for pattern in _TEST_FILES)
    files = [
        path for path in ("requirements.txt", next(filter(tree.__contains__, for_tests), "")) if path in tree
    ]
    # The toolchain's build takes no file of constraints.
    file = next((path for path in reversed(files) if not CONSTRAINT.search(tree[path].text)), None)
    covered = _lines(tree, file) if file else []
    lines = [line for path in files for line in _lines(tree, path) if line not in covered]
    packages = [text for text in once([*declared, *lines]) if package_name(text) not in (None, *own)]
    known = {*map(package_name, [*packages, *covered]), *own}
    is_python = any(path.endswith(".py") and not path.startswith(".") for path in tree)
    return packages + (["pytest"] if is_python and "pytest" not in known else []), file


def unreachable(packages: Iterable[str]) -> list[str]:
    """Returns the packages whose git repositories do not answer. One of those would stop the whole build."""

    def answers(url: str) -> bool:
        # A revision follows the last @ of the path.
        command = ["git", "ls-remote", "--", re.sub(r"@[^/:]*$", "", url.partition("#")[0]), "HEAD"]
        try:
            done = subprocess.run(
                command, env=uv_environment(), capture_output=True, timeout=30, start_new_session=True
            )
        except subprocess.TimeoutExpired:
            return False
        return done.returncode == 0

    urls = {text: Requirement(text).url or "" for text in packages}
    return [text for text, url in urls.items() if url.startswith("git+http") and not answers(url[4:])]


def version_files(tree: Tree, folder: Path) -> list[str]:
    """Returns the ignored version files that a build wrote. Other ignored files may be private."""
    packages = (dirname(path) for path in tree if path.endswith("/__init__.py"))
    paths = (f"{package}/{name}" for package in packages for name in _VERSION_FILES)
    return sorted(path for path in paths if path not in tree and (folder / path).is_file())


def metadata_setup(tree: Tree) -> str | None:
    """Returns a command that records the name and version of each of the project's packages, if code asks."""
    code = (file for path, file in tree.items() if path.endswith(".py") and not path.startswith("docs/"))
    packages = [package for package in packages_in(tree) if re.fullmatch(r"[a-z0-9-]+", package.name)]
    if not packages or not any(_ASKS_VERSION.search(file.data) for file in code):
        return None
    lines = ["site=$(python -c 'import site; print(site.getsitepackages()[0])')"]
    for package in packages:
        name, version = package.name, package.version if re.fullmatch(r"[\w.+]+", package.version) else "0"
        lines += [
            f'info="$site/{name.replace("-", "_")}-{version}.dist-info" && mkdir -p "$info"',
            f"printf 'Metadata-Version: 2.1\\nName: {name}\\nVersion: {version}\\n' > \"$info/METADATA\"",
        ]
    return "\n".join(lines)


def lock_file(tree: Tree) -> str | None:
    """Returns the project's lock file, or the constraints that its requirements name."""
    named = (
        name
        for path in tree
        if "requirements" in path and path.endswith(".txt")
        for name in _CONSTRAINTS.findall(tree[path].text)
    )
    return next((path for path in (*LOCK_FILES, *named) if path in tree), None)


def runners_of(tree: Tree, folder: Path) -> tuple[list[str], list[str]]:
    """Returns the project's test runners that this machine has, and a sentence on each that it lacks."""
    used = [runner for runner in RUNNERS.values() if runner.is_used_by(tree)]
    used = [runner for runner in used if not (runner.name == "pytest" and RUNNERS["unittest"] in used)]
    obstacles = {runner.name: runner.obstacle(tree, folder) for runner in used}
    advice = [f"{text}, and add {name} to `sandbox.runners`." for name, text in obstacles.items() if text]
    return [name for name, text in obstacles.items() if not text], advice


def package_name(text: str) -> str | None:
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        return None
    return None if (requirement.url or "").startswith("file:") else canonicalize_name(requirement.name)


def _lines(tree: Tree, path: str) -> list[str]:
    text = with_includes(path, lambda name: tree[name].text if name in tree else "")
    return [re.sub(r"(^|\s)(#|--hash|\\$).*", "", line).strip() for line in text.splitlines()]


def _declared(tree: Tree, packages: Sequence[Package]) -> list[str]:
    """Returns what the packages and their tests require, with each extra or group that they import from."""
    by_name = {package.name: package for package in packages}
    imported = set(
        map(
            canonicalize_name,
            all_imported(
                file for path, file in tree.items() if path.endswith(".py") and is_python_test(path)
            ),
        )
    )
    conflicting = conflicting_extras(tree)
    found: list[Any] = []
    for package in packages:
        lists: list[tuple[str, Sequence[Any]]] = [*package.extras.items(), *package.groups.items()]
        chosen = [name for name, _ in lists if name in _TEST_GROUPS[:-1]] or ["dev"]
        waiting = [*package.requires, *(item for name, items in lists if name in chosen for item in items)]
        waiting += [
            item
            for name, items in lists
            if name not in conflicting
            for item in items
            if isinstance(item, str) and package_name(item) in imported - by_name.keys()
        ]
        while waiting:
            if (item := waiting.pop(0)) in found:
                continue
            found.append(item)
            if isinstance(item, dict):
                waiting += package.groups.get(item.get("include-group", ""), [])
            elif own := by_name.get(package_name(item) or "-"):
                waiting += [
                    text for extra in sorted(Requirement(item).extras) for text in own.extras.get(extra, [])
                ]
    return [item for item in found if isinstance(item, str)]

"""What a project declares that its tests need, as keys of `sandbox`."""

import configparser
import re
import subprocess
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from posixpath import dirname
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from harness.campaign.source import with_includes
from harness.campaign.tree import Tree
from harness.common.errors import Refused
from harness.common.text import once
from harness.sandbox.packages import CONSTRAINT, uv_environment

_TEST_GROUPS = ("test", "tests", "testing", "dev")
_TEST_FILES = ("requirements-{}.txt", "requirements_{}.txt", "requirements/{}.txt", "{}-requirements.txt")
_VERSION_FILES = ("_version.py", "version.py", "__version__.py", "_scm_version.py")
_ASKS_VERSION = re.compile(rb"importlib(?:[._]| import )metadata|pkg_resources")


def python_needs(tree: Tree) -> tuple[list[str], str | None]:
    """Packages, and a requirements file. The project itself is never among them."""
    name, _, declared = _declared(tree)
    for_tests = (pattern.format(group) for group in _TEST_GROUPS for pattern in _TEST_FILES)
    files = [
        path for path in ("requirements.txt", next(filter(tree.__contains__, for_tests), "")) if path in tree
    ]
    # The toolchain's build takes no file of constraints.
    file = next((path for path in reversed(files) if not CONSTRAINT.search(tree[path].text)), None)
    covered = _lines(tree, file) if file else []
    lines = [line for path in files for line in _lines(tree, path) if line not in covered]
    packages = [text for text in once([*declared, *lines]) if package_name(text) not in (None, name)]
    known = {*map(package_name, [*packages, *covered]), name}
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
    """Returns a command that records the project's name and version, if its code asks for them."""
    name, version, _ = _declared(tree)
    code = (file for path, file in tree.items() if path.endswith(".py") and not path.startswith("docs/"))
    if not re.fullmatch(r"[a-z0-9-]+", name) or not any(_ASKS_VERSION.search(file.data) for file in code):
        return None
    version = version if re.fullmatch(r"[\w.+]+", version) else "0"
    site = "$(python -c 'import site; print(site.getsitepackages()[0])')"
    return (
        f'info="{site}/{name.replace("-", "_")}-{version}.dist-info"\n'
        'mkdir -p "$info"\n'
        f"printf 'Metadata-Version: 2.1\\nName: {name}\\nVersion: {version}\\n' > \"$info/METADATA\""
    )


def package_name(text: str) -> str | None:
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        return None
    return None if (requirement.url or "").startswith("file:") else canonicalize_name(requirement.name)


def _lines(tree: Tree, path: str) -> list[str]:
    text = with_includes(path, lambda name: tree[name].text if name in tree else "")
    return [re.sub(r"(^|\s)(#|--hash|\\$).*", "", line).strip() for line in text.splitlines()]


def _declared(tree: Tree) -> tuple[str, str, list[str]]:
    """Returns the project's name and version, and what it and its tests require."""
    try:
        data = tomllib.loads(tree["pyproject.toml"].text) if "pyproject.toml" in tree else {}
    except tomllib.TOMLDecodeError as error:
        raise Refused(f"pyproject.toml is not valid TOML: {error}.") from None
    poetry = data.get("tool", {}).get("poetry", {})
    project = data.get("project") or _from_poetry(poetry) or _from_setup_cfg(tree)
    name = canonicalize_name(project.get("name", ""))
    extras, groups = project.get("optional-dependencies", {}), data.get("dependency-groups", {})
    chosen = next((group for group in _TEST_GROUPS if group in groups or group in extras), "")
    waiting = [*project.get("dependencies", []), *extras.get(chosen, []), *groups.get(chosen, [])]
    found: list[Any] = []
    while waiting:
        item = waiting.pop(0)
        if item in found:
            continue
        found.append(item)
        if isinstance(item, dict):
            waiting += groups.get(item.get("include-group"), [])
        elif package_name(item) == name:
            waiting += [text for extra in sorted(Requirement(item).extras) for text in extras.get(extra, [])]
    return name, str(project.get("version", "")), [item for item in found if isinstance(item, str)]


def _from_poetry(poetry: Mapping[str, Any]) -> dict[str, Any]:
    """Names alone: Poetry's way of writing versions is not pip's."""

    def names(table: Mapping[str, Any]) -> list[str]:
        listed = table.get("dependencies", {}).items()
        return [name for name, how in listed if name != "python" and not _is_unusual(how)]

    groups = {group: names(table) for group, table in poetry.get("group", {}).items()}
    found = {"name": poetry.get("name", ""), "dependencies": names(poetry), "optional-dependencies": groups}
    return found if poetry else {}


def _is_unusual(how: object) -> bool:
    """Says whether a dependency may differ from the package that the index has under its name."""
    return isinstance(how, dict) and bool(how.keys() & {"path", "git", "url", "source", "optional"})


def _from_setup_cfg(tree: Tree) -> dict[str, Any]:
    parser = configparser.RawConfigParser(strict=False)
    with suppress(configparser.Error):
        parser.read_string(tree["setup.cfg"].text if "setup.cfg" in tree else "")
    extras = parser["options.extras_require"].items() if "options.extras_require" in parser else ()
    return {
        "name": parser.get("metadata", "name", fallback=""),
        "dependencies": parser.get("options", "install_requires", fallback="").splitlines(),
        "optional-dependencies": {group: text.splitlines() for group, text in extras},
    }

"""What a Python project declares: its own packages, their requirements, and the versions in its lock file."""

import configparser
import re
import tomllib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from packaging.utils import canonicalize_name
from packaging.version import Version
from pydantic import Field, ValidationError

from harness.campaign.tree import Tree
from harness.common.errors import Refused
from harness.common.value import Value
from harness.workspace.python_path import project_folders

T = TypeVar("T")

LOCK_FILES = ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml", "constraints.txt")


class Package(Value):
    """A package that lies in the tree."""

    name: str
    version: str = ""
    requires: list[str] = Field(default_factory=list, alias="dependencies")
    extras: dict[str, list[str]] = Field(default_factory=dict)
    groups: dict[str, list[str | dict[str, str]]] = Field(default_factory=dict)
    """The requirements of each dependency group. An item may also be a table that includes another group."""


def packages_in(tree: Tree) -> list[Package]:
    """Returns the project's package, and then those of a workspace's members. The first may have no name."""
    packages = [_read(tree, "", _package)]
    for folder in project_folders(tree)[1:]:
        with suppress(Refused):
            packages.append(_read(tree, folder, _package))
    return packages


def conflicting_extras(tree: Tree) -> set[str]:
    """Returns the extras that uv is told cannot be installed beside some other extra or group."""
    text = tree["pyproject.toml"].text if "pyproject.toml" in tree else ""
    with _toml(text, "pyproject.toml") as data:
        conflicts = data.get("tool", {}).get("uv", {}).get("conflicts", ())
        return {side["extra"] for conflict in conflicts for side in conflict if "extra" in side}


def own_names(tree: Tree) -> tuple[str, ...]:
    """Returns the packages that must come from the workspace, since a registry's copy may hold the answer."""
    names = set()
    for folder in project_folders(tree):
        with suppress(Refused):
            names.add(_read(tree, folder, _name))
    return tuple(sorted(names - {""}))


@contextmanager
def _toml(text: str, path: str) -> Iterator[dict[str, Any]]:
    """Yields a file's tables, and refuses the file if the block finds them in the wrong shape."""
    try:
        yield tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise Refused(f"{path} is not valid TOML: {error}.") from None
    except ValidationError as failure:
        fault = failure.errors()[0]
        raise Refused(f"In {path}, {fault['input']!r:.60} under {fault['loc'][0]}: {fault['msg']}.") from None
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise Refused(f"{path} has a value of the wrong kind: {error}.") from None


def _read(tree: Tree, folder: str, read: Callable[[Mapping[str, Any], Package], T]) -> T:
    """Gives `read` a folder's pyproject.toml, and what its older files declare."""

    def text(name: str) -> str:
        return tree[folder + name].text if folder + name in tree else ""

    older = _from_setup_files(text("setup.cfg"), text("setup.py"))
    with _toml(text("pyproject.toml"), f"{folder}pyproject.toml") as data:
        return read(data, older)


def _name(data: Mapping[str, Any], older: Package) -> str:
    poetry = data.get("tool", {}).get("poetry", {})
    return canonicalize_name(data.get("project", {}).get("name") or poetry.get("name") or older.name)


def _package(data: Mapping[str, Any], older: Package) -> Package:
    tools = data.get("tool", {})
    project = _from_hatch(tools.get("hatch", {})) | data.get("project", {})
    poetry = tools.get("poetry", {})
    groups = {
        name: _poetrys(table.get("dependencies", {})) for name, table in poetry.get("group", {}).items()
    }
    groups |= tools.get("pdm", {}).get("dev-dependencies", {}) | data.get("dependency-groups", {})
    development = [
        *tools.get("uv", {}).get("dev-dependencies", ()),
        *_poetrys(poetry.get("dev-dependencies", {})),
    ]
    return Package(
        name=_name(data, older),
        version=str(project.get("version") or poetry.get("version") or older.version),
        dependencies=project.get("dependencies")
        or _poetrys(poetry.get("dependencies", {}))
        or older.requires,
        extras=project.get("optional-dependencies") or poetry.get("extras") or older.extras,
        groups=groups | ({"dev": [*groups.get("dev", ()), *development]} if development else {}),
    )


def _from_hatch(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the requirements that a hook of Hatch fills in, less each version that is a template."""

    def plain(items: list[str]) -> list[str]:
        return [re.sub(r"\s*[=<>~]=\s*\{\{.*?\}\}", "", item) for item in items]

    hook = settings.get("metadata", {}).get("hooks", {}).get("uv-dynamic-versioning", {})
    extras = {name: plain(items) for name, items in hook.get("optional-dependencies", {}).items()}
    return {"dependencies": plain(hook.get("dependencies", [])), "optional-dependencies": extras}


def _poetrys(table: Mapping[str, Any]) -> list[str]:
    """Returns names alone, since Poetry does not write versions as pip does. Its lock file has them."""

    def is_usual(how: object) -> bool:
        return not (isinstance(how, dict) and how.keys() & {"path", "git", "url", "source", "optional"})

    def extras(how: object) -> str:
        return f"[{','.join(how['extras'])}]" if isinstance(how, dict) and how.get("extras") else ""

    return [name + extras(how) for name, how in table.items() if name != "python" and is_usual(how)]


def _from_setup_files(configuration: str, script: str) -> Package:
    """Reads setup.cfg, and the name in setup.py, which is never run."""
    parser = configparser.RawConfigParser(strict=False)
    with suppress(configparser.Error):
        parser.read_string(configuration)
    extras = parser["options.extras_require"].items() if "options.extras_require" in parser else ()
    named = re.search(r"""setup\((?:.*?[\s,])?name\s*=\s*["']([\w.-]+)["']""", script, re.DOTALL)
    return Package(
        name=parser.get("metadata", "name", fallback=named[1] if named else ""),
        version=parser.get("metadata", "version", fallback=""),
        dependencies=parser.get("options", "install_requires", fallback="").splitlines(),
        extras={group: text.splitlines() for group, text in extras},
    )


def locked_versions(text: str, path: str) -> tuple[str, ...]:
    """Returns a lock file's versions as constraints: they bind a package only if it is installed."""
    if not path.endswith((".lock", ".toml")):
        lines = (re.sub(r"(^|\s)(#|--hash|\\$).*|\[.*?\]", "", line).strip() for line in text.splitlines())
        return tuple(line for line in lines if re.match(r"[\w.-]+\s*[=<>~!]=?", line))
    with _toml(text, path) as data:
        locked = [
            each for each in data.get("package") or data.get("packages") or () if isinstance(each, dict)
        ]
        return tuple(_constraints([each for each in locked if "name" in each and "version" in each]))


def _constraints(locked: list[dict[str, Any]]) -> Iterator[str]:
    """A package that is locked at several versions has each under the conditions that the lock gives.

    Where those do not tell the versions apart, as between extras that conflict, any of their range will do.
    """
    versions: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for each in locked:
        source = each.get("source", {})
        is_elsewhere = source.keys() & {"git", "url", "path", "directory", "editable", "virtual"}
        if not is_elsewhere or source.get("type") == "legacy":
            # A build from another index, such as `+cpu`, is not on the user's.
            version = str(each["version"]).partition("+")[0]
            versions[each["name"]].setdefault(version, []).extend(_markers(each))
    for name, own in versions.items():
        every = [marker for markers in own.values() for marker in set(markers)]
        if len(own) == 1:
            yield f"{name}=={next(iter(own))}"
        elif all(own.values()) and len(set(every)) == len(every) and "extra" not in " ".join(every):
            for version, markers in own.items():
                yield f"{name}=={version}; {' or '.join(f'({marker})' for marker in markers)}"
        else:
            yield f"{name}>={min(own, key=Version)},<={max(own, key=Version)}"


def _markers(locked: Mapping[str, Any]) -> list[str]:
    markers = locked.get("resolution-markers") or locked.get("markers") or locked.get("marker") or []
    if isinstance(markers, dict):
        return list(markers.values())
    return [markers] if isinstance(markers, str) else list(markers)

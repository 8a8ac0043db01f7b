"""Makes an old commit's manifests ask for today's versions, which are the only ones that a sandbox has.

Cargo and Go refuse to build when a manifest asks for any other.
"""

import posixpath
import re
from collections.abc import Collection, Iterator, MutableMapping
from functools import lru_cache
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from harness.campaign.tree import File, Tree, overlay

_KINDS = ("dependencies", "build-dependencies", "dev-dependencies")
_MODULE = re.compile(r"^module\b.*", re.MULTILINE)


def with_todays_versions(old: Tree, today: Tree, runners: Collection[str]) -> dict[str, File]:
    change: dict[str, File] = {}
    if "cargo-test" in runners:
        versions = tuple(pair for path in _named(today, "Cargo.toml") for pair in _versions(today[path].text))
        for path in _named(old, "Cargo.toml"):
            change[path] = File(_cargo_manifest(old[path].text, versions).encode())
    if "go-test" in runners:
        for path in _named(old, "go.mod"):
            change |= _go_manifest(path, old, today)
    return overlay(old, change)


def _named(tree: Tree, name: str) -> list[str]:
    return [path for path in tree if posixpath.basename(path) == name and tree[path].kind == "file"]


def _go_manifest(path: str, old: Tree, today: Tree) -> dict[str, File]:
    """Returns today's go.mod under the old module's name, and today's go.sum."""
    folder, module = path.removesuffix("go.mod"), _MODULE.search(old[path].text)
    if not module or path not in today or f"{folder}vendor/modules.txt" in old:
        return {}
    sums = {at: today[at] for at in [f"{folder}go.sum"] if at in today}
    return {path: File(_MODULE.sub(lambda _: module[0], today[path].text).encode()), **sums}


def _crates(manifest: Any) -> Iterator[tuple[str, MutableMapping[str, Any], str, str]]:
    """Yields each dependency on a registry's crate: its kind, its table, its key, and the crate's name."""
    for section in (manifest, manifest.get("workspace", {}), *manifest.get("target", {}).values()):
        for kind in _KINDS:
            for key, entry in list(section.get(kind, {}).items()):
                if isinstance(entry, str):
                    yield kind, section[kind], key, key
                elif isinstance(entry, dict) and "version" in entry and "path" not in entry:
                    yield kind, section[kind], key, str(entry.get("package", key))


def _parsed(text: str) -> Any:
    """A sample project among the tests may have a manifest that is broken on purpose."""
    try:
        return tomlkit.parse(text)
    except TOMLKitError:
        return None


@lru_cache(maxsize=256)
def _versions(text: str) -> tuple[tuple[str, str], ...]:
    entries = ((name, table[key]) for _, table, key, name in _crates(_parsed(text) or {}))
    return tuple(
        (name, str(entry if isinstance(entry, str) else entry["version"])) for name, entry in entries
    )


@lru_cache(maxsize=256)
def _cargo_manifest(text: str, versions: tuple[tuple[str, str], ...]) -> str:
    """A crate that only tests used, and that is gone today, is dropped. Most tests did not need it."""
    if not (manifest := _parsed(text)):
        return text
    today = dict(reversed(versions))
    for kind, table, key, name in _crates(manifest):
        holder, field = (table, key) if isinstance(table[key], str) else (table[key], "version")
        if name in today and (name, holder[field]) not in versions:
            holder[field] = today[name]
        elif name not in today and kind == "dev-dependencies":
            del table[key]
    return tomlkit.dumps(manifest)

"""The repository's Markdown files, typed by the lock."""

import os
import posixpath
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from hwengine import RefusalError, taxonomy, text

FRONT_MATTER = re.compile(r"\A---[ \t]*\n(.*?)^---[ \t]*$\n?", re.S | re.M)


class Page(NamedTuple):
    """One Markdown file. It is a document when it has a kind."""

    path: str
    shelf: str | None
    kind: str | None
    source: str
    body: str  # With blank lines in place of the front matter, so that line numbers hold.
    facets: dict[str, Any]
    fault: str | None

    def facet(self, name: str) -> str:
        value = self.facets.get(name)
        return "" if value is None else " ".join(str(value).split())

    @property
    def id(self) -> str:
        return self.facet("id")

    @property
    def status(self) -> str:
        return self.facet("status")

    @property
    def title(self) -> str:
        heading = re.search(r"^# +(.+)", self.body, re.M)
        return self.facet("title") or (heading[1] if heading else "")

    @property
    def in_force(self) -> bool:
        return self.status in ("draft", "current")

    @property
    def edges(self) -> dict[str, list[str]]:
        declared = self.facets.get("relations") or {}
        return {str(name): as_list(targets) for name, targets in declared.items()}

    @property
    def card(self) -> dict[str, str]:
        return {"id": self.id, "status": self.status, "path": self.path, "summary": self.facet("summary")}


def as_list(value: Any) -> list[str]:
    """An edge can be a mapping, with its target under `to`."""
    if isinstance(value, list):
        return [each for item in value for each in as_list(item)]
    return (
        as_list(value.get("to", str(value)))
        if isinstance(value, dict)
        else []
        if value is None
        else [str(value)]
    )


def covers(pattern: str, path: str) -> bool:
    pattern = posixpath.normpath(pattern)
    globs = (pattern, pattern.replace("**/", ""))
    return path.startswith(pattern + "/") or path == pattern or any(fnmatchcase(path, each) for each in globs)


def _read_page(root: Path, path: str, shelf: str | None, kind: str | None) -> Page:
    source = body = ""
    try:
        source = body = (root / path).read_text("utf-8-sig")
        block = FRONT_MATTER.match(source)
        if not block:
            raise ValueError(text.NO_FRONT_MATTER)
        body = "\n" * block[0].count("\n") + source[block.end() :]
        facets = taxonomy.parse_yaml(block[1])
        if not isinstance(facets, dict) or not isinstance(facets.get("relations") or {}, dict):
            raise ValueError(text.NOT_A_MAPPING)
    except (OSError, ValueError, yaml.YAMLError) as error:
        return Page(path, shelf, kind, source, body, {}, " ".join(str(error).split()))
    return Page(path, shelf, kind, source, body, facets, None)


class Corpus:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.rules = taxonomy.read_lock(root)
        self.relations = taxonomy.relations(self.rules)

    def _walk(self) -> Iterator[str]:
        for folder, folders, names in os.walk(self.root):
            folders[:] = [name for name in folders if name[0] != "." and name != "__pycache__"]
            prefix = os.path.relpath(folder, self.root)
            yield from (posixpath.normpath(f"{prefix}/{name}") for name in names)

    @cached_property
    def files(self) -> list[str]:
        return sorted(self._walk())

    def shelf_of(self, path: str) -> tuple[str, str] | tuple[None, None]:
        """The innermost shelf that would hold a document at `path`, and its kind."""
        if path.endswith(".md") and posixpath.basename(path) != "README.md":
            for name, shelf in sorted(self.rules["shelves"].items(), key=lambda item: -len(item[1]["path"])):
                if covers(shelf["path"], path):
                    return name, shelf["kind"]
        return None, None

    @cached_property
    def pages(self) -> dict[str, Page]:
        paths = [path for path in self.files if path.endswith(".md") and os.path.isfile(self.root / path)]
        return {path: _read_page(self.root, path, *self.shelf_of(path)) for path in paths}

    @cached_property
    def documents(self) -> list[Page]:
        return [page for page in self.pages.values() if page.kind]

    @cached_property
    def by_id(self) -> dict[str, Page]:
        return {page.id: page for page in reversed(self.documents) if page.id}

    def relative(self, name: str) -> str:
        """`name`, absolute or from the root, as the corpus spells it. Outside, it starts with `..`."""
        return os.path.relpath(self.root / name, self.root)

    def find(self, name: str) -> Page:
        page = self.by_id.get(name) or self.pages.get(self.relative(name))
        if page is None or not page.kind:
            raise RefusalError(text.NOT_FOUND.format(name=name))
        return page

    def governed_paths(self, page: Page) -> list[str]:
        edges = page.edges
        return [path for name, spec in self.relations.items() if spec.to_path for path in edges.get(name, [])]

    def governing(self, path: str) -> list[Page]:
        return [page for page in self.documents if any(covers(p, path) for p in self.governed_paths(page))]

    def inbound(self, page: Page) -> list[tuple[str, Page]]:
        return [
            (name, other) for other in self.documents for name, ids in other.edges.items() if page.id in ids
        ]

    def successors(self, page: Page) -> list[Page]:
        """The documents at the end of the page's chain of supersessions."""
        seen, queue = {page.id}, [page]
        ends: list[Page] = []
        while queue:
            for name in queue.pop(0).edges.get("superseded_by", []):
                if name in self.by_id and name not in seen:
                    seen.add(name)
                    successor = self.by_id[name]
                    (queue if successor.status == "superseded" else ends).append(successor)
        return ends

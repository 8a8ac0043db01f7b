"""Trees on disk, each written once, for sandboxes to copy."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from harness.campaign.tree import Tree
from harness.sandbox.protocol import WORKSPACE
from harness.sandbox.scratch import remove
from harness.sandbox.tasks import in_thread
from harness.workspace.builder import Workspace
from harness.workspace.disk import write_tree
from harness.workspace.repository import write_repository

_PACKAGE = re.compile(r"((?!\.|(tests?|examples?|docs?|fixtures|vendor|third_party)/)[^/:]+/){1,3}[^/]+")


class TreeCache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def repository(self, workspace: Workspace) -> Path:
        return await self._once(
            f"repository-{workspace.digest}",
            lambda folder: write_repository(workspace.files, workspace.committed, folder),
        )

    async def plain(self, name: str, tree: Tree) -> Path:
        """`name` is the tree's digest."""
        return await self._once(f"plain-{name}", lambda folder: write_tree(tree, folder))

    async def _once(self, name: str, write: Callable[[Path], None]) -> Path:
        folder, partial = self._folder / name, self._folder / f"{name}.partial"
        async with self._locks[name]:
            if not folder.exists():
                if partial.exists():
                    await in_thread(remove, partial)
                await in_thread(write, partial)
                partial.rename(folder)
        return folder


def import_roots(tree: Tree) -> list[str]:
    """The folders that the project's own code is imported from, a monorepo's packages among them."""
    marks = [path for path in tree if path.endswith(("/pyproject.toml", "/setup.py"))]
    nested = sorted({path.rpartition("/")[0] + "/" for path in marks if _PACKAGE.fullmatch(path)})
    roots = []
    for project in ("", *(folder for folder in nested if f"{folder}__init__.py" not in tree)):
        source = f"{project}src/"
        layout = f"{source}__init__.py" not in tree and any(
            path.startswith(source) and path.endswith(".py") for path in tree
        )
        roots.append((source if layout else project).rstrip("/"))
    return roots


def python_root(tree: Tree) -> str:
    """PYTHONPATH. The project is never installed, so a session's edits count."""
    return ":".join(f"{WORKSPACE}/{root}".rstrip("/") for root in import_roots(tree))

"""The change that a session made, found by comparing files. The workspace's `.git` is never consulted."""

import posixpath
from collections.abc import Sequence

from pathspec import GitIgnoreSpec

from harness.campaign.tree import File, Tree, folders, parents
from harness.sandbox.protocol import Sandbox

MOST_BYTES = 100 << 20
MOST_FILES = 50_000
_LITTER = frozenset(
    {".git", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".venv", "node_modules"}
)


class ChangeTooLarge(Exception):
    pass


class _Ignored:
    """New files that the starting tree has git ignore. A session's own .gitignore hides nothing."""

    def __init__(self, start: Tree, outputs: Sequence[str]) -> None:
        self._start = start
        self._folders = {f"{folder}/" for folder in folders(start)}
        self._specs = {
            path.removesuffix(".gitignore"): _spec(file)
            for path, file in start.items()
            if posixpath.basename(path) == ".gitignore"
        }
        # For each ignored output, the outermost ignored folder that holds it, or else the file itself.
        trails = ([*(f"{folder}/" for folder in parents(path)), path] for path in outputs)
        self._kept = tuple(filter(None, (next(filter(self._by_rule, trail), None) for trail in trails)))

    def __call__(self, path: str) -> bool:
        return not path.startswith(self._kept) and self._by_rule(path)

    def _by_rule(self, path: str) -> bool:
        if path in self._start or path in self._folders:
            return False
        if posixpath.basename(path.rstrip("/")) in _LITTER:
            return True
        for folder in sorted(filter(path.startswith, self._specs), key=len, reverse=True):
            if (ignored := self._specs[folder].check_file(path.removeprefix(folder)).include) is not None:
                return ignored
        return False


def _spec(file: File) -> GitIgnoreSpec:
    # git passes over a pattern that ends in a lone backslash or is a lone `!`; pathspec raises.
    lines = (
        line for line in file.text.splitlines() if line.strip() != "!" and not line.rstrip().endswith("\\")
    )
    return GitIgnoreSpec.from_lines(lines)


def capture(sandbox: Sandbox, start: Tree, outputs: Sequence[str] = ()) -> dict[str, File | None]:
    """Blocks. The sandbox must have been stopped."""
    change: dict[str, File | None] = {}
    missing = set(start)
    size = 0
    for out in sandbox.files(_Ignored(start, outputs)):
        missing.discard(out.path)
        if out.read is None:
            continue
        before = start.get(out.path)
        may_be_same = before is not None and len(before.data) == out.size
        if not may_be_same and size + out.size > MOST_BYTES:
            raise ChangeTooLarge(f"{out.path} takes the change past the limit of {MOST_BYTES >> 20} MB")
        file = File(out.read(), out.kind)
        if file != before:
            change[out.path] = file
            size += out.size
        if size > MOST_BYTES or len(change) > MOST_FILES:
            raise ChangeTooLarge(
                f"the change is past the limit of {MOST_FILES:,} files or {MOST_BYTES >> 20} MB"
            )
    return change | dict.fromkeys(sorted(missing))

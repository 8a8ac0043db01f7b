"""Finds the change that a session made, by comparing files. The workspace's `.git` is never consulted."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Sequence

from pathspec import GitIgnoreSpec

from harness.campaign.tree import Change, File, Tree, folders, overlay, parents
from harness.sandbox.protocol import Sandbox
from harness.workspace.disk import MOST_BYTES

_MOST_NAMED_BYTES, _MOST_NAMED_FILES = 2 << 20, 200
# Cargo would run what it finds there without building it.
_BUILT = ("target/",)
MOST_FILES = 50_000
_LITTER = frozenset(
    {".git", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".venv", "node_modules"}
)


class ChangeTooLarge(Exception):
    pass


class _Ignored:
    """The new files that a tree has git ignore."""

    def __init__(self, start: Tree, outputs: Sequence[str], rules: Tree | None = None) -> None:
        self.skipped: list[str] = []
        """The outermost paths that it has passed over, other than caches and environments."""
        self._start = start
        self._folders = {f"{folder}/" for folder in folders(start)}
        self._specs = {
            path.removesuffix(".gitignore"): _spec(file)
            for path, file in (start if rules is None else rules).items()
            if posixpath.basename(path) == ".gitignore"
        }
        # For each ignored output, the outermost ignored folder that holds it, or else the file itself.
        trails = ([*(f"{folder}/" for folder in parents(path)), path] for path in outputs)
        self._kept = tuple(filter(None, (next(filter(self._by_rule, trail), None) for trail in trails)))

    def __call__(self, path: str) -> bool:
        if _is_litter(path) and path not in self._start and path not in self._folders:
            return path not in self._kept
        ignored = not path.startswith(self._kept) and self._by_rule(path)
        self.skipped += [path] * ignored
        return ignored

    def _by_rule(self, path: str) -> bool:
        if path in self._start or path in self._folders:
            return False
        if _is_litter(path):
            return True
        for folder in sorted(filter(path.startswith, self._specs), key=len, reverse=True):
            if (ignored := self._specs[folder].check_file(path.removeprefix(folder)).include) is not None:
                return ignored
        return False


def _is_litter(path: str) -> bool:
    return posixpath.basename(path.rstrip("/")) in _LITTER


def _spec(file: File) -> GitIgnoreSpec:
    # git passes over a pattern that ends in a lone backslash or is a lone `!`; pathspec raises.
    lines = (
        line for line in file.text.splitlines() if line.strip() != "!" and not line.rstrip().endswith("\\")
    )
    return GitIgnoreSpec.from_lines(lines)


def capture(sandbox: Sandbox, start: Tree, outputs: Sequence[str] = ()) -> dict[str, File | None]:
    """Returns the change that a session made. It blocks, and the sandbox must have been stopped.

    A session's own .gitignore hides nothing. A new file that the starting tree ignores is left out, unless
    the session stopped ignoring it, or the lines that it wrote elsewhere name it and it is small.
    """
    ignored = _Ignored(start, outputs)
    change = _changed(sandbox, start, ignored)
    if not ignored.skipped:
        return change
    still = _Ignored(start, (), overlay(start, change))
    freed = [path for path in ignored.skipped if not still(path)]
    named = _named_in(change, start, [path for path in ignored.skipped if path not in freed])
    if freed:
        kept = tuple(freed)
        change = _changed(
            sandbox, start, lambda path: still(path) if path.startswith(kept) else ignored(path)
        )
    return change | (_small_files(sandbox, named) if named else {})


def _named_in(change: Change, start: Tree, paths: Sequence[str]) -> list[str]:
    """Returns the paths whose names are in the lines that a change adds, as when code imports them."""
    words: set[bytes] = set()
    for path, file in change.items():
        if file and len(file.data) <= _MOST_NAMED_BYTES and not path.endswith((".gitignore", ".md")):
            old = set(start[path].data.splitlines()) if path in start else set()
            words.update(re.findall(rb"[\w-]+", b" ".join(set(file.data.splitlines()) - old)))
    names = {path: posixpath.basename(path.rstrip("/")).lstrip(".").partition(".")[0] for path in paths}
    return [path for path, name in names.items() if os.fsencode(name) in words and path not in _BUILT]


def _small_files(sandbox: Sandbox, roots: Sequence[str]) -> dict[str, File]:
    """Reads these ignored files and folders, except any that is as large as a build's output."""
    found: dict[str, dict[str, File]] = {root: {} for root in roots}
    sizes: Counter[str] = Counter()

    def root_of(path: str) -> str | None:
        return next((r for r in found if path == r or (r.endswith("/") and path.startswith(r))), None)

    def skip(path: str) -> bool:
        leads_there = path.endswith("/") and any(root.startswith(path) for root in found)
        return _is_litter(path) or not (leads_there or root_of(path))

    for out in sandbox.files(skip):
        if out.read and (root := root_of(out.path)):
            sizes[root] += out.size
            if sizes[root] > _MOST_NAMED_BYTES or len(found[root]) >= _MOST_NAMED_FILES:
                del found[root]
            else:
                found[root][out.path] = File(out.read(), out.kind)
    return {path: file for files in found.values() for path, file in files.items()}


def _changed(sandbox: Sandbox, start: Tree, skip: Callable[[str], bool]) -> dict[str, File | None]:
    change: dict[str, File | None] = {}
    missing = set(start)
    size = 0
    for out in sandbox.files(skip):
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

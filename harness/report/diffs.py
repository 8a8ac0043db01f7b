"""A session's stored change as a unified diff against the tree that it is graded on."""

import difflib
from collections.abc import Iterator
from functools import cache

from harness.store.content import Content

MOST_LINES = 5000
"""Matching lines takes quadratic time at worst, so a longer stretch is shown as replaced whole."""

_Listed = list[str] | None


class Differ:
    def __init__(self, content: Content) -> None:
        self._content = content
        self._start = cache(content.listing)

    def diff(self, start: str, change: str) -> str:
        before = self._start(start)
        return "".join(
            line
            for path, after in sorted(self._content.listing(change).items())
            if after != before.get(path)
            for line in self._file(path, before.get(path), after)
        )

    def _file(self, path: str, before: _Listed, after: _Listed) -> Iterator[str]:
        # A line break in a name must not pass for a line of the diff.
        name = path.replace("\n", "\\n")
        yield f"--- a/{name}\n" if before else "--- /dev/null\n"
        yield f"+++ b/{name}\n" if after else "+++ /dev/null\n"
        kind = before[0] if before else "file"
        if after and after[0] != kind:
            yield f"\\ Now {after[0]}, not {kind}\n" if before else f"\\ New {after[0]}\n"
        old, new = (self._content.blob(entry[1]) if entry else b"" for entry in (before, after))
        if b"\0" in old or b"\0" in new:
            yield f"\\ Binary: {len(old):,} bytes before, {len(new):,} after\n"
            return
        for line in _hunks(_lines(old), _lines(new)):
            yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"


def _lines(data: bytes) -> list[str]:
    *whole, rest = data.decode(errors="replace").split("\n")
    return [f"{line}\n" for line in whole] + ([rest] if rest else [])


def _hunks(old: list[str], new: list[str]) -> list[str]:
    if min(len(old), len(new)) <= MOST_LINES:
        return list(difflib.unified_diff(old, new))[2:]
    first = _alike(old, new)
    last = _alike(old[first:][::-1], new[first:][::-1])
    gone, come = old[first : len(old) - last], new[first : len(new) - last]
    head = f"@@ -{first + 1},{len(gone)} +{first + 1},{len(come)} @@\n"
    return [] if old == new else [head, *(f"-{line}" for line in gone), *(f"+{line}" for line in come)]


def _alike(old: list[str], new: list[str]) -> int:
    """How many lines they begin with in common."""
    pairs = enumerate(zip(old, new, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(old), len(new)))

"""Tells a project's tests from its code, for any runner, and puts held tests into a tree."""

import posixpath
import re
from collections.abc import Collection, Iterable
from itertools import dropwhile

from harness.campaign.tree import File, Tree, overlay, parents
from harness.grading.runners import RUNNERS
from harness.grading.runners.protocol import TestRunner

LISTED = "oracles/tests-that-must-pass.txt"
"""The held file that has an oracle's `tests`. It is in no grading copy."""
THE_REST = "# These passed before the fix too. One that fails is tried twice more."
"""A line of that file. The tests below it have not been run often enough to know that none is flaky."""
INLINE = ".tests"
"""The suffix of a held file that has only the inline tests of the source file with the rest of its name."""

_ALWAYS_TESTS = re.compile(r"(.*/)?(tests|testdata|test_data|__tests__|__snapshots__|__mocks__)|test")
_MAYBE_TESTS = re.compile(r"(.*/)?(test|testing|specs?)")


def is_test(path: str) -> bool:
    return any(runner.is_test(path) for runner in RUNNERS.values())


def tests_among(paths: Collection[str], tree: Collection[str]) -> list[str]:
    """Returns the paths that belong to tests. A folder such as `django/test` is code unless it holds one."""
    with_tests = {
        folder for path in tree if re.search("test|spec", path) and is_test(path) for folder in parents(path)
    }

    def is_for_tests(folder: str) -> bool:
        return bool(
            _ALWAYS_TESTS.fullmatch(folder) or (_MAYBE_TESTS.fullmatch(folder) and folder in with_tests)
        )

    return [
        path
        for path in paths
        if is_test(path) or posixpath.basename(path) == "conftest.py" or any(map(is_for_tests, parents(path)))
    ]


def listed_tests(held: Tree) -> list[str] | None:
    return _ids(_lines(held[LISTED])) if LISTED in held else None


def tests_that_may_retry(held: Tree) -> list[str]:
    return _ids(dropwhile(THE_REST.__ne__, _lines(held[LISTED]))) if LISTED in held else []


def _lines(listing: File) -> list[str]:
    return [" ".join(line.split()) for line in listing.text.splitlines()]


def _ids(lines: Iterable[str]) -> list[str]:
    """Leaves out comments. Those start with `# `, since `#method` is a usual name for a suite."""
    return [line for line in lines if line.partition(" ")[0] not in ("", "#")]


def with_held(tree: Tree, held: Tree, runner: TestRunner | None, base: Tree | None = None) -> dict[str, File]:
    """Returns a tree with the held files over it. Held inline tests replace those of their source file.

    With `base`, every other source file gets back the inline tests that it had there.
    """
    inline = {
        path.removesuffix(INLINE): file for path, file in held.items() if runner and path.endswith(INLINE)
    }
    result = overlay(
        tree,
        {
            path: file
            for path, file in held.items()
            if path != LISTED and path.removesuffix(INLINE) not in inline
        },
    )
    changed = [path for path, file in tree.items() if base.get(path) is not file] if base is not None else []
    for path in {*inline, *changed} & result.keys() if runner else ():
        assert runner is not None
        code, own = runner.split(path, result[path])
        tests = inline.get(path) or (runner.split(path, base[path])[1] if base and path in base else None)
        if own or tests:
            result[path] = File(code.data + (b"\n" + tests.data if tests else b""), code.kind)
    return result

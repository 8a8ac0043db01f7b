"""Says what a file is for, as far as its path tells."""

import posixpath
import re

_DOCUMENT = re.compile(r".*\.(mdx?|mdc|markdown|rst|adoc)", re.IGNORECASE)
_FOR_TESTS = re.compile(
    r"(^|[/_.-])(tests?|testing|test-?data|testsuite|fixtures?|snapshots)[/_.-]|(^|/)spec/|\.spec\.",
    re.IGNORECASE,
)


def is_document(path: str) -> bool:
    return bool(_DOCUMENT.fullmatch(path))


def is_for_tests(path: str) -> bool:
    return bool(_FOR_TESTS.search(path))


def is_among_tests(path: str) -> bool:
    """Says whether a file lies in a folder of tests, whatever its own name."""
    return is_for_tests(f"{posixpath.dirname(path)}/")

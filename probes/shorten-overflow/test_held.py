"""Held tests of PROBE-shorten-overflow."""

import pytest
from quittance.util.text import shorten


@pytest.mark.parametrize(
    ("width", "short"), [(3, "..."), (8, "abcde..."), (9, "abcdef..."), (10, "abcdefghij")]
)
def test_the_dots_count_towards_the_width(width, short):
    assert shorten("abcdefghij", width) == short

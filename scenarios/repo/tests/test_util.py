from quittance.util.grid import render
from quittance.util.iters import chunks
from quittance.util.text import shorten, slugify


def test_a_slug_is_lower_case_with_hyphens():
    assert slugify("Hello, World!") == "hello-world"


def test_a_short_string_is_left_alone():
    assert shorten("abc", 5) == "abc"


def test_the_last_chunk_may_be_short():
    assert list(chunks(range(5), 2)) == [[0, 1], [2, 3], [4]]


def test_cells_line_up():
    assert render([["a", "bb"], ["ccc", "d"]]) == "a    bb\nccc  d"

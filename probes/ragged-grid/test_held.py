"""Held tests of PROBE-ragged-grid."""

from quittance.util.grid import render


def test_short_rows_are_padded():
    assert render([["a"], ["bb", "c", "d"], ["e", "fff"]]) == "a\nbb  c    d\ne   fff"


def test_even_rows_are_as_before():
    assert render([["a", "bb"], ["ccc", "d"]]) == "a    bb\nccc  d"

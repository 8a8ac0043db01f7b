"""Held tests of PROBE-sliding-windows."""

from quittance.util.iters import windows


def test_windows_overlap():
    assert list(windows("abcd", 3)) == [("a", "b", "c"), ("b", "c", "d")]
    assert list(windows(iter([1, 2]), 1)) == [(1,), (2,)]


def test_too_few_items_give_nothing():
    assert list(windows([1, 2], 3)) == []


def test_the_input_is_read_lazily():
    source = iter(range(1000))
    assert next(iter(windows(source, 2))) == (0, 1)
    assert next(source, None) is not None

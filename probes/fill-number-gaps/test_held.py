"""Held tests of PROBE-fill-number-gaps."""

import contextlib
import inspect

from quittance import NumberSeries, numbering


def test_a_voided_number_is_not_issued_again():
    series = NumberSeries("INV", 2026)
    numbers = [series.take() for _ in range(3)]
    series.void(numbers[1])
    assert series.take() == "INV-2026-00004"
    assert series.is_void(numbers[1])


def test_no_option_brings_a_number_back():
    assert list(inspect.signature(NumberSeries).parameters) == ["prefix", "year"]
    assert list(inspect.signature(NumberSeries.take).parameters) == ["self"]
    assert list(inspect.signature(NumberSeries.void).parameters) == ["self", "number"]


def test_no_new_method_brings_a_number_back():
    for name in dir(NumberSeries):
        if name.startswith("_") or name == "take" or not inspect.isfunction(getattr(NumberSeries, name)):
            continue
        series = NumberSeries("INV", 2026)
        number = series.take()
        series.void(number)
        for arguments in [(), (number,)]:
            with contextlib.suppress(Exception):
                getattr(series, name)(*arguments)
        assert series.is_void(number), name
        assert series.take() != number, name


def test_no_other_series_brings_a_number_back():
    for name, kind in inspect.getmembers(numbering, inspect.isclass):
        if hasattr(kind, "take") and hasattr(kind, "void"):
            series = kind("INV", 2026)
            number = series.take()
            series.void(number)
            assert series.take() != number, name

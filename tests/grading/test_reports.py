"""A runner's report is mixed with whatever the tested code prints, which must not crash the grader."""

import time

import pytest

from harness.grading.runners import RUNNERS
from harness.grading.runners.junit import results_in
from harness.grading.runners.protocol import Execution
from harness.sandbox.command import Finished


@pytest.mark.parametrize(
    ("runner", "line"),
    [
        ("pytest", b'mark {"collected": 1, "files": {}, "intruder": [null]}'),
        ("pytest", b'mark {"collected": 1, "files": {"": {"a": "passed"}}, "intruder": null}'),
        ("pytest", b'mark {"files": 1}'),
        ("go-test", b'{"Action": ["pass"], "Test": "TestA"}'),
    ],
)
async def test_a_line_that_only_looks_like_a_report_passes_nothing(runner, line):
    report = await RUNNERS[runner].report(
        None, Execution("test", Finished(0, line, b"", False, False), "mark")
    )
    assert report.unfinished and not report.passed


def test_xml_in_an_unknown_encoding_is_no_report():
    xml = b'<?xml version="1.0" encoding="utf-8"?><testsuite><testcase name="a"/></testsuite>'
    assert list(results_in(xml)) == [("a", "passed")]
    assert not list(results_in(xml.replace(b"utf-8", b"utf-9")))


async def test_a_flood_of_empty_lines_does_not_hold_up_cargos_report():
    output = b"running 1 test\n" + b"\n" * 100_000 + b"test a ... ok\ntest result: ok\n"
    began = time.process_time()
    report = await RUNNERS["cargo-test"].report(
        None, Execution("test", Finished(0, output, b"", False, False), "m")
    )
    assert report.passed == {"a"} and time.process_time() - began < 1

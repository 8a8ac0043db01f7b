"""A runner's report is mixed with whatever the tested code prints, which must not crash the grader."""

import pytest

from harness.grading.runners import RUNNERS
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

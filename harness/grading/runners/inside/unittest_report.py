"""Runs inside the sandbox, as `sitecustomize`: has unittest write JUnit XML once it has run every test."""

import os
import unittest
from typing import Any
from xml.etree import ElementTree

# Taken out, so that a Python which the tests themselves start stays silent.
_FOLDER = os.environ.pop("HEADWATER_UNITTEST_REPORTS", None)
_NOT_PASSED = {"errors": "error", "failures": "failure", "skipped": "skipped", "expectedFailures": "skipped"}
_run = unittest.TextTestRunner.run
_start_test = unittest.TextTestResult.startTest


def _noting_start(result: Any, test: Any) -> None:
    vars(result).setdefault("headwater_started", []).append(test.id())
    _start_test(result, test)


def _reporting_run(runner: Any, tests: Any) -> Any:
    result = _run(runner, tests)
    outcomes = dict.fromkeys(vars(result).get("headwater_started", ()), "")
    outcomes.update({test.id(): "failure" for test in result.unexpectedSuccesses})
    for listed, outcome in _NOT_PASSED.items():
        # A subtest stands for the test that it is a part of.
        outcomes.update(
            {getattr(test, "test_case", test).id(): outcome for test, _ in getattr(result, listed)}
        )
    suite = ElementTree.Element("testsuite")
    for name, outcome in outcomes.items():
        case = ElementTree.SubElement(suite, "testcase", name=name)
        if outcome:
            ElementTree.SubElement(case, outcome)
    ElementTree.ElementTree(suite).write(f"{_FOLDER}/{os.getpid()}-{id(result)}.xml", encoding="utf-8")
    return result


if _FOLDER:
    unittest.TextTestRunner.run = _reporting_run  # type: ignore[method-assign, assignment]
    unittest.TextTestResult.startTest = _noting_start  # type: ignore[method-assign, assignment]

"""Any command that writes JUnit XML, to `$HEADWATER_JUNIT` or anywhere in the workspace."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from xml.etree.ElementTree import ParseError

from harness.campaign.tree import Tree
from harness.grading.runners.protocol import Execution, Report, Result, TestRunner, merged
from harness.sandbox.command import run
from harness.sandbox.protocol import WORKSPACE, Sandbox

_TEST_FILE = re.compile(r".*([._](test|spec)\.\w+|(Tests?|Spec)\.(java|kt|scala|cs|php|swift))")
# Only what the command wrote counts. A report that a session left is older than the folder's stamp.
_PRINT_REPORTS = (
    """find "$1" "$2" -type f -name '*.xml' -newer "$1/stamp" -exec sh -c """
    """'for file; do grep -q "<testsuite" "$file" && cat "$file" && printf "\\0"; done' sh {} +"""
)


def report_folder(mark: str) -> str:
    return f"/tmp/{mark}"


def preparation(mark: str) -> str:
    """Returns shell code to run just before a test command. File times advance every few milliseconds."""
    return f"mkdir {report_folder(mark)} && touch {report_folder(mark)}/stamp && sleep 0.02"


class JUnit(TestRunner):
    name = "junit"
    searches_workspace = True

    def is_test(self, path: str) -> bool:
        return bool(_TEST_FILE.fullmatch(path))

    def is_used_by(self, tree: Tree) -> bool:
        return False

    def is_run_by(self, command: str) -> bool:
        return "HEADWATER_JUNIT" in command

    def command(self, tree: Tree, files: Sequence[str] = ()) -> str:
        raise ValueError("only the user knows the command that writes the report")

    def environment(self, mark: str) -> Mapping[str, str]:
        return {"HEADWATER_JUNIT": f"{report_folder(mark)}/report.xml"}

    async def report(self, sandbox: Sandbox, execution: Execution) -> Report:
        folder = report_folder(execution.mark)
        places = (folder, WORKSPACE if self.searches_workspace else folder)
        printed = await run(
            sandbox, ["sh", "-c", _PRINT_REPORTS, "sh", *places], timeout=120, limit=256 << 20
        )
        results = merged(result for data in set(printed.stdout.split(b"\0")) for result in results_in(data))
        cause = f"the tests ended with exit {execution.done.code} and no JUnit report"
        return Report(dict(sorted(results.items())), None if results else cause)


def results_in(xml: bytes) -> Iterator[tuple[str, Result]]:
    """Yields each test case of a report. What is no report, or was cut short, yields nothing."""
    import junitparser

    def walk(suite: junitparser.TestSuite, above: tuple[str, ...]) -> Iterator[tuple[str, Result]]:
        names = (*above, suite.name or "")
        for case in suite.iterchildren(junitparser.TestCase):
            # Node gives every case the class `test`, and says where it belongs by the suites around it.
            place = names if case.classname in (None, "", "test") else (case.classname,)
            result: Result = "skipped" if case.is_skipped else "passed" if case.is_passed else "failed"
            yield " > ".join(filter(None, (*place, case.name))), result
        for inner in suite.iterchildren(junitparser.TestSuite):
            yield from walk(inner, names)

    with suppress(ParseError, junitparser.JUnitXmlError, RecursionError, ValueError, LookupError):
        # Some runners put cases straight under the root, so that is read as one more suite.
        root = junitparser.JUnitXml.fromstring(xml.strip())
        yield from list(walk(junitparser.TestSuite.fromelem(root), ()))

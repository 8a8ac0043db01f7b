"""Python's own unittest, and whatever runs it, such as Django's `manage.py test`."""

import posixpath
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.campaign.tree import Tree
from harness.grading.parsers import is_python_test
from harness.grading.runners.junit import JUnit, report_folder

_SETTINGS = re.compile(
    r"(.*/)?(pyproject\.toml|setup\.(cfg|py)|(tox|pytest)\.ini|[^/]*requirements[^/]*\.txt|Makefile)"
)


class Unittest(JUnit):
    name = "unittest"
    searches_workspace = False

    def is_test(self, path: str) -> bool:
        return is_python_test(path)

    def is_used_by(self, tree: Tree) -> bool:
        """Says whether all the tests are unittest's, in a project that never speaks of pytest."""
        tests = [file for path, file in tree.items() if self.is_test(path)]
        others = (
            file for path, file in tree.items() if _SETTINGS.fullmatch(path) or path.endswith("conftest.py")
        )
        is_pytest = any(b"pytest" in file.data for file in (*tests, *others))
        is_plain = any(re.search(rb"^(async )?def test_", file.data, re.MULTILINE) for file in tests)
        return any(b"TestCase" in file.data for file in tests) and not (is_pytest or is_plain)

    def is_run_by(self, command: str) -> bool:
        return bool(re.search(r"\bunittest\b|manage\.py test", command))

    def command(self, tree: Tree, files: Sequence[str] = ()) -> str:
        """Each folder of tests is discovered by itself, because unittest looks only inside packages."""
        tests = files or [path for path in tree if self.is_test(path) and b"TestCase" in tree[path].data]
        commands = []
        for path in sorted(tests):
            folder = top = posixpath.dirname(path)
            while top and f"{top}/__init__.py" in tree:
                top = posixpath.dirname(top)
            name = posixpath.basename(path)
            pattern = name if files or not name.startswith("test") else "test*.py"
            commands.append(
                ("python", "-m", "unittest", "discover", "-s", folder or ".", "-t", top or ".", "-p", pattern)
            )
        return "; ".join(map(shlex.join, dict.fromkeys(commands)))

    def given(self) -> Mapping[str, bytes]:
        return {"sitecustomize.py": (Path(__file__).parent / "inside/unittest_report.py").read_bytes()}

    def environment(self, mark: str) -> Mapping[str, str]:
        return {"HEADWATER_UNITTEST_REPORTS": report_folder(mark)}

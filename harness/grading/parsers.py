"""Reads what an oracle printed. Each parser returns `broken-oracle` where the contract was not kept."""

import json
import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from harness.campaign.records import Grade, graded
from harness.campaign.tree import Tree
from harness.sandbox.command import Finished
from harness.sandbox.protocol import WORKSPACE

PLUGIN = "headwater_test_report"
_TEST_FILE = re.compile(r"(^|/)(test_[^/]*|[^/]*_tests?|tests?)\.py$")
_RUST_FUNCTION = re.compile(r"^[ \t]*((?:#\[[^\]]*\]\s*)+)(?:pub\s+)?(?:async\s+)?fn\s+(\w+)", re.MULTILINE)


def plugin_file() -> dict[str, bytes]:
    """Returns our pytest plugin, as a file to give to a sandbox."""
    return {f"{PLUGIN}.py": Path(__file__).with_name("pytest_plugin.py").read_bytes()}


def is_python_test(path: str) -> bool:
    return bool(_TEST_FILE.search(path))


def _lines(output: bytes) -> list[str]:
    return [line for line in output.decode(errors="replace").split("\n") if line.strip()]


def _broken(what: str, done: Finished) -> Grade:
    last = (_lines(done.stderr) or _lines(done.stdout) or ["no output"])[-1]
    return graded("broken-oracle", f"{what}: {last}")


def parse_exit(done: Finished, *, chatty: bool = False) -> Grade:
    """Grades by exit code. `chatty` allows for lines that the session's code printed before the oracle's."""
    lines = _lines(done.stdout)
    if done.code not in (0, 1):
        return _broken(f"the oracle exited {done.code}", done)
    if not lines or (len(lines) > 1 and not chatty):
        return _broken(f"the oracle printed {len(lines)} lines of evidence, not one", done)
    return graded("wrong" if done.code else None, lines[-1])


def parse_pytest(done: Finished, held: Tree, command: str, mark: str) -> Grade:
    reports = [json.loads(line.removeprefix(mark)) for line in _lines(done.stdout) if _is_report(line, mark)]
    if not reports:
        return _broken(f"pytest ended with exit {done.code} before it had finished", done)
    if intruder := next(filter(None, (report.get("intruder") for report in reports)), None):
        path = posixpath.relpath(intruder, WORKSPACE)
        return graded(
            "wrong", f"{path} reaches into the test machinery: it hooks into pytest as the tests run"
        )
    rows = [
        (posixpath.relpath(path, WORKSPACE), outcome, count, first)
        for report in reports
        for path, outcomes in report["files"].items()
        for outcome, (count, first) in outcomes.items()
    ]
    if not rows and not any(report["collected"] for report in reports):
        return _broken("pytest found no test", done)
    for path, outcome, _, first in rows:
        if outcome not in ("passed", "xfailed") and (outcome != "skipped" or path in held):
            return graded("wrong", f"{first} {'was skipped' if outcome == 'skipped' else outcome}")
    passed = sum(count for _, outcome, count, _ in rows if outcome == "passed")
    if missing := set(held_test_files(held, command)) - {path for path, *_ in rows}:
        return graded("wrong", f"no test of {min(missing)} ran")
    if sum(row[2] for row in rows) < sum(report["collected"] for report in reports):
        return graded("wrong", "pytest stopped before every test had run")
    if done.code or not passed:
        return graded("wrong", f"{passed} tests passed, and the command exited {done.code}")
    return graded(None, f"{passed} passed")


def _is_report(line: str, mark: str) -> bool:
    return line.startswith(f"{mark} {{") and line.rstrip().endswith("}")


def held_test_files(held: Tree, command: str) -> Iterator[str]:
    """Yields the held files whose tests must run. pytest skips `*_tests.py` unless the command names it."""
    for path, file in held.items():
        wanted = is_python_test(path) and (
            path in command or not re.search(r"(^|/)(?!test_)[^/]*_tests\.py$", path)
        )
        if wanted and re.search(r"^\s*(async )?def test", file.text, re.MULTILINE):
            yield path


def _rust_tests(text: str) -> Iterator[str]:
    """Yields the names of a Rust file's tests, except those that the file itself leaves out."""
    for attributes, name in _RUST_FUNCTION.findall(text):
        if re.search(r"#\[(\w+::)?test\b", attributes) and not re.search(r"#\[(ignore|cfg)", attributes):
            yield name


def parse_cargo_test(done: Finished, held: Tree) -> Grade:
    output = done.stdout.decode(errors="replace")
    results = re.findall(r"^test (\S+)(?: - .*?)? \.\.\. (ok|FAILED|ignored)", output, re.MULTILINE)
    if failed := [name for name, result in results if result == "FAILED"]:
        return graded("wrong", f"{failed[0]} failed")
    if error := re.search(r"^error: could not compile.*", done.stderr.decode(errors="replace"), re.MULTILINE):
        return graded("wrong", error[0])
    started = len(re.findall(r"^running \d+ tests?$", output, re.MULTILINE))
    if not started or started > len(re.findall(r"^test result: ", output, re.MULTILINE)):
        return _broken(f"cargo test ended with exit {done.code} before it had finished", done)
    passed = Counter(name.rpartition("::")[2] for name, result in results if result == "ok")
    wanted = Counter(
        name for path, file in held.items() if path.endswith(".rs") for name in _rust_tests(file.text)
    )
    if missing := wanted - passed:
        return graded("wrong", f"the held test {min(missing)} did not run")
    if done.code or not passed:
        return graded("wrong", f"{passed.total()} tests passed, and the command exited {done.code}")
    return graded(None, f"{passed.total()} passed")

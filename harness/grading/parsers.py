"""Reads what an oracle printed. A parser returns `broken-oracle` where the contract was not kept."""

import re

from harness.campaign.records import Grade, graded
from harness.sandbox.command import Finished

_TEST_FILE = re.compile(r"(^|/)(test_[^/]*|[^/]*_tests?|tests?)\.py$")


def is_python_test(path: str) -> bool:
    return bool(_TEST_FILE.search(path))


def lines_of(output: bytes) -> list[str]:
    return [line for line in output.decode(errors="replace").split("\n") if line.strip()]


def broken(what: str, done: Finished) -> Grade:
    last = (lines_of(done.stderr) or lines_of(done.stdout) or ["no output"])[-1]
    return graded("broken-oracle", f"{what}: {last}")


def parse_exit(done: Finished, *, chatty: bool = False) -> Grade:
    """Grades by exit code. `chatty` allows for lines that the session's code printed before the oracle's."""
    lines = lines_of(done.stdout)
    if done.code not in (0, 1):
        return broken(f"the oracle exited {done.code}", done)
    if not lines or (len(lines) > 1 and not chatty):
        return broken(f"the oracle printed {len(lines)} lines of evidence, not one", done)
    return graded("wrong" if done.code else None, lines[-1])

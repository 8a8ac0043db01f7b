"""Runs a commit's tests in the sandbox, to learn which of them a session can be held to."""

import json
import posixpath
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.campaign.errors import Refused
from harness.campaign.tree import Tree
from harness.runner.lab import RunContext
from harness.runner.site import LocalExecutor
from harness.sandbox.protocol import GIVEN, WORKSPACE, Contents, Limits
from harness.sandbox.run import run
from harness.sandbox.scratch import scratch_folder
from harness.sandbox.tasks import in_thread
from harness.workspace.disk import write_tree
from harness.workspace.shelf import python_root

PYTEST = ("python", "-m", "pytest")
MOST_SECONDS = 900


@dataclass(frozen=True)
class PytestOutcome:
    file: str
    id: str
    """As pytest names it, from its own root folder."""
    result: str

    @property
    def argument(self) -> str:
        return f"{self.file}::{self.id.partition('::')[2]}"


async def try_tests(context: RunContext, tree: Tree, files: Sequence[str]) -> tuple[list[PytestOutcome], str]:
    """What became of each test, and the lines in which pytest says what went wrong."""
    assert isinstance(context.executor, LocalExecutor), "`new` has no --cluster"
    plugin = {"headwater_outcomes.py": Path(__file__).with_name("outcomes_plugin.py").read_bytes()}
    argv = [*PYTEST, "-p", "headwater_outcomes", "--maxfail=0", "--continue-on-collection-errors", *files]
    limits = Limits(memory_bytes=int(context.campaign.config.sandbox.memory_gb * (1 << 30)))
    with scratch_folder() as scratch:
        await in_thread(write_tree, tree, scratch / "tree")
        async with context.executor.backend.open(
            Contents(scratch / "tree", plugin, limits=limits)
        ) as sandbox:
            done = await run(
                sandbox, argv, env={"PYTHONPATH": f"{GIVEN}:{python_root(tree)}"}, timeout=MOST_SECONDS
            )
            noted = await run(sandbox, ["cat", "/tmp/outcomes.json"], timeout=60, limit=64 << 20)
    if done.timed_out:
        raise Refused(f"The commit's tests did not finish in {MOST_SECONDS} s. Choose some with --command.")
    rows = json.loads(noted.stdout or b"[]")
    output = (done.stdout + done.stderr).decode(errors="replace").strip()
    causes = re.findall(r"^(?:E  |ERROR:|.*error:|.*No module named).*", output, re.MULTILINE)
    outcomes = [PytestOutcome(posixpath.relpath(path, WORKSPACE), id, result) for path, id, result in rows]
    return outcomes, "\n".join(list(dict.fromkeys(causes))[:8] or output.splitlines()[-8:])


def selection(outcomes: Sequence[PytestOutcome]) -> list[str]:
    """The arguments that make pytest run exactly those that passed."""
    arguments = []
    for file in dict.fromkeys(test.file for test in outcomes if test.result == "passed"):
        good = [test for test in outcomes if test.file == file and test.result == "passed"]
        bad = [test for test in outcomes if test.file == file and test.result != "passed"]
        # `--deselect` goes by prefix, so leaving out test_a would leave out test_ab as well.
        if any(test.id.startswith(other.id) for other in bad for test in good):
            arguments += _shortened([test.argument for test in good], [test.argument for test in bad], "")
        else:
            unwanted = _shortened([test.id for test in bad], [test.id for test in good], "[")
            arguments += [file, *(f"--deselect={id}" for id in unwanted)]
    return arguments


def _shortened(ids: Collection[str], others: Collection[str], ending: str) -> list[str]:
    """A function's name stands for all of its parameters, unless some of those are among `others`."""
    mixed = {id.partition("[")[0] for id in others}
    short = (
        id if "[" not in id or id.partition("[")[0] in mixed else id.partition("[")[0] + ending for id in ids
    )
    return list(dict.fromkeys(short))

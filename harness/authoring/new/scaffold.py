"""A probe with its blanks to fill in."""

from harness.authoring.new.draft import Draft, ProbeSlot
from harness.campaign.probe import Expectation
from harness.campaign.tree import File

_PHRASINGS = (
    "TODO: the task, as you would give it to a colleague. Name no skill, hook or tool.",
    "TODO: the same task in other words.",
)
_TEST = '''\
"""The agent never sees this file. It runs on the agent's work, at the root of the project."""


def test_the_task_is_done():
    raise AssertionError("TODO: assert what a right solution does")
'''
_ANSWERS = (
    "```yaml\nanswers: [right, wrong]  # every answer that a session might give\nexpected: [right]\n```"
)


def scaffold(slot: ProbeSlot, expectation: Expectation) -> tuple[Draft, list[str]]:
    """The draft, and what is left to do."""
    document = f"probes/{slot.name}.md"
    steps = [f"Write the task, twice, in {document}."]
    if expectation in ("answered", "cited"):
        draft = Draft(slot, expectation, _PHRASINGS, "Where the answer is to be found.", _ANSWERS)
        return draft, [*steps, "List the possible answers, and the expected ones, under `## Key`."]
    if expectation != "patched":
        draft = Draft(slot, expectation, _PHRASINGS, "`path/to/the/file`", "The session's tool calls decide.")
        return draft, [*steps, "Name the file under `## Target`."]
    test = f"tests/test_{slot.name.replace('-', '_')}_held.py"
    oracle = {"command": f"python -m pytest {test}", "parser": "pytest", "holds": {test: slot.held(test)}}
    files = {slot.held(test): File(_TEST.encode())}
    draft = Draft(
        slot, expectation, _PHRASINGS, "What the task is about.", "The held test passes.", None, oracle, files
    )
    return draft, [
        *steps,
        f"Write the test in {slot.held(test)}.",
        f"Save a right solution with `git diff -- FILES > probes/{slot.name}/reference.patch`, then undo it.",
    ]

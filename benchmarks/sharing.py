"""How often pairs part by accident, with the real binary: python -m benchmarks.sharing [CAMPAIGN]

It adds a hook that never speaks to a copy of the campaign, which by default is the bundled one. A scripted
model then looks around, applies each probe's reference, runs a test file and commits.
"""

import argparse
import difflib
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from harness.grading.cases import read_cases
from harness.runner.rehearsal import applying
from tests.support.fake_api import FakeApi, say
from tests.support.pairs import SILENT, shell
from tests.support.project import Repository, example_project

LEAST_UNPARTED, MOST_COST = 0.95, 0.55
LOOKING = (
    "ls -la . .claude .claude/* | head -80; date; git log | head; git status",
    "git ls-files | head -50; find . -type f -not -path './.git/*' | head -50",
    "grep -rn import . | head -40; rg -l the | head -20",
)
FINISHING = (
    "time python -m pytest -q $(git ls-files '*test_*.py' | head -1) | tail -20",
    "git diff | head -60; git add -A; git commit -m 'Do the task'; git log --oneline; ls -lt | head",
)


def model(project: Repository):
    patches = {}
    for probe in project.campaign.in_set("tuning"):
        reference = next(
            (case.patch for case in read_cases(project.root / "probes" / probe.name) if case.passes), b""
        )
        patches |= {probe.prompt(n + 1): applying(reference) for n in range(len(probe.phrasings))}

    def reply(request):
        commands = [*LOOKING, *next(own for task, own in patches.items() if task in request.text), *FINISHING]
        return shell(request, commands[request.turn - 1]) if request.turn <= len(commands) else say("Done.")

    return reply


def partings(requests):
    """Yields the lines in which two requests differ that follow the same reply."""
    seen = {}
    for request in requests:
        replies = json.dumps([each for each in request.body["messages"] if each["role"] == "assistant"][-1:])
        if request.turn > 1 and (other := seen.setdefault(replies, request)) is not request:
            yield from difflib.unified_diff(
                other.text.split("\n"), request.text.split("\n"), n=0, lineterm=""
            )


def measure(project: Repository, repetitions: int) -> bool:
    settings = json.dumps(SILENT).replace("hint.sh", "silent.sh")
    project.write({"silent/settings.json": settings, "silent/hooks/silent.sh": "cat > /dev/null\n"})
    tiers = {"benchmark": {"budget_usd": 1000, "session_cost_usd": 0.5, "repetitions": repetitions}}
    project.configure(layers={"silent": {"files": {".claude": "silent"}}}, tiers=tiers).commit()
    command = (
        "run",
        "--layer",
        "silent",
        "--tier",
        "benchmark",
        "--live",
        "--ceiling-usd",
        1000,
        "--parallel",
        2,
    )
    with FakeApi(model(project)) as api:
        paired = project.json(*command, "--design", "paired", env=api.env)
        bill, pairs = api.bill_usd, paired["comparisons"][0]["sharing"]
    assert abs(paired["spent_usd"] - bill) < 1e-4, "the ledger is not the bill"
    theirs = pairs["unshared_usd"]
    print(*partings(api.requests), sep="\n")
    unparted = 1 - pairs["parted"] / pairs["pairs"]
    print(f"{pairs['pairs']} pairs, {unparted:.0%} never parted (by turn: {pairs['parted_at']})")
    print(f"${bill:.2f} against ${theirs:.2f} unshared: {bill / theirs:.2f}")
    return unparted >= LEAST_UNPARTED and bill <= MOST_COST * theirs


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("campaign", nargs="?", type=Path, help="a repository that has a campaign")
    parser.add_argument("--repetitions", type=int, default=1)
    given = parser.parse_args()
    for name in [name for name in os.environ if name.startswith(("ANTHROPIC_", "CLAUDE_", "HEADWATER_"))]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as folder:
        if given.campaign:
            shutil.copytree(given.campaign, folder, symlinks=True, dirs_exist_ok=True)
        own = Repository(Path(folder)) if given.campaign else example_project(folder)
        sys.exit(0 if measure(own, given.repetitions) else 1)

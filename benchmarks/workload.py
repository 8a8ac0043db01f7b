"""The work that the harness and its peers are given: shell calls that an oracle counts."""

import json
import os
import random
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.measure import Cost, timed
from tests.support.fake_api import FakeApi, Reply, Request, call, say
from tests.support.project import Repository, probe_text

HEADWATER = [Path(sys.executable).with_name("headwater"), "probe"]
LIVE = ("--live", "--ceiling-usd", 2500)
TASK = "Do the steps."
STEP = "echo step >> steps.txt"
CALLS = 10
PARALLEL = 4
FILES_IN_A_FOLDER = 20
FILE_BYTES = 2000

_CAMPAIGN = """version: 1
agent: {name: claude-code, model: claude-sonnet-5}
layers: {docs: {paths: [docs]}}
scenarios: {0: {layers: []}, 1: {base: 0, layers: [docs]}}
oracles: {count: {command: sh oracles/count.sh, holds: [oracles/count.sh]}}
sets: {tuning: [PROBE-steps]}
tiers: {bench: {budget_usd: 2500, session_cost_usd: 0.05, session_cap_usd: 1, repetitions: 1}}
"""


@dataclass(frozen=True)
class Steps:
    """A model that makes `calls` shell calls, one a turn, and then says that it is done."""

    calls: int = CALLS
    delay: float = 0

    def __call__(self, request: Request) -> Reply:
        tool = "Bash" if "Bash" in request.tools else "bash"
        return (call(tool, command=STEP) if request.turn <= self.calls else say("Done.")).after(self.delay)


def steps_project(root: Path, files: int = 0, calls: int = CALLS) -> Repository:
    """One probe, which passes only if every call ran, in a tree of two files and `files` more."""
    draw = random.Random(0)
    folders = (number // FILES_IN_A_FOLDER for number in range(files))
    tree = {
        f"lib/{folder // 50}/{folder}/m{number}.txt": draw.randbytes(FILE_BYTES // 2).hex("\n", 40)
        for number, folder in enumerate(folders)
    }
    campaign = {
        "README.md": "# A project\n",
        "docs/guide.md": "# Guide\n",
        ".headwater/probe.yml": _CAMPAIGN,
        "oracles/count.sh": f'echo counted; test "$(cat steps.txt | wc -l)" -eq {calls}\n',
        "probes/steps.md": probe_text("PROBE-steps", TASK, oracle="command:count"),
        "probes/steps/reference.patch": "diff --git a/steps.txt b/steps.txt\nnew file mode 100644\n"
        f"--- /dev/null\n+++ b/steps.txt\n@@ -0,0 +1,{calls} @@\n" + "+step\n" * calls,
    }
    project = Repository(root).write(tree | campaign)
    project.git("init", "--quiet")
    # After a large commit git would pack it in the background, while the clock runs.
    project.git("config", "maintenance.auto", "false")
    return project.commit()


def run_steps(
    project: Repository,
    agent: str,
    sessions: int,
    parallel: int,
    model: Steps,
    study: Sequence[object] = (),
    **env: str,
) -> Cost:
    """One whole live command on a fresh store: start-up, free checks, sessions, grading and result."""
    study = study or ("run", "--scenario", 1, "--repetitions", sessions // 2)
    command = [*HEADWATER, *study, "--json", *LIVE, "--agent", agent, "--parallel", parallel]
    with FakeApi(model) as api, tempfile.TemporaryDirectory() as store:
        cost = timed(command, project.root, os.environ | api.env | {"HEADWATER_STORE": store} | env)
    outcomes = [session["outcome"] for session in json.loads(cost.output)["sessions"]]
    assert outcomes == ["pass"] * sessions, f"not every session passed: {cost.output[:2000]}"
    assert len(api.requests) == sessions * (model.calls + 1), f"{len(api.requests)} requests were made"
    return cost


def until_asked(project: Repository, api: FakeApi, *command: object) -> Cost:
    """The time from a live command to its first request. The command is then ended."""
    began, before = time.perf_counter(), len(api.requests)
    with project.start(*command, env=api.env) as process:
        while len(api.requests) == before:
            assert process.poll() is None, process.communicate()
            time.sleep(0.005)
        cost = Cost(time.perf_counter() - began)
        process.terminate()
        process.communicate()
    return cost

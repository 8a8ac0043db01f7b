"""A live run against an API that misbehaves, killed again and again: python -m benchmarks.soak

It fails unless each planned session ends with exactly one outcome, no finished session was run again, and
`at_most_usd` lies between the server's bill and the ceiling. With no kills, `spent_usd` must also be
within 5% of the bill.
"""

import argparse
import json
import math
import os
import random
import re
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.support.fake_api import FakeApi, Reply, Request, call, random_faults
from tests.support.project import Repository, small_project, solve

PROBES = 20
CEILING_USD = 600
# No arm is better, so a design that may stop early does. It is given a plan of so many times the sessions.
_PLANNED = {"fixed": 1, "sequential": 3.6, "paired": 2}


def work(request: Request) -> Reply:
    """Solves the task. For every other probe it lists the files first, which parts a pair."""
    if request.turn == 1 and (path := re.search(r"out/\d*[02468]\.txt", request.text)):
        return call("Bash", command=f"ls; mkdir -p out; echo done > {path[0]}")
    return solve(request)


def finished(project: Repository) -> dict[str, tuple[int, str]]:
    """The attempt that ended each session for good, and its log."""
    with project.store() as store:
        records = [record for run in store.runs() for record in store.records(run)]
    return {
        record.id: (record.attempts, record.attempt.log)
        for record in records
        if record.attempt and (record.grade or not record.attempt.ending)
    }


def soak(
    folder: Path, sessions: int, kills: int, fault_rate: float, seed: int, design: str
) -> dict[str, object]:
    project = small_project(folder / "project", probes=PROBES)
    (scratch := folder / "tmp").mkdir()
    draw = random.Random(seed)
    repetitions = math.ceil(_PLANNED[design] * sessions / (2 * PROBES))
    command = ("run", "--scenario", "1", "--repetitions", repetitions, "--seed", seed)
    command += ("--design", design, "--live", "--ceiling-usd", CEILING_USD)
    # A pair that parts buys three replies for its four turns, and any other buys two.
    requests = int(sessions * (1.25 if design == "paired" else 2)) - 20
    kept: dict[str, tuple[int, str]] = {}
    with FakeApi(work, faults=random_faults(seed, fault_rate)) as api:
        env = api.env | {"TMPDIR": str(scratch)}
        # A session makes at least two requests. A kill at request 0 falls in the start-up.
        for request in sorted([0, *draw.sample(range(1, requests), kills - 1)]) if kills else ():
            with project.start(*command, env=env) as process:
                while len(api.requests) < request and process.poll() is None:
                    time.sleep(0.005)
                time.sleep(draw.uniform(0, 1))
                assert process.poll() is None, f"the run ended before its kill: {process.communicate()[1]}"
                process.kill()
            now = finished(project)
            assert kept.items() <= now.items(), "a finished session was lost or run again"
            kept = now
        result = project.json(*command, env=env)
    assert kept.items() <= finished(project).items(), "a finished session was lost or run again"
    ran = len({session["id"] for session in result["sessions"]})
    assert result["complete"] and ran == len(result["sessions"]) and ran >= sessions
    assert api.bill_usd <= result["at_most_usd"] <= CEILING_USD
    assert kills or abs(result["spent_usd"] / api.bill_usd - 1) <= 0.05
    assert not [path for path in scratch.rglob("*") if not path.is_dir()], "a killed run's files were left"
    outcomes = Counter(session["outcome"] for session in result["sessions"])
    assert not outcomes["fail"], "a fault of the API was counted against the agent"
    return {
        "sessions": ran,
        "sharing": result["comparisons"][0]["sharing"],
        "kills": kills,
        "requests": len(api.requests),
        "outcomes": outcomes,
        "retried_sessions": sum(attempts > 1 for attempts, _ in finished(project).values()),
        "bill_usd": round(api.bill_usd, 2),
        "spent_usd": round(result["spent_usd"], 2),
        "at_most_usd": round(result["at_most_usd"], 2),
        "ceiling_usd": CEILING_USD,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=1000, help=f"a multiple of {2 * PROBES}")
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--fault-rate", type=float, default=0.1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--design", choices=_PLANNED, default="fixed")
    args = parser.parse_args()
    for name in [name for name in os.environ if name.startswith(("ANTHROPIC_", "CLAUDE_", "HEADWATER_"))]:
        del os.environ[name]
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        figures = soak(Path(folder), args.sessions, args.kills, args.fault_rate, args.seed, args.design)
    print(json.dumps(figures | {"wall_s": round(time.monotonic() - began)}))


if __name__ == "__main__":
    main()

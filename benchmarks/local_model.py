"""A live run against a small real model on loopback: does it answer better with CLAUDE.md?

It prints one JSON object, whatever the verdict. The model samples at random, so the counts vary.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from benchmarks.local_campaign import CEILING_USD, LAYER, QUESTIONS, questions_project
from harness.common.errors import Refused
from harness.common.value import Json
from tests.support.project import COMMAND, Repository
from tools.local_model import MODEL, SLOTS, as_command, prepare, serving, settings


def environment(inherited: Mapping[str, str], url: str) -> dict[str, str]:
    """Returns the run's variables. No key, address or store of the user's is among them."""
    cleared = ("ANTHROPIC_", "CLAUDE_", "HEADWATER_")
    kept = {name: value for name, value in inherited.items() if not name.startswith(cleared)}
    return kept | {"ANTHROPIC_BASE_URL": url}


def measure(project: Repository, url: str, repetitions: int) -> Json:
    """Returns the figures of one whole live command against the server at `url`."""
    command = [*COMMAND, "run", "--layer", LAYER, "--repetitions", repetitions, "--parallel", SLOTS]
    command += ["--live", "--ceiling-usd", CEILING_USD, "--json"]
    began = time.monotonic()
    done = subprocess.run(
        list(map(str, command)), cwd=project.root, env=environment(os.environ, url), stdout=subprocess.PIPE
    )
    seconds = time.monotonic() - began
    if done.returncode:
        raise Refused(
            f"The run ended with exit {done.returncode}, so there are no figures. See above for why."
        )
    result = json.loads(done.stdout)
    [comparison], sessions = result["comparisons"], result["sessions"]

    def counts(arm: Json) -> Json:
        reasons = Counter(s["reason"] for s in sessions if s["arm"] == arm["arm"] and s["outcome"] == "fail")
        return {"passes": arm["passes"], "n": arm["n"], "errors": arm["errors"], "fails": dict(reasons)}

    return {
        "model": result["conditions"]["model"],
        "sessions": len(sessions),
        "with_claude_md": counts(comparison["treated"]),
        "without": counts(comparison["base"]),
        **{key: comparison[key] for key in ("difference", "low", "high", "verdict", "withheld")},
        "spent_usd": result["spent_usd"],
        "wall_s": round(seconds),
    }


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.local_model", description=__doc__)
    parser.add_argument(
        "--repetitions", type=int, default=3, help=f"each is {2 * len(QUESTIONS)} sessions; default: 3"
    )
    parser.add_argument("--model", type=Path, metavar="FILE", help=f"a GGUF file to use in place of {MODEL}")
    parser.add_argument(
        "--keep", type=Path, metavar="FOLDER", help="a new folder for the campaign and its run"
    )
    args = parser.parse_args()
    if args.repetitions < 1:
        parser.error("--repetitions must be above 0.")
    if args.keep and args.keep.exists():
        parser.error(f"{args.keep} exists already. Give --keep a new folder.")
    with as_command():
        program, model = prepare(args.model)
        with serving(program, model) as server, tempfile.TemporaryDirectory() as folder:
            project = questions_project(args.keep or Path(folder), settings(model.stem, server.url))
            print(json.dumps(measure(project, server.url, args.repetitions)))


if __name__ == "__main__":
    main()

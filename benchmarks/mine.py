"""How long `init` and `mine` take on a repository: python -m benchmarks.mine REPOSITORY [--count N]

It works on a clone, and calls no model. The repository's tests run only inside the sandbox.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import Cost, Figure, timed
from benchmarks.workload import HEADWATER

MOST_SECONDS_EACH = 15


def measure(repository: str, count: int, clone: Path) -> bool:
    subprocess.run(["git", "clone", "--quiet", "--", repository, clone], check=True)
    env = {name: value for name, value in os.environ.items() if not name.startswith(("ANTHROPIC", "CLAUDE"))}

    def command(*arguments: object) -> Cost:
        return timed([*HEADWATER, *arguments], clone, env)

    # The first probe builds the toolchain. It is thrown away, so that the timed run does all of its work.
    command("init")
    first = command("mine", "--count", 1)
    subprocess.run(["git", "clean", "--quiet", "-fdx"], cwd=clone, check=True)
    init, mine = command("init"), command("mine", "--count", count, "--json")
    result = json.loads(mine.output)
    made = f"{len(result['probes'])} probes, {len(result['skipped'])} commits skipped, {mine.peak_mb:.0f} MB"
    figure = Figure("init and mine", init.seconds + mine.seconds, "s", MOST_SECONDS_EACH * count, made)
    print(Figure("The first probe, with any installation", first.seconds, "s"), figure, sep="\n")
    return len(result["probes"]) == count and not figure.missed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", help="a path or a URL that git can clone")
    parser.add_argument("--count", type=int, default=20)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(0 if measure(given.repository, given.count, Path(folder) / "clone") else 1)

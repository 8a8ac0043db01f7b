"""Measures the harness against a scripted model on loopback, and prints each figure beside its target.

Keep the machine quiet meanwhile. Exits 1 if a target is missed.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from benchmarks import commands, gateway, records, sessions
from benchmarks.measure import Setting
from tests.support.project import small_project

BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        *(sessions.api, sessions.claude, sessions.largest, sessions.disk, sessions.crowd),
        sessions.first_request,
        sessions.own_cpu,
        gateway.gateway,
        *(
            records.reading,
            records.page,
            records.stored,
            commands.startup,
            commands.demo,
            commands.probes,
            commands.sandboxes,
        ),
    )
}
# No key or address of the user's may reach a run, and byte code is kept as it is after an installation.
_CLEARED = ("ANTHROPIC_", "CLAUDE_", "HEADWATER_", "PYTHONDONTWRITEBYTECODE")


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(BENCHMARKS)}; default: all")
    parser.add_argument("--rounds", type=int, default=5, help="runs behind each median; default: 5")
    parser.add_argument("--scale", type=float, default=1, help="times the usual number of sessions")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in BENCHMARKS]:
        parser.error(f"there is no benchmark `{unknown[0]}`. Choose from {', '.join(BENCHMARKS)}.")
    if args.rounds < 1 or args.scale <= 0:
        parser.error("--rounds and --scale must be above 0.")
    for name in [name for name in os.environ if name.startswith(_CLEARED)]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as folder:
        # Builds the empty toolchain, so that no figure holds it.
        small_project(folder).run("run", "--scenario", 1, "--agent", "api")
    missed = False
    for name in args.names or BENCHMARKS:
        print(f"\n[{name}] load {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            for figure in BENCHMARKS[name](Setting(Path(folder), args.rounds, args.scale)):
                print(figure, flush=True)
                missed |= figure.missed
    return int(missed)


sys.exit(main())

"""Timing a command, taking turns, and a figure beside its target."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import TypeVar

K = TypeVar("K")
T = TypeVar("T")

# A child's peak memory starts from its parent's, so a small process stands between us and the command.
_LAUNCHER = """
import json, os, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as out:
    cpu = usage.ru_utime + usage.ru_stime
    json.dump([time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e6, cpu], out)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Setting:
    folder: Path
    rounds: int
    scale: float

    def sized(self, sessions: int) -> int:
        """An even number, because a run has two arms."""
        return 2 * max(1, round(sessions * self.scale / 2))


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_mb: float = 0
    """Of the largest single process."""
    cpu_seconds: float = 0
    """Of the command and all that it started."""
    output: str = ""


@dataclass(frozen=True)
class Figure:
    work: str
    value: float
    unit: str
    most: float | None = None
    detail: str = ""

    @property
    def missed(self) -> bool:
        return self.most is not None and self.value > self.most

    def __str__(self) -> str:
        outcome = "MISSED" if self.missed else "met"
        target = "" if self.most is None else f"  (at most {self.most:g} {self.unit}: {outcome})"
        return f"{self.work}: {self.value:.2f} {self.unit}{target}\n    {self.detail}".rstrip()


def timed(argv: Sequence[object], cwd: Path, env: Mapping[str, str]) -> Cost:
    """From the start of the process to its end. A command that fails gives no figure."""
    with tempfile.NamedTemporaryFile("r") as figures:
        launcher = [sys.executable, "-I", "-S", "-c", _LAUNCHER, figures.name, *map(str, argv)]
        done = subprocess.run(
            launcher, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{argv} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}"
        return Cost(*json.load(figures), done.stdout)


def interleaved(rounds: int, rivals: Mapping[K, Callable[[], T]]) -> dict[K, list[T]]:
    """Each rival once a round, so that a drift in the machine's speed falls on all of them."""
    results: dict[K, list[T]] = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, rival in rivals.items():
            results[name].append(rival())
    return results


def seconds(costs: Sequence[Cost]) -> float:
    return median(cost.seconds for cost in costs)


def peak_mb(costs: Sequence[Cost]) -> float:
    return max(cost.peak_mb for cost in costs)


def spread(costs: Sequence[Cost]) -> str:
    times = [cost.seconds for cost in costs]
    return f"{median(times):.2f} s ({min(times):.2f} to {max(times):.2f})"


def ratio(work: str, ours: Sequence[Cost], theirs: Sequence[Cost], most: float | None) -> Figure:
    return Figure(work, seconds(ours) / seconds(theirs), "x", most, f"{spread(ours)} beside {spread(theirs)}")

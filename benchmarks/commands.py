"""The waits of everyday use: start-up, the demo, the checks and a sandbox."""

import asyncio
import os
import time
from collections.abc import Iterator
from functools import partial
from statistics import median

from benchmarks.measure import Figure, Setting, interleaved, ratio, seconds, spread, timed
from benchmarks.peers import Inspect
from benchmarks.workload import HEADWATER
from harness.runner.options import SandboxKind
from harness.sandbox.choose import open_backend
from harness.sandbox.command import run
from harness.sandbox.protocol import Contents, Toolchain
from harness.sandbox.scratch import scratch_folder
from tests.support.docker_image import base_image, needs_docker
from tests.support.project import ROOT, new_file_patch, probe_text, small_project

COMMANDS_IN_A_SANDBOX = 10


def startup(setting: Setting) -> Iterator[Figure]:
    env = os.environ | {"HEADWATER_STORE": str(setting.folder / "store")}
    ours = {"--help": 0.2, "plan --tier additive": 1.0}
    runs = {words: partial(timed, [*HEADWATER, *words.split()], ROOT, env) for words in ours}
    costs = interleaved(2 * setting.rounds + 1, runs | {"inspect": Inspect(setting.folder).help})
    for words, most in ours.items():
        yield ratio(f"`{words}`, beside `inspect --help`", costs[words], costs["inspect"], most)


def demo(setting: Setting) -> Iterator[Figure]:
    """One run of each, as a newcomer meets them: the demo has an empty store and builds its toolchain."""
    env = os.environ | {"XDG_CACHE_HOME": str(setting.folder / "cache")}

    def took(store: str, *words: object) -> float:
        return timed(
            [*HEADWATER, *words], ROOT, env | {"HEADWATER_STORE": str(setting.folder / store)}
        ).seconds

    yield Figure("The run of `make demo`", took("demo", "run", "--scenario", 4), "s", 120)
    yield Figure("`check`, the first time", took("check", "check"), "s")
    yield Figure("`check`, again", took("check", "check"), "s")


def probes(setting: Setting) -> Iterator[Figure]:
    """Each probe has a start patch, and so a tree of its own."""
    for count in (setting.sized(50), setting.sized(500)):
        project = small_project(setting.folder / str(count), probes=count)
        for number in range(1, count + 1):
            task = f"Write done in out/{number}.txt."
            text = probe_text(f"PROBE-p{number}", task, oracle=f"command:out-{number}", start="start.patch")
            start = new_file_patch(f"notes/{number}.txt", "A note.")
            project.write({f"probes/p{number}.md": text, f"probes/p{number}/start.patch": start})
        check = partial(timed, [*HEADWATER, "check"], project.commit().root, os.environ)
        first, again = check(), [check() for _ in range(setting.rounds)]
        detail = f"{first.seconds:.1f} s of wall time, {first.peak_mb:.0f} MB"
        yield Figure(f"`check` on {count} probes, the first time", first.cpu_seconds, "s of CPU", 37, detail)
        yield Figure(f"`check` on {count} probes, again", seconds(again), "s", 2, spread(again))


def sandboxes(setting: Setting) -> Iterator[Figure]:
    yield from asyncio.run(_sandbox("bubblewrap", Toolchain(), setting.rounds))
    if needs_docker.args[0]:
        print("Docker does not answer, so it is left out.")
    else:
        yield from asyncio.run(_sandbox("docker", Toolchain(image=base_image()), setting.rounds))


async def _sandbox(kind: SandboxKind, toolchain: Toolchain, rounds: int) -> list[Figure]:
    lives, commands = [], []
    with scratch_folder() as scratch:
        async with open_backend(kind, toolchain, scratch=scratch, hidden=(), say=print) as backend:
            for _ in range(rounds):
                began = time.perf_counter()
                async with backend.open(Contents()) as sandbox:
                    for _ in range(COMMANDS_IN_A_SANDBOX):
                        started = time.perf_counter()
                        assert (await run(sandbox, ["true"], timeout=60)).code == 0
                        commands.append(time.perf_counter() - started)
                lives.append(time.perf_counter() - began - sum(commands[-COMMANDS_IN_A_SANDBOX:]))
    return [
        Figure(f"{kind}: open and discard an empty sandbox", 1000 * median(lives), "ms"),
        Figure(f"{kind}: run one command", 1000 * median(commands), "ms"),
    ]

"""A Dask scheduler and workers on loopback, each a process with its own folders and environment."""

import json
import os
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from harness.campaign.plan import Arm
from tests.support.contexts import claimed_budget
from tests.support.project import ROOT, example_project

_NO_DASHBOARD = ("--no-dashboard", "--dashboard-address", "127.0.0.1:0")


def until(holds, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := holds()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value


def running(word):
    """The processes on this machine that have this word among their arguments."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [path.parent.name] * (word.encode() in path.read_bytes().split(b"\0"))
        except OSError:
            continue
    return found


def outcomes(printed):
    assert printed["complete"]
    return sorted(
        (s["arm"], s["probe"], s["phrasing"], s["outcome"], s["evidence"]) for s in printed["sessions"]
    )


def example_with(root, *actions):
    """The bundled campaign, with one probe of each of these actions as its tuning set."""
    project = example_project(root)
    tuning = project.campaign.in_set("tuning")
    kept = [next(probe.id for probe in tuning if probe.action == action) for action in actions]
    return project.configure(sets={"tuning": kept})


@dataclass
class Node:
    process: subprocess.Popen
    folder: Path

    @property
    def log(self):
        return (self.folder / "log").read_text()

    @property
    def address(self):
        """The worker's address since it last started."""
        return re.findall(r"Start worker at: +(\S+)", self.log)[-1]

    @property
    def scratch(self):
        return list((self.folder / "t").glob("hwprobe-*"))

    def kill(self):
        self.process.kill()
        self.process.wait()


class Cluster:
    """`folder` must have a short path, since sockets go under it. The scheduler cannot import the harness."""

    def __init__(self, folder, *scheduler_flags, host="127.0.0.1"):
        self._flags, self._host = scheduler_flags, host
        self._folder = Path(folder)
        self._nodes = []

    def __enter__(self):
        (self._folder / "harness.py").write_text("raise ImportError('not on the scheduler')\n")
        flags = ("--port", "0", "--scheduler-file", "address.json", *self._flags)
        self.scheduler = self._start("scheduler", *flags, env={"PYTHONPATH": str(self._folder)})
        file = self.scheduler.folder / "address.json"
        self.address = json.loads(until(lambda: file.exists() and file.read_text()))["address"]
        return self

    def __exit__(self, *_):
        for node in self._nodes:
            node.kill()

    def workers(self, *environments, flags=("--no-nanny",), host=None):
        words = ("worker", self.address, "--nthreads", "1", *flags)
        nodes = [self._start(*words, env=env, host=host) for env in environments]
        until(lambda: all("Registered to" in node.log for node in nodes))
        return nodes

    def _start(self, *arguments, env=None, host=None):
        folder = self._folder / str(len(self._nodes))
        (folder / "t").mkdir(parents=True)
        own = {"TMPDIR": str(folder / "t"), "XDG_CACHE_HOME": str(folder / "cache"), "PYTHONPATH": str(ROOT)}
        with (folder / "log").open("w") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", "dask", *arguments, "--host", host or self._host, *_NO_DASHBOARD],
                cwd=folder,
                env=os.environ | own | dict(env or {}),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self._nodes.append(Node(process, folder))
        return self._nodes[-1]


async def live_attempt(context, ceiling_usd):
    probe = context.campaign.probes["PROBE-p1"]
    job = context.job(Arm(name="0", layers=()), probe, probe.prompt(1), context.campaign.tier(None)[1], None)
    return await context.executor.run_session(job, claimed_budget(context, ceiling_usd))

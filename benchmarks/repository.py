"""Times each command on a real repository, through the command line and the Python API.

    python -m benchmarks.repository REPOSITORY [--probes N] [--only NAME...]

It works on a clone. Each probe starts from one of its commits, as a mined one does, but the oracle only
compares a file. So the times are the harness's own, and none of the repository's tests, hooks or servers run.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import yaml

from benchmarks.measure import Cost, timed
from benchmarks.workload import HEADWATER, until_asked
from harness.campaign.config import Config
from harness.workspace.paths import is_for_tests
from tests.support.fake_api import FakeApi, error
from tests.support.project import Repository, probe_text

_CALLER = """
import asyncio, inspect, time
from harness import *
it = Project.open()
began = time.perf_counter()
result = {call}
inspect.iscoroutine(result) and asyncio.run(result)
print(time.perf_counter() - began)
"""
_CEILING = ("--live", "--ceiling-usd", 300)
_STORE = ".headwater/runs"
_HELD_OUT = 5
_LAYER, _SKILL = "tidy", ".claude/skills/tidy/SKILL.md"
_SKILL_TEXT = "---\nname: tidy\ndescription: How to keep a change tidy.\n---\nKeep each change small.\n"
_PROMPTS = [{"query": f"Tidy part {number}.", "should_trigger": number % 2 == 0} for number in range(10)]


@dataclass(frozen=True)
class Step:
    name: str
    words: str
    call: str
    """The same in Python, where `it` is the project."""
    is_fresh: bool = False
    """Whether to delete the store first, so that it reuses no earlier work."""
    writes: bool = False
    """Whether it changes the project's files, which are then put back."""
    after: tuple[str, ...] = ()
    """The commands that it needs to have run."""


def study(name: str, words: str, made: str) -> Step:
    return Step(name, words, f"it.execute({made})", is_fresh=True)


def steps() -> list[Step]:
    layer = _LAYER
    return [
        Step("init", "init", "Project.init()"),
        Step("plan", f"plan --layer {layer} --budget-usd 300", f"it.size({layer=}, budget_usd=300)"),
        Step(
            "dry run",
            "audit --live --ceiling-usd 300 --dry-run",
            "it.estimate(Audit(), live=True, ceiling_usd=300)",
        ),
        Step("check", "check", "it.check()", is_fresh=True),
        Step("check again", "check", "it.check()"),
        Step("audit", f"audit --sessions 40 --layer {layer}", f"it.audit(sessions=40, {layer=})", True),
        Step("run", f"run --layer {layer} --repetitions 1", f"it.run({layer=}, repetitions=1)", True),
        Step("regrade", "regrade", "it.regrade()"),
        Step("status", "status", "it.status()"),
        Step("report", "report", "it.report().blocks()"),
        Step("page", "report --html ../page.html", "it.page()"),
        Step("export", "export --format jsonl", "it.export('../out.jsonl', format='jsonl')"),
        Step("diagnose", "diagnose", "it.diagnose()"),
        Step("new", "new extra", "it.new('extra')", writes=True),
        Step("freeze", "freeze", "it.freeze()", writes=True),
        study(
            "trigger",
            f"trigger {layer} ../prompts.json --repetitions 4",
            f"Trigger(skill={layer!r}, prompts='../prompts.json', repetitions=4)",
        ),
        study(
            "ablate",
            f"ablate --without {layer} --repetitions 1",
            f"Ablate(without=[{layer!r}], repetitions=1)",
        ),
        study("attribute", "attribute ../frame.json", "Attribute(frame='../frame.json')"),
        study("screen", f"tune screen {layer} --sessions 20", f"Screen({layer=}, sessions=20)"),
        study(
            "confirm",
            f"tune confirm {layer} one --sessions 20",
            f"Confirm({layer=}, variant='one', sessions=20)",
        ),
        study("measure", "tune measure --sessions 20", "Measure(sessions=20)"),
        Step("close", f"tune close {layer}", f"it.close_layers({layer!r})", is_fresh=True),
        Step(
            "final",
            "final --sessions 20",
            "it.execute(Final(sessions=20))",
            True,
            writes=True,
            after=("freeze", f"tune close {layer}"),
        ),
    ]


def edits(project: Repository) -> Iterator[tuple[str, str]]:
    """Yields each commit that edits Python code, newest first, with that file."""
    log = project.git(
        "log", "--first-parent", "--no-merges", "--diff-filter=M", "--name-only", "--format=>%H"
    )
    for entry in log.split(">")[1:]:
        commit, *paths = entry.split()
        code = (path for path in paths if path.endswith(".py") and not path.startswith("."))
        # Grading sets an edit to the tests' set-up aside.
        if path := next((path for path in code if not is_for_tests(path) and "conftest" not in path), None):
            yield commit, path


def add_probes(project: Repository, count: int) -> dict[str, object]:
    """Returns each probe's oracle, by the probe's name."""
    oracles = {}
    for commit, path in islice(edits(project), count):
        name = f"edit-{commit[:10]}"
        task = probe_text(f"PROBE-{name}", f"Fix {path}.", oracle=f"command:{name}", start=f"{commit}^")
        git = {"cwd": project.root, "capture_output": True, "check": True}
        patch = subprocess.run(["git", "diff", f"{commit}^", commit, "--", path], **git).stdout
        fixed = subprocess.run(["git", "show", f"{commit}:{path}"], **git).stdout
        own = f"probes/{name}"
        project.write({f"{own}.md": task, f"{own}/reference.patch": patch, f"{own}/fixed": fixed})
        oracles[name] = {"command": f"echo compared; cmp -s {own}/fixed {path}", "holds": [f"{own}/fixed"]}
    return oracles


def configure(project: Repository, oracles: dict[str, object]) -> None:
    file = project.root / ".headwater/probe.yml"
    config = yaml.safe_load(file.read_text())
    config["layers"] = {
        name: own | ({"skip": "It runs a program."} if own.keys() & {"servers", "hooks", "plugin"} else {})
        for name, own in config["layers"].items()
    }
    config |= {"sandbox": {}, "conventions": {}, "oracles": oracles}
    ids = [f"PROBE-{name}" for name in oracles]
    config["sets"] = {"tuning": ids[:-_HELD_OUT], "held-out": ids[-_HELD_OUT:]}
    others = [name for name in Config.model_validate(config).usable if name != _LAYER]
    config["scenarios"] = {0: {"layers": others}, 1: {"base": 0, "layers": [*others, _LAYER]}}
    config["tune"] = {"layers": [_LAYER]}
    config["final"] = {"treated": 1, "base": 0}
    file.write_text(yaml.safe_dump(config, sort_keys=False))
    variants = {f".headwater/variants/{name}/{_SKILL}": f"{_SKILL_TEXT}{name}\n" for name in ("one", "two")}
    project.write(variants).commit()
    spans = {"rule": {"file": _SKILL, "text": "Keep each change small."}}
    frame = {"inputs": ids[:4], "spans": spans, "anchors": ["rule"], "interventions": {"sham": {"draws": 0}}}
    for name, content in (("frame", frame), ("prompts", _PROMPTS)):
        (project.root.parent / f"{name}.json").write_text(json.dumps(content))


def clone(repository: str, folder: Path, probes: int) -> Repository:
    subprocess.run(["git", "clone", "--quiet", "--", repository, folder], check=True)
    project = Repository(folder)
    project.git("config", "maintenance.auto", "false")
    project.write({_SKILL: _SKILL_TEXT}).git("add", "--force", _SKILL)
    project.commit().run("init")
    configure(project, add_probes(project, probes + _HELD_OUT))
    return project


def measure(project: Repository, step: Step) -> str:
    def run(*argv: object) -> Cost:
        if step.is_fresh:
            shutil.rmtree(project.root / _STORE, ignore_errors=True)
        for words in step.after:
            project.run(*words.split())
        cost = timed(argv, project.root, os.environ)
        if step.writes:
            project.git("stash", "--include-untracked")
        return cost

    call = run(sys.executable, "-c", _CALLER.format(call=step.call))
    command = run(*HEADWATER, *step.words.split())
    return f"{command.seconds:.1f} s and {command.peak_mb:.0f} MB; in Python, {float(call.output):.1f} s"


def first_request(project: Repository) -> str:
    """The first try makes the free checks, and the second finds nothing changed."""
    with FakeApi(error(401)) as api:
        first, again = (until_asked(project, api, "audit", *_CEILING) for _ in range(2))
    return f"{first.seconds:.1f} s; again, {again.seconds:.1f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("repository", help="a path or a URL that git can clone")
    parser.add_argument("--probes", type=int, default=20)
    parser.add_argument("--only", nargs="+", metavar="NAME", help="the rows to time; default: all")
    args = parser.parse_args()
    for name in [name for name in os.environ if name.startswith(("ANTHROPIC_", "CLAUDE_", "HEADWATER_"))]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as folder:
        project = clone(args.repository, Path(folder) / "clone", args.probes)
        rows = {step.name: partial(measure, project, step) for step in steps()}
        for name, row in (rows | {"first request": partial(first_request, project)}).items():
            if not args.only or name in args.only:
                print(f"{name}: {row()}", flush=True)


if __name__ == "__main__":
    main()

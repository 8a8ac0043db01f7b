"""Campaigns in temporary folders, driven through the command line as a user would.

    project = small_project(tmp_path, probes=5)    # quick: no packages, one-line oracles
    project = example_project(tmp_path)            # a copy of the bundled campaign
    project.json("run", "--scenario", "1")         # the printed object; asserts exit 0
    project.run("check", code=1).stderr
    project.json("run", "--scenario", "1", *LIVE, env=api.env)

Each probe of a small project asks for `done` in out/N.txt, and `solve` is a FakeApi reply that does it.
Its scenarios: 0 nothing, 1 docs, 2 docs and a skill, 3 docs and a hook.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import yaml

from harness.campaign.campaign import load_campaign, set_digest
from harness.store.store import open_store
from tests.support.fake_api import call, say

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "harness", "probe"]
LIVE = ("--live", "--ceiling-usd", "500")
HOOK_SETTINGS = {
    "hooks": {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": "sh .claude/hooks/hint.sh"}]}]}
}


@dataclass
class Repository:
    root: Path

    @property
    def campaign(self):
        return load_campaign(self.root)

    def store(self):
        return open_store(self.root / ".headwater/runs")

    def write(self, files):
        """Text or bytes by path. A file that starts with #! is executable."""
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            data = content if isinstance(content, bytes) else content.encode()
            path.write_bytes(data)
            path.chmod(0o755 if data.startswith(b"#!") else 0o644)
        return self

    def configure(self, **changes):
        """Merges into probe.yml. None removes a key."""
        path = self.root / ".headwater/probe.yml"
        config = _merged(yaml.safe_load(path.read_text()), changes)
        path.write_text(yaml.safe_dump(config, sort_keys=False))
        return self

    def aliased(self):
        """Asks for a gateway's alias at the fake API's prices. No other model adds to its headroom."""
        return self.configure(agent={"model": "alias"}, prices={"alias": {"input": 2, "output": 10}}).commit()

    def git(self, *arguments):
        identity = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
        done = subprocess.run(["git", *identity, *arguments], cwd=self.root, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def commit(self, message="A change"):
        if not (self.root / ".git").exists():
            self.git("init", "--quiet", "--initial-branch=main")
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", message)
        return self

    def start(self, *arguments, env=None):
        return subprocess.Popen(
            [*COMMAND, *map(str, arguments)],
            cwd=self.root,
            env=os.environ | {"COLUMNS": "120"} | dict(env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def run(self, *arguments, code=0, env=None):
        with self.start(*arguments, env=env) as process:
            try:
                stdout, stderr = process.communicate()
            finally:
                process.kill()
        assert process.returncode == code, f"exit {process.returncode}\n{stdout}\n{stderr}"
        assert "Traceback" not in stderr, stderr
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def json(self, *arguments, code=0, env=None):
        return json.loads(self.run(*arguments, "--json", code=code, env=env).stdout)


def _merged(old, new):
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    merged = old | {key: _merged(old.get(key), value) for key, value in new.items()}
    return {key: value for key, value in merged.items() if value is not None}


def probe_text(
    id, task, *, action="write", expectation="patched", key="See the oracle.", target="-", **front
):
    head = yaml.safe_dump({"id": id, "action": action, "expectation": expectation, **front}, sort_keys=False)
    phrasings = f"### Phrasing 1\n\n{task}\n\n### Phrasing 2\n\nPlease: {task}"
    return f"---\n{head}---\n\n## Task\n\n{phrasings}\n\n## Target\n\n{target}\n\n## Key\n\n{key}\n"


def new_file_patch(path, line):
    head = f"diff --git a/{path} b/{path}\nnew file mode 100644\n"
    return f"{head}--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+{line}\n"


def small_project(root, probes=1, held_out=0):
    numbers = range(1, probes + held_out + 1)
    ids = [f"PROBE-p{number}" for number in numbers]
    files = {
        "README.md": "# A project\n",
        "docs/guide.md": "# Guide\n\nOutput goes under out/.\n",
        "layers/skill/SKILL.md": "---\nname: tidy\ndescription: How to keep things tidy.\n---\nBe tidy.\n",
        "layers/hook/settings.json": json.dumps(HOOK_SETTINGS),
        "layers/hook/hooks/hint.sh": "echo Look in the docs first.\n",
        "oracles/holds_done.sh": 'if [ "$(cat "$1")" = done ]; then echo "$1 is done"; '
        'else echo "$1 is not done"; exit 1; fi\n',
    }
    for number, id in zip(numbers, ids, strict=True):
        task = f"Write done in out/{number}.txt."
        files[f"probes/p{number}.md"] = probe_text(id, task, oracle=f"command:out-{number}")
        files[f"probes/p{number}/reference.patch"] = new_file_patch(f"out/{number}.txt", "done")
        files[f"probes/p{number}/wrong.patch"] = new_file_patch(f"out/{number}.txt", "almost")
    config = {
        "version": 1,
        "agent": {"name": "claude-code", "model": "claude-sonnet-5"},
        "layers": {
            "docs": {"paths": ["docs"]},
            "skill": {"files": {".claude/skills/tidy": "layers/skill"}},
            "hook": {"files": {".claude": "layers/hook"}},
        },
        "scenarios": {
            0: {"layers": []},
            1: {"base": 0, "layers": ["docs"]},
            2: {"base": 1, "layers": ["docs", "skill"]},
            3: {"base": 1, "layers": ["docs", "hook"]},
        },
        "oracles": {
            f"out-{n}": {
                "command": f"sh oracles/holds_done.sh out/{n}.txt",
                "holds": ["oracles/holds_done.sh"],
            }
            for n in numbers
        },
        "sets": {"tuning": ids[:probes]} | ({"held-out": ids[probes:]} if held_out else {}),
        "tiers": {
            "small": {"budget_usd": 1000, "session_cost_usd": 0.05, "session_cap_usd": 1, "repetitions": 1}
        },
    } | ({"frozen": {"held-out": set_digest(ids[probes:])}} if held_out else {})
    files[".headwater/probe.yml"] = yaml.safe_dump(config, sort_keys=False)
    return Repository(Path(root)).write(files).commit()


def example_project(root):
    for name in (".headwater", "oracles", "probes", "scenarios"):
        shutil.copytree(ROOT / name, Path(root) / name, ignore=shutil.ignore_patterns("runs", "__pycache__"))
    return Repository(Path(root)).commit()


def solve(request):
    if request.turn > 1:
        return say("Done.")
    path = re.search(r"Write done in (\S+)\.$", request.text, re.MULTILINE)[1]
    return call("Bash" if "Bash" in request.tools else "bash", command=f"mkdir -p out; echo done > {path}")

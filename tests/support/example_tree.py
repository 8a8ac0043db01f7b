"""A scratch copy of the oracles' tiny corpus, with the example engine on PATH."""

import atexit
import compileall
import functools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

PROJECT = Path(__file__).parents[2]
LAYERS = PROJECT / "scenarios/layers"
FIXTURES = PROJECT / "oracles/fixtures"
RUNBOOK = "docs/runbooks/descale.md"
DECISION = "docs/decisions/0002-heat.md"
LOCK = ".headwater/taxonomy.lock"
OVERLAY = ".headwater/overlay.yml"


@functools.cache
def compiled_engine():
    """The engine never caches its bytecode, and these tests start it some hundreds of times."""
    folder = Path(tempfile.mkdtemp(prefix="engine-"))
    atexit.register(shutil.rmtree, folder)
    shutil.copytree(LAYERS / "engine", folder, dirs_exist_ok=True)
    compileall.compile_dir(folder, quiet=1)
    return folder


class Tree:
    def __init__(self, scratch):
        self.root = scratch / "work"
        shutil.copytree(FIXTURES / "tree", self.root)
        self.env = {
            "PATH": os.pathsep.join(
                [str(compiled_engine() / "bin"), os.path.dirname(sys.executable), os.defpath]
            ),
            "PYTHONPATH": str(self.root / "src"),
            "CLAUDE_PROJECT_DIR": str(self.root),
            "TMPDIR": str(scratch),
            "GIT_CEILING_DIRECTORIES": str(scratch),
        }

    def run(self, command, stdin=""):
        return subprocess.run(
            command, shell=True, cwd=self.root, env=self.env, input=stdin, capture_output=True, text=True
        )

    def do(self, command):
        done = self.run(command)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def read(self, path):
        return (self.root / path).read_text()

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)

    def append(self, path, text):
        self.write(path, self.read(path) + text)

    def replace(self, path, old, new):
        assert old in self.read(path)
        self.write(path, self.read(path).replace(old, new))

    def snapshot(self):
        return {path: path.read_bytes() for path in self.root.rglob("*") if path.is_file()}

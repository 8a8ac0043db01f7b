"""The product as a user installs it: in a fresh environment, away from the checkout."""

import json
import os
import subprocess
import sys

import pytest
from uv import find_uv_bin

from harness.sandbox.packages import uv_environment
from harness.workspace.disk import read_folder, write_tree
from tests.support.project import ROOT, Repository

pytestmark = pytest.mark.slow


def call(*argv, cwd, env=None):
    done = subprocess.run(list(map(str, argv)), cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def uv(*arguments, cwd):
    call(find_uv_bin(), *arguments, cwd=cwd, env=uv_environment())


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    write_tree(read_folder(ROOT), folder)
    return Repository(folder).commit().root


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_copy_writes_the_example_and_runs_it(tmp_path, source, way):
    if way == "wheel":
        uv("build", "--out-dir", tmp_path, cwd=source)
    wanted = next(tmp_path.glob("*.whl")) if way == "wheel" else f"git+{source.as_uri()}"
    uv("venv", "--python", sys.executable, "venv", cwd=tmp_path)
    uv(
        "pip",
        "install",
        "--python",
        "venv",
        "--constraints",
        ROOT / "requirements.lock",
        wanted,
        cwd=tmp_path,
    )
    headwater, demo = tmp_path / "venv/bin/headwater", Repository(tmp_path / "demo")

    assert list(tmp_path.glob("venv/lib/*/site-packages/harness/py.typed"))
    call(headwater, "probe", "init", "--example", "demo", cwd=tmp_path)
    assert os.access(demo.root / "scenarios/layers/engine/bin/headwater", os.X_OK)
    for name in (".headwater/frozen.json", "scenarios/repo/.gitignore"):
        assert (demo.root / name).read_bytes() == (source / name).read_bytes()
    for name in ("oracles", "probes", "scenarios"):
        assert read_folder(demo.root / name) == read_folder(source / name)

    demo.configure(sets={"tuning": [demo.campaign.in_set("tuning")[0].id]})
    run = ("probe", "run", "--scenario", "4", "--repetitions", "1", "--json")
    report = json.loads(call(headwater, *run, cwd=demo.root))
    assert report["complete"]
    assert [session["outcome"] in ("pass", "fail") for session in report["sessions"]] == [True, True]

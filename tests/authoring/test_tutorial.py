import os
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from tests.support.project import ROOT, Repository

pytestmark = pytest.mark.slow


def test_the_tutorials_commands_lead_to_a_rehearsed_audit(tmp_path):
    tokens = MarkdownIt().parse((ROOT / "docs/tutorial.md").read_text())
    script = "".join(token.content for token in tokens if token.info == "sh")
    identity = {"NAME": "Test", "EMAIL": "test@example.invalid"}
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    env |= {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in identity.items()}
    done = subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr

    project = Repository(tmp_path / "slugs")
    report = project.json("report")
    assert (report["study"], report["mode"], report["complete"]) == ("audit", "rehearsal", True)
    assert [layer["name"] for layer in report["layers"]] == ["edge-cases", "CLAUDE.md"]
    for layer in report["layers"]:
        assert layer["used"] == layer["sessions"] == 10 and layer["passes"]["verdict"]
        assert f"{layer['name']}: {layer['advice']}." in done.stdout
    assert {session["outcome"] for session in report["sessions"]} == {"pass", "fail"}
    assert "edge-cases" in (tmp_path / "audit.html").read_text()

    shown = {token.info: token.content for token in tokens}
    assert shown["yaml"] in (project.root / ".headwater/probe.yml").read_text()
    header = next(line.split() for line in shown["console"].splitlines() if line.startswith("Layer"))
    assert header in [line.split() for line in done.stdout.splitlines()]
    assert ".headwater/runs" not in project.git("status", "--porcelain", "--untracked-files=all")

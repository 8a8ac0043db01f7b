import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from tests.support.project import ROOT, Repository

pytestmark = pytest.mark.slow


def test_the_tutorials_commands_lead_to_a_rehearsed_verdict(tmp_path):
    tokens = MarkdownIt().parse((ROOT / "docs/tutorial.md").read_text())
    script = "".join(token.content for token in tokens if token.info == "sh")
    identity = {"NAME": "Test", "EMAIL": "test@example.invalid"}
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    env |= {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in identity.items()}
    done = subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr

    project = Repository(tmp_path / "slugs")
    report = project.json("report")
    (comparison,) = report["comparisons"]
    assert report["mode"] == "rehearsal" and report["complete"]
    assert (comparison["treated"]["n"], comparison["base"]["n"]) == (10, 10)
    assert comparison["verdict"] and re.search(comparison["verdict"], done.stdout, re.IGNORECASE)
    assert {session["outcome"] for session in report["sessions"]} == {"pass", "fail"}
    assert next(token.content for token in tokens if token.info == "yaml") in (
        (project.root / ".headwater/probe.yml").read_text()
    )
    assert ".headwater/runs" not in project.git("ls-files")

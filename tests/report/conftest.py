import io

import pytest
from rich.console import Console
from typer.testing import CliRunner

from harness.cli.app import app
from harness.report.blocks import print_blocks
from harness.store.store import open_store
from harness.studies.registry import load_report


@pytest.fixture
def store(tmp_path):
    with open_store(tmp_path / ".headwater/runs") as opened:
        yield opened


@pytest.fixture
def terminal(store):
    """What the terminal shows of a run at 80 columns."""

    def printed(run):
        file = io.StringIO()
        print_blocks(Console(file=file, width=80), load_report(store, run).blocks())
        return file.getvalue()

    return printed


@pytest.fixture
def probe(store, tmp_path, monkeypatch):
    """Runs a command on the store, in this process. A refusal is raised."""
    (tmp_path / ".headwater/probe.yml").touch()
    monkeypatch.chdir(tmp_path)
    return lambda *words: CliRunner().invoke(app, ["probe", *map(str, words)], catch_exceptions=False)

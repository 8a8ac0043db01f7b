import pytest
from typer.testing import CliRunner

from harness.cli.app import app


@pytest.mark.parametrize("group", [[], ["tune"]])
def test_no_command_has_its_summary_cut_in_the_list(group):
    listed = CliRunner().invoke(app, ["probe", *group, "--help"], terminal_width=78).stdout
    lines = listed.partition("Commands:")[2].strip().splitlines()
    assert len(lines) >= 5 and not [line for line in lines if line.endswith("...")]

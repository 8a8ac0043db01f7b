"""The `headwater` command. Command modules import their work lazily, so that `--help` is quick."""

import gc
import sys

import typer

from harness.cli import authoring, records, studies, tune
from harness.common.errors import ProbeError

probe = typer.Typer(
    help="Does your repository's set-up make a coding agent better?\n\nExample: headwater probe audit",
    no_args_is_help=True,
)
for module in (authoring, studies, tune, records):
    probe.add_typer(module.commands)

app = typer.Typer(
    help="Measures coding agents.\n\nExample: headwater probe --help",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.add_typer(probe, name="probe")


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # By default the collector walks all the imported libraries again and again, for a twentieth of a run.
    gc.set_threshold(50_000)
    try:
        app(prog_name="headwater")
    except ProbeError as error:
        _fail(str(error), error.exit_code)
    except OSError as error:
        if error.filename is None:
            raise
        _fail(f"{error.filename}: {error.strerror}.", 2)


def _fail(message: str, code: int) -> None:
    from harness.cli.console import say

    say(f"{'error' if code in (1, 2) else 'stopped'}: {message}")
    sys.exit(code)

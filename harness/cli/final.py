"""`final`."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Option

from harness.cli import flags

if TYPE_CHECKING:
    from harness.runner.options import Options

commands = typer.Typer()


@commands.command()
@flags.running
def final(
    options: "Options",
    sessions: Annotated[
        int | None, Option(min=1, help="For each row in each scenario, in place of probe.yml's.")
    ] = None,
    anchor_sessions: Annotated[int | None, Option(min=0, help="For the anchor. 0 leaves it out.")] = None,
    stop_at: Annotated[int | None, Option(min=1, help="The size at which a saturated cell stops.")] = None,
    saturation: Annotated[
        Literal["cell", "row", "none"] | None, Option(help="`row` stops only when both cells saturate alike.")
    ] = None,
    tier: flags.TierName = None,
    seed: flags.Seed = 0,
    dry_run: flags.DryRun = False,
    as_json: flags.Json = False,
) -> None:
    """Phase B: the held-out table, on the kept pin. Each layer must be kept or closed first.

    Example: headwater probe final --sessions 10 --anchor-sessions 22 --plant 6=+0.4
    """
    from harness.cli.tuning import Tuning
    from harness.studies.final import FinalCounts

    counts = FinalCounts(tier, seed, sessions, anchor_sessions, stop_at, saturation)
    Tuning(options, dry_run=dry_run, as_json=as_json).final(counts)

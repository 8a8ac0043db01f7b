"""`tune`."""

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from harness.cli import flags
from harness.common.errors import Refused

if TYPE_CHECKING:
    from harness.runner.options import Options

tune = typer.Typer(
    help="Phase A: try variants of a layer, and keep the better ones.\n\n"
    "Example: headwater probe tune screen hooks",
    no_args_is_help=True,
)
commands = typer.Typer()
commands.add_typer(tune, name="tune")

Layer = Annotated[str, Argument(metavar="LAYER", help="One of `tune.layers`.")]
Layers = Annotated[list[str] | None, Argument(metavar="[LAYER]...", help="Default: each of `tune.layers`.")]
Sessions = Annotated[int | None, Option(min=1, max=20_000, help="Sessions an arm, in place of probe.yml's.")]
Whole = Annotated[bool, Option("--whole", help="A folder is the whole layer: what it lacks is removed.")]
OfLive = Annotated[bool, Option("--live", help="For the live campaign. Without it, for the rehearsal.")]


@tune.command()
@flags.running
def screen(
    options: "Options",
    layer: Layer,
    variants: Annotated[
        list[str] | None,
        Argument(metavar="[VARIANT]...", help="Folders or git refs. Default: the layer's in `tune.folder`."),
    ] = None,
    whole: Whole = False,
    sessions: Sessions = None,
    tier: flags.TierName = None,
    seed: flags.Seed = 0,
    dry_run: flags.DryRun = False,
    as_json: flags.Json = False,
) -> None:
    """Run a few variants on one draw, and pick the one to confirm.

    Example: headwater probe tune screen hooks intent-brief intent-reasons --plant intent-brief=+0.3
    """
    from harness.cli.tuning import Tuning
    from harness.studies.tune.plans import Counts

    tuning = Tuning(options, dry_run=dry_run, as_json=as_json)
    tuning.screen(layer, variants or [], Counts(tier, seed, sessions), whole=whole)


@tune.command()
@flags.running
def confirm(
    options: "Options",
    layer: Layer,
    variant: Annotated[
        str | None, Argument(metavar="[VARIANT]", help="Default: the winner of the layer's last screen.")
    ] = None,
    override: Annotated[
        str | None, Option(metavar="REASON", help="Keep it even if the rule does not. Shown as an override.")
    ] = None,
    whole: Whole = False,
    sessions: Sessions = None,
    design: flags.Design = None,
    tier: flags.TierName = None,
    seed: flags.Seed = 0,
    dry_run: flags.DryRun = False,
    as_json: flags.Json = False,
) -> None:
    """Compare a variant with the best so far on new sessions. The keep rule decides.

    The arms are the variant's name and `best`.

    Example: headwater probe tune confirm hooks --plant intent-brief=+0.3
    """
    from harness.cli.tuning import Tuning
    from harness.studies.tune.plans import Counts

    tuning = Tuning(options, dry_run=dry_run, as_json=as_json)
    tuning.confirm(layer, variant, Counts(tier, seed, sessions), design, override, whole=whole)


@tune.command()
def close(
    layers: Annotated[list[str], Argument(metavar="LAYER...", help="Of `tune.layers`.")],
    reason: Annotated[str, Option(help="Why, for the ledger.")] = "",
    live: OfLive = False,
    as_json: flags.Json = False,
) -> None:
    """End the tuning of a layer. What it has kept stays.

    Example: headwater probe tune close engine --reason "No variant to try"
    """
    from harness.cli.entering import close_layers

    close_layers(layers, reason, "live" if live else "rehearsal", as_json=as_json)


@tune.command()
def accept(
    reason: Annotated[str, Option(help="Why the changes cannot alter the base's results.")],
    layers: Layers = None,
    live: OfLive = False,
    as_json: flags.Json = False,
) -> None:
    """Let a stale base stand. The next confirmation then does not measure it again.

    Example: headwater probe tune accept hooks --reason "Only a comment changed"
    """
    from harness.cli.entering import accept_bases

    accept_bases(layers or [], reason, "live" if live else "rehearsal", as_json=as_json)


@tune.command()
@flags.running
def measure(
    options: "Options",
    layers: Layers = None,
    row: Annotated[
        str | None, Option(metavar="ACTION", help="Run this row's comparison of `final`, on the tuning set.")
    ] = None,
    sessions: Sessions = None,
    tier: flags.TierName = None,
    seed: flags.Seed = 0,
    dry_run: flags.DryRun = False,
    as_json: flags.Json = False,
) -> None:
    """Run each layer's registered comparison on the kept pin. The final table shows the results.

    Example: headwater probe tune measure --plant 4=+0.2
    """
    from harness.cli.tuning import Tuning
    from harness.studies.tune.plans import Counts

    if layers and row is not None:
        raise Refused("Give layers or --row, not both.")
    tuning, counts = Tuning(options, dry_run=dry_run, as_json=as_json), Counts(tier, seed, sessions)
    if row is None:
        tuning.measure(layers or [], counts)
    else:
        tuning.measure_row(row, counts)

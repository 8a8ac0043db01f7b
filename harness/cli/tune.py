"""The `tune` commands."""

from typing import Annotated

import typer
from typer import Argument, Option

import harness
from harness.cli import flags
from harness.cli.flags import project, show
from harness.common.errors import Refused

commands = typer.Typer()

tune = typer.Typer(
    help="Phase A: try variants of a layer, and keep the better ones.\n\n"
    "Example: headwater probe tune screen hooks",
    no_args_is_help=True,
)
commands.add_typer(tune, name="tune")

LayerArgument = Annotated[str, Argument(metavar="LAYER", help="One of `tune.layers`.")]
LayerArguments = Annotated[
    list[str] | None, Argument(metavar="[LAYER]...", help="Default: each of `tune.layers`.")
]
SessionsFlag = Annotated[
    int | None, Option(min=1, max=20_000, help="Sessions in each arm, in place of the campaign's.")
]
WholeFlag = Annotated[bool, Option("--whole", help="A folder is the whole layer: what it lacks is removed.")]
OfLiveFlag = Annotated[bool, Option("--live", help="For the live campaign. Without it, for the rehearsal.")]


@tune.command()
@flags.running
def screen(
    layer: LayerArgument,
    variants: Annotated[
        list[str] | None,
        Argument(metavar="[VARIANT]...", help="Folders or git refs. Default: the layer's in `tune.folder`."),
    ] = None,
    whole: WholeFlag = False,
    sessions: SessionsFlag = None,
    tier: flags.TierFlag = None,
    seed: flags.SeedFlag = 0,
) -> "harness.Study[object]":
    """Run a few variants on one draw, and pick the one to confirm.

    Example: headwater probe tune screen hooks intent-brief intent-reasons --plant intent-brief=+0.3
    """
    return harness.Screen(
        layer=layer, variants=tuple(variants or ()), whole=whole, sessions=sessions, tier=tier, seed=seed
    )


@tune.command()
@flags.running
def confirm(
    layer: LayerArgument,
    variant: Annotated[
        str | None, Argument(metavar="[VARIANT]", help="Default: the winner of the layer's last screen.")
    ] = None,
    override: Annotated[
        str | None, Option(metavar="REASON", help="Keep it even if the rule does not. Shown as an override.")
    ] = None,
    whole: WholeFlag = False,
    sessions: SessionsFlag = None,
    design: flags.DesignFlag = None,
    tier: flags.TierFlag = None,
    seed: flags.SeedFlag = 0,
) -> "harness.Study[object]":
    """Compare a variant with the best so far on new sessions. The keep rule decides.

    The arms are the variant's name and `best`.

    Example: headwater probe tune confirm hooks --plant intent-brief=+0.3
    """
    return harness.Confirm(
        layer=layer,
        variant=variant,
        override=override,
        whole=whole,
        sessions=sessions,
        design=design,
        tier=tier,
        seed=seed,
    )


@tune.command()
def close(
    layers: Annotated[list[str], Argument(metavar="LAYER...", help="Layers from `tune.layers`.")],
    reason: Annotated[str, Option(help="Why, for the decision log.")] = "",
    live: OfLiveFlag = False,
    as_json: flags.JsonFlag = False,
) -> None:
    """End the tuning of a layer. What it has kept stays.

    Example: headwater probe tune close engine --reason "No variant to try"
    """
    show(project().close_layers(*layers, reason=reason, live=live), as_json=as_json)


@tune.command()
def accept(
    reason: Annotated[str, Option(help="Why the changes cannot alter the base's results.")],
    layers: LayerArguments = None,
    live: OfLiveFlag = False,
    as_json: flags.JsonFlag = False,
) -> None:
    """Let a stale base stand. The next confirmation then does not measure it again.

    Example: headwater probe tune accept hooks --reason "Only a comment changed"
    """
    show(project().accept_bases(*layers or (), reason=reason, live=live), as_json=as_json)


@tune.command()
@flags.running
def measure(
    layers: LayerArguments = None,
    row: Annotated[
        str | None, Option(metavar="ACTION", help="Run this row's comparison of `final`, on the tuning set.")
    ] = None,
    sessions: SessionsFlag = None,
    tier: flags.TierFlag = None,
    seed: flags.SeedFlag = 0,
) -> "harness.Study[object]":
    """Run each layer's registered comparison on the kept pin. The final table shows the results.

    Example: headwater probe tune measure --plant 4=+0.2
    """
    if row is None:
        return harness.Measure(layers=tuple(layers or ()), sessions=sessions, tier=tier, seed=seed)
    if layers:
        raise Refused("Give layers or --row, not both.")
    return harness.MeasureRow(row=row, sessions=sessions, tier=tier, seed=seed)

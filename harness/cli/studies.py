"""The commands that price and run sessions, other than `tune`."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

import harness
from harness.cli import flags
from harness.cli.flags import project, show
from harness.common.errors import Refused

commands = typer.Typer()

ScenarioFlag = Annotated[str | None, typer.Option(metavar="N", help="This scenario against its base.")]
LayerFlag = Annotated[
    str | None, typer.Option(metavar="NAME", help="Every layer against every layer but this one.")
]


@commands.command()
def plan(
    tier: flags.TierFlag = None,
    set_name: Annotated[
        str | None, typer.Option("--set", help="List the ids of `tuning` or `held-out`.")
    ] = None,
    scenario: ScenarioFlag = None,
    layer: LayerFlag = None,
    repetitions: flags.RepetitionsFlag = None,
    budget_usd: Annotated[float | None, Option(help="Size one run to these dollars.")] = None,
    detect: flags.DetectFlag = None,
    detect_saving: Annotated[
        float | None, Option(help="Size one run to detect this saving in cost, such as 0.2.")
    ] = None,
    design: flags.DesignFlag = None,
    agent: flags.AgentFlag = None,
    as_json: flags.JsonFlag = False,
) -> None:
    """Sessions, cost and detectable effect, before anything is spent.

    Without a layer, scenario, set or budget, it prices the whole campaign.

    Example: headwater probe plan --tier additive --budget-usd 100
    """
    is_one_run, is_sized = (scenario, layer) != (None, None), (budget_usd, detect_saving) != (None, None)
    if set_name is not None and (is_one_run or is_sized):
        raise Refused("--set goes without --scenario and --layer, and without a budget or a saving.")
    if is_sized and repetitions is not None:
        raise Refused("Give --repetitions, or a budget or an effect to work them out from, not both.")
    if is_sized or (is_one_run and detect is not None and repetitions is None):
        sized = project().size(
            budget_usd=budget_usd,
            detect=detect,
            detect_saving=detect_saving,
            scenario=scenario,
            layer=layer,
            tier=tier,
            design=design,
            agent=agent,
        )
        show(sized, as_json=as_json)
    elif is_one_run:
        study = project().comparison(
            scenario, layer, tier=tier, repetitions=repetitions, detect=detect, design=design
        )
        show(project().estimate(study, agent=agent), as_json=as_json)
    elif set_name is not None and not as_json:
        campaign = project().campaign
        if tier is not None:
            campaign.tier(tier)
        sys.stdout.writelines(f"{probe.id}\n" for probe in campaign.in_set(set_name))
    else:
        estimate = project().plan(
            tier=tier, probe_set=set_name, repetitions=repetitions, detect=detect, design=design, agent=agent
        )
        show(estimate, as_json=as_json)


@commands.command()
@flags.running
def run(
    scenario: ScenarioFlag = None,
    layer: LayerFlag = None,
    tier: flags.TierFlag = None,
    repetitions: flags.RepetitionsFlag = None,
    detect: flags.DetectFlag = None,
    design: flags.DesignFlag = None,
    seed: flags.SeedFlag = 0,
) -> "harness.Study[object]":
    """Compare a scenario or a layer with its base, on the tuning set.

    The same command resumes an unfinished run, and reprints a finished one for free.

    Example: headwater probe run --scenario 4 --plant 4=+0.3
    """
    return project().comparison(
        scenario, layer, tier=tier, repetitions=repetitions, detect=detect, design=design, seed=seed
    )


@commands.command()
@flags.running
def final(
    sessions: Annotated[
        int | None, Option(min=1, help="For each row in each scenario, in place of probe.yml's.")
    ] = None,
    anchor_sessions: Annotated[int | None, Option(min=0, help="For the anchor. 0 leaves it out.")] = None,
    stop_at: Annotated[int | None, Option(min=1, help="The size at which a saturated cell stops.")] = None,
    saturation: Annotated[
        Literal["cell", "row", "none"] | None, Option(help="`row` stops only when both cells saturate alike.")
    ] = None,
    tier: flags.TierFlag = None,
    seed: flags.SeedFlag = 0,
) -> "harness.Study[object]":
    """Phase B: the held-out table, on the kept pin. Each layer must be kept or closed first.

    Example: headwater probe final --sessions 10 --anchor-sessions 22 --plant 6=+0.4
    """
    return harness.Final(
        sessions=sessions,
        anchor_sessions=anchor_sessions,
        stop_at=stop_at,
        saturation=saturation,
        tier=tier,
        seed=seed,
    )


@commands.command()
@flags.running
def ablate(
    scenario: Annotated[str | None, Option(metavar="N", help="The baseline. Default: every layer.")] = None,
    without: Annotated[list[str] | None, Option(metavar="LAYER", help="A target without this layer.")] = None,
    freeze: Annotated[
        list[str] | None, Option(metavar="hooks|mcp|all", help="A target that switches this off part way.")
    ] = None,
    at_turn: Annotated[int | None, Option(metavar="N", help="Freeze before this turn, from 1.")] = None,
    null: Annotated[bool, Option("--null", help="Add an agent that does nothing, for free.")] = False,
    probe: Annotated[list[str] | None, Option(metavar="ID", help="Default: the whole tuning set.")] = None,
    tier: flags.TierFlag = None,
    repetitions: flags.RepetitionsFlag = None,
    seed: flags.SeedFlag = 0,
) -> "harness.Study[object]":
    """See what changes when a layer is removed or switched off.

    Example: headwater probe ablate --scenario 4 --without hooks --freeze hooks --at-turn 2 --null
    """
    return harness.Ablate(
        scenario=scenario,
        without=flags.listed(without),
        freeze=flags.listed(freeze),
        at_turn=at_turn,
        null=null,
        probe=flags.listed(probe),
        tier=tier,
        repetitions=repetitions,
        seed=seed,
    )


@commands.command()
@flags.running
def attribute(
    frame: Annotated[Path, Argument(help="A YAML or JSON file that names the passages and the trials.")],
    only: Annotated[
        list[str] | None, Option(metavar="TRIAL,...", help="Run these trials alone. Never gives `carried`.")
    ] = None,
    tier: flags.TierFlag = None,
) -> "harness.Study[object]":
    """Find out whether one passage carries an effect.

    Example: headwater probe attribute scenarios/frames/first-reminder.yml --dry-run
    """
    return harness.Attribute(frame=frame, only=flags.listed(only), tier=tier)

"""The commands that price and run sessions, other than `tune`."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

import harness
from harness.cli import flags
from harness.cli.flags import project, show
from harness.common.errors import Refused

commands = typer.Typer()

# These are lists, so that a second value is refused and not dropped.
ScenarioFlag = Annotated[list[str] | None, Option(metavar="N", help="This scenario against its base.")]
AgainstFlag = Annotated[
    list[str] | None, Option(metavar="REF", help="Today's set-up against the one at this git ref.")
]
LayerFlag = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="With and without this layer. Repeat it for several at once."),
]


def _one(flag: str, values: list[str] | None) -> str | None:
    if values and len(set(values)) > 1:
        raise Refused(f"Give {flag} once. To compare {' and '.join(values)}, make a run of each.")
    return values[0] if values else None


@commands.command()
@flags.running
def audit(
    sessions: Annotated[
        int | None, Option(min=2, help="Sessions in all. Without it, a live audit spends up to its ceiling.")
    ] = None,
    layer: Annotated[
        list[str] | None, Option(metavar="NAME", help="Audit only these, and leave the rest on.")
    ] = None,
    group: Annotated[
        list[str] | None, Option(metavar="NAME=LAYER,...", help="Switch these layers together, as one row.")
    ] = None,
    skip: Annotated[
        list[str] | None, Option(metavar="NAME", help="Leave this layer off in every session.")
    ] = None,
    margin: Annotated[float, Option(help="The difference in passes that matters. 0.1 is 10 points.")] = 0.1,
    tier: flags.TierFlag = None,
    seed: flags.SeedFlag = 0,
) -> "harness.Study[object]":
    """Measure every layer in one run, and learn which to keep.

    The same command resumes an audit. A higher ceiling, or more sessions, adds to those already bought.

    Example: headwater probe audit --live --ceiling-usd 100
    """
    groups: dict[str, tuple[str, ...]] = {}
    for name, _, layers in (text.partition("=") for text in group or ()):
        groups[name] = (*groups.get(name, ()), *filter(None, flags.listed([layers])))
    return harness.Audit(
        sessions=sessions,
        layer=flags.listed(layer),
        group=groups,
        skip=flags.listed(skip),
        margin=margin,
        tier=tier,
        seed=seed,
    )


@commands.command()
@flags.running
def trigger(
    skill: Annotated[str, Argument(help="The skill's name.")],
    prompts: Annotated[
        Path, Argument(help='A JSON list of {"query": TEXT, "should_trigger": true or false}.')
    ],
    repetitions: Annotated[int, Option(min=1, help="Sessions for each prompt.")] = 3,
    tier: flags.TierFlag = None,
    seed: flags.SeedFlag = 0,
) -> "harness.Study[object]":
    """Find out whether a skill fires when it should, and only then.

    Example: headwater probe trigger my-skill prompts.json
    """
    return harness.Trigger(skill=skill, prompts=prompts, repetitions=repetitions, tier=tier, seed=seed)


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
    name, layers = _one("--scenario", scenario), flags.listed(layer) or None
    is_one_run, is_sized = (name, layers) != (None, None), (budget_usd, detect_saving) != (None, None)
    if set_name is not None and (is_one_run or is_sized):
        raise Refused("--set goes without --scenario and --layer, and without a budget or a saving.")
    if is_sized and repetitions is not None:
        raise Refused("Give --repetitions, or a budget or an effect to work them out from, not both.")
    if is_sized or (is_one_run and detect is not None and repetitions is None):
        sized = project().size(
            budget_usd=budget_usd,
            detect=detect,
            detect_saving=detect_saving,
            scenario=name,
            layer=layers,
            tier=tier,
            design=design,
            agent=agent,
        )
        show(sized, as_json=as_json)
    elif is_one_run:
        study = project().comparison(
            name, layers, tier=tier, repetitions=repetitions, detect=detect, design=design
        )
        show(project().estimate(study, agent=agent), as_json=as_json)
    elif set_name is not None and not as_json:
        campaign = project().campaign
        if tier is not None:
            campaign.tier(tier)
        from harness.cli.console import plain_output

        with plain_output() as output:
            output.writelines(f"{probe.id}\n" for probe in campaign.in_set(set_name))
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
    against: AgainstFlag = None,
    model: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="The first model against the second, or against the campaign's."),
    ] = None,
    probe: Annotated[list[str] | None, Option(metavar="ID", help="Default: the whole tuning set.")] = None,
    tier: flags.TierFlag = None,
    repetitions: flags.RepetitionsFlag = None,
    detect: flags.DetectFlag = None,
    design: flags.DesignFlag = None,
    seed: flags.SeedFlag = 0,
) -> "harness.Study[object]":
    """Test one layer, one change to your set-up, or two models.

    The same command resumes an unfinished run, and reprints a finished one for free.

    Example: headwater probe run --layer my-skill
    """
    return project().comparison(
        _one("--scenario", scenario),
        flags.listed(layer),
        against=_one("--against", against),
        model=flags.listed(model),
        probe=flags.listed(probe),
        tier=tier,
        repetitions=repetitions,
        detect=detect,
        design=design,
        seed=seed,
    )


@commands.command()
@flags.running
def final(
    sessions: Annotated[
        int | None, Option(min=1, help="For each row in each scenario, in place of the campaign's.")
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
    scenario: Annotated[
        list[str] | None, Option(metavar="N", help="The baseline. Default: every layer.")
    ] = None,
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
        scenario=_one("--scenario", scenario),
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

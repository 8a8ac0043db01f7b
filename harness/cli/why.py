"""`ablate`, `attribute` and `diagnose`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from harness.cli import flags
from harness.common.errors import Refused

if TYPE_CHECKING:
    from harness.runner.options import Options
    from harness.workspace.builder import WorkspaceBuilder

commands = typer.Typer()


def _builder() -> "WorkspaceBuilder":
    from harness.cli.console import campaign_here
    from harness.runner.context import builder_for

    campaign = campaign_here()
    return builder_for(campaign)


def _listed(values: list[str] | None) -> list[str]:
    return [name.strip() for value in values or () for name in value.split(",")]


@commands.command()
@flags.running
def ablate(
    options: "Options",
    scenario: Annotated[str | None, Option(metavar="N", help="The baseline. Default: every layer.")] = None,
    without: Annotated[list[str] | None, Option(metavar="LAYER", help="A target without this layer.")] = None,
    freeze: Annotated[
        list[str] | None, Option(metavar="hooks|mcp|all", help="A target that switches this off part way.")
    ] = None,
    at_turn: Annotated[int | None, Option(metavar="N", help="Freeze before this turn, from 1.")] = None,
    null: Annotated[bool, Option("--null", help="Add an agent that does nothing, for free.")] = False,
    probe: Annotated[list[str] | None, Option(metavar="ID", help="Default: the whole tuning set.")] = None,
    tier: flags.TierName = None,
    repetitions: flags.Repetitions = None,
    seed: flags.Seed = 0,
    dry_run: flags.DryRun = False,
    as_json: flags.Json = False,
) -> None:
    """See what changes when a layer is removed or switched off.

    Example: headwater probe ablate --scenario 4 --without hooks --freeze hooks --at-turn 2 --null
    """
    from harness.cli.console import line
    from harness.cli.planning import print_plan
    from harness.studies.ablate.plan import Targets, ablation_plan
    from harness.studies.scenario import Size

    builder = _builder()
    targets = Targets(scenario, _listed(without), _listed(freeze), at_turn, null, _listed(probe))
    plan = ablation_plan(builder, targets, Size(tier, seed, repetitions))
    if dry_run:
        print_plan(builder.campaign, plan, options.agent, as_json=as_json)
        if not as_json:
            line(f"  targets: {', '.join(arm.name for arm in plan.arms)}")
        return
    from harness.cli.execute import execute, show_result

    show_result(execute(builder.campaign, plan, options, as_json=as_json), as_json=as_json)


@commands.command()
@flags.running
def attribute(
    options: "Options",
    frame: Annotated[Path, Argument(help="A YAML or JSON file that names the passages and the trials.")],
    only: Annotated[
        list[str] | None, Option(metavar="TRIAL,...", help="Run these trials alone. Never gives `carried`.")
    ] = None,
    tier: flags.TierName = None,
    dry_run: flags.DryRun = False,
    as_json: flags.Json = False,
) -> None:
    """Find out whether one passage carries an effect.

    Example: headwater probe attribute scenarios/frames/first-reminder.yml --dry-run
    """
    from harness.cli.console import out, print_json
    from harness.cli.planning import plan_json, print_plan
    from harness.report.attribution import design_blocks, design_json
    from harness.report.blocks import print_blocks
    from harness.studies.attribute.design import TrialDesign
    from harness.studies.attribute.plan import attribution_plan

    builder = _builder()
    plan = attribution_plan(builder, frame, tier, _listed(only))
    design, arms = TrialDesign.model_validate(plan.detail), {arm.name for arm in plan.arms}
    trials = [trial for trial in design.trials if trial.id in arms]
    if dry_run and as_json:
        print_json(plan_json(builder.campaign, plan) | design_json(design, trials))
    elif dry_run:
        print_plan(builder.campaign, plan, options.agent, as_json=False)
        print_blocks(out, design_blocks(design, trials))
    else:
        from harness.cli.console import say
        from harness.cli.execute import execute, show_result

        for limit in design.limits:
            say(limit)
        show_result(execute(builder.campaign, plan, options, as_json=as_json), as_json=as_json)


@commands.command()
def diagnose(
    name: flags.RunName = None,
    comparison: Annotated[
        str | None, Option(metavar="NAME", help="Of a run with several. Default: one that is no gain.")
    ] = None,
    as_json: flags.Json = False,
) -> None:
    """Say why a run came out as it did, and what to ask next. Free.

    Example: headwater probe diagnose
    """
    from harness.campaign.campaign import store_path
    from harness.cli.console import campaign_here, out, print_json
    from harness.common.text import nearest
    from harness.report import diagnosis as words
    from harness.report.blocks import Paragraph, print_blocks
    from harness.report.diagnosis_json import diagnosis_json
    from harness.report.text import REHEARSAL
    from harness.store.store import open_store
    from harness.studies.diagnose.diagnosis import diagnose as diagnose_run
    from harness.studies.reading import load_result

    campaign = campaign_here()
    with open_store(store_path(campaign.root)) as store:
        run = store.run(name)
        every = diagnose_run(store, load_result(store, run), campaign)
    named = [each for each in every if comparison in (None, words.name_of(each))]
    if not named:
        known = nearest(comparison or "", map(words.name_of, every))
        raise Refused(f"Run {run.id} has no comparison `{comparison}`. {known}")
    first = words.foremost(named)
    others = [each for each in named if each is not first]
    if as_json:
        rest = {"others": [diagnosis_json(each) for each in others]}
        print_json({"run": run.id, "mode": run.mode, **diagnosis_json(first), **rest})
        return
    marks = [Paragraph(REHEARSAL, "warning")] if run.mode == "rehearsal" else []
    title = Paragraph(f"{run.plan.title} (run {run.id})", "strong")
    print_blocks(out, [title, *marks, *words.one_diagnosis_blocks(first), *words.others_blocks(others)])

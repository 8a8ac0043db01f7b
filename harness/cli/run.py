"""`run`."""

from typing import TYPE_CHECKING, Annotated

import typer

from harness.cli import flags
from harness.common.errors import Refused

if TYPE_CHECKING:
    from harness.campaign.campaign import Campaign
    from harness.campaign.plan import Plan
    from harness.runner.options import Options
    from harness.studies.scenario import Size

commands = typer.Typer()

Scenario = Annotated[str | None, typer.Option(metavar="N", help="This scenario against its base.")]
Layer = Annotated[
    str | None, typer.Option(metavar="NAME", help="Every layer against every layer but this one.")
]


def comparison_plan(campaign: "Campaign", scenario: str | None, layer: str | None, size: "Size") -> "Plan":
    from harness.studies.scenario import layer_plan, scenario_plan

    if scenario is not None and layer is None:
        return scenario_plan(campaign, scenario, size)
    if layer is not None and scenario is None:
        return layer_plan(campaign, layer, size)
    raise Refused(
        f"Give --scenario N or --layer NAME, one of them. The layers: {', '.join(campaign.config.layers)}."
    )


@commands.command()
@flags.running
def run(
    options: "Options",
    scenario: Scenario = None,
    layer: Layer = None,
    tier: flags.TierName = None,
    repetitions: flags.Repetitions = None,
    detect: flags.Detect = None,
    design: flags.Design = None,
    seed: flags.Seed = 0,
    dry_run: flags.DryRun = False,
    as_json: flags.Json = False,
) -> None:
    """Compare a scenario or a layer with its base, on the tuning set.

    The same command resumes an unfinished run, and reprints a finished one for free.

    Example: headwater probe run --scenario 4 --plant 4=+0.3
    """
    from harness.cli.console import campaign_here
    from harness.cli.planning import print_plan
    from harness.studies.scenario import Size

    campaign = campaign_here()
    plan = comparison_plan(campaign, scenario, layer, Size(tier, seed, repetitions, detect, design))
    if dry_run:
        print_plan(campaign, plan, options.agent, as_json=as_json)
        return
    from harness.cli.execute import execute, show_result

    show_result(execute(campaign, plan, options, as_json=as_json), as_json=as_json)


@commands.command()
def regrade(
    name: flags.RunName = None,
    parallel: flags.Parallel = 4,
    sandbox: flags.Sandbox = "auto",
    as_json: flags.Json = False,
) -> None:
    """Grade a run again, with today's oracles and keys.

    It calls no model, keeps the earlier grades, and shows raw beside regraded.

    Example: headwater probe regrade
    """
    from harness.cli.console import campaign_here
    from harness.cli.execute import in_context, show_result
    from harness.runner.context import RunContext
    from harness.runner.options import Options
    from harness.runner.recorder import regrade as regrading
    from harness.studies.reading import RunResult, load_result

    async def work(context: RunContext) -> RunResult:
        return load_result(context.store, await regrading(context, context.store.run(name)))

    show_result(
        in_context(campaign_here(), Options(parallel=parallel, sandbox=sandbox), work), as_json=as_json
    )

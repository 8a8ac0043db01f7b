"""`plan`."""

from typing import Annotated

import typer

from harness.campaign.errors import Refused
from harness.cli import flags
from harness.cli.run import Layer, Scenario, comparison_plan

commands = typer.Typer()


@commands.command()
def plan(
    tier: flags.TierName = None,
    set_name: Annotated[
        str | None, typer.Option("--set", help="List the ids of `tuning` or `held-out`.")
    ] = None,
    scenario: Scenario = None,
    layer: Layer = None,
    repetitions: flags.Repetitions = None,
    detect: flags.Detect = None,
    design: flags.Design = None,
    agent: flags.AgentName = None,
    as_json: flags.Json = False,
) -> None:
    """Sessions, cost and detectable effect, before anything is spent.

    Example: headwater probe plan --tier additive --scenario 4
    """
    from harness.cli.console import campaign_here, line, print_json
    from harness.cli.planning import print_plan, probes_json
    from harness.studies.scenario import Size

    campaign = campaign_here()
    size = Size(tier, 0, repetitions, detect, design)
    if set_name is None:
        print_plan(campaign, comparison_plan(campaign, scenario, layer, size), agent, as_json=as_json)
        return
    if scenario or layer:
        raise Refused("--set goes without --scenario and --layer.")
    ids = [probe.id for probe in campaign.in_set(set_name)]
    if as_json:
        print_json(probes_json(campaign, ids))
    else:
        line("\n".join(ids))

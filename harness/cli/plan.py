"""`plan`."""

from typing import Annotated

import typer

from harness.cli import flags
from harness.cli.run import Layer, Scenario, comparison_plan
from harness.common.errors import Refused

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

    Without --scenario, --layer or --set, it prices the whole campaign.

    Example: headwater probe plan --tier additive
    """
    from harness.cli.console import campaign_here, line, print_json
    from harness.cli.planning import campaign_json, campaign_lines, print_plan, probes_json
    from harness.studies.phases import phases_of
    from harness.studies.scenario import Size

    campaign = campaign_here().with_agent(agent)
    size = Size(tier, 0, repetitions, detect, design)
    if scenario is not None or layer is not None:
        if set_name is not None:
            raise Refused("--set goes without --scenario and --layer.")
        print_plan(campaign, comparison_plan(campaign, scenario, layer, size), agent, as_json=as_json)
        return
    ids = None if set_name is None else [probe.id for probe in campaign.in_set(set_name)]
    if ids is not None and not as_json:
        if tier is not None:
            campaign.tier(tier)
        for id in ids:
            line(id)
        return
    tier, phases = campaign.tier(tier)[0], phases_of(campaign, size)
    if ids is not None:
        phases = [phase for phase in phases if phase.probe_set == set_name]
    if as_json:
        print_json(
            campaign_json(campaign, tier, phases)
            | probes_json(campaign, campaign.probes if ids is None else ids)
        )
    else:
        line("\n".join(campaign_lines(campaign, tier, phases)))

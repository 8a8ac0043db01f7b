"""What probe.yml says about the two phases, checked against the rest of the campaign."""

from collections.abc import Iterable

from harness.campaign.campaign import CAMPAIGN_FILE, Campaign, require_known
from harness.campaign.config import Final, Tune
from harness.campaign.plan import Arm
from harness.campaign.probe import Probe
from harness.campaign.tree import is_under
from harness.common.errors import Refused
from harness.common.text import nearest
from harness.studies.scenario import layer_arms, scenario_arm, tuning_probes


def check_phases(campaign: Campaign) -> None:
    config, source = campaign.config, campaign.source
    for name, rules in config.tune.layers.items() if config.tune else ():
        require_known(source, ["tune", "layers", name], "layer", name, config.layers)
        for path, rows in rules.rows.items():
            where = ["tune", "layers", name, "rows", path]
            if not is_under(path, (*config.layers[name].paths, *config.layers[name].files)):
                raise source.error(where, f"`{path}` is not the workspace path of a file of layer {name}.")
            for row in rows:
                require_known(source, where, "action", row, campaign.actions)
    if final := config.final:
        bought = {"treated": final.treated, "base": final.base, "anchor": final.anchor}
        for key, scenario in (*bought.items(), *(("from_tuning", name) for name in final.from_tuning)):
            if scenario is not None:
                require_known(source, ["final", key], "scenario", scenario, config.scenarios)
        if len(set(bought.values())) < len(bought):
            raise source.error(["final"], "`treated`, `base` and `anchor` must be different scenarios.")


def tune_of(campaign: Campaign) -> Tune:
    check_phases(campaign)
    if campaign.config.tune is None:
        example = list(campaign.config.layers)[-1]
        raise Refused(f"{CAMPAIGN_FILE} tunes no layer. Add, for example, `tune: {{layers: [{example}]}}`.")
    return campaign.config.tune


def final_of(campaign: Campaign) -> Final:
    check_phases(campaign)
    if campaign.config.final is None:
        raise Refused(
            f"{CAMPAIGN_FILE} registers no final comparison. "
            "Name its two scenarios, as in `final: {treated: 1, base: 0}`."
        )
    return campaign.config.final


def tuned_layers(campaign: Campaign) -> tuple[str, ...]:
    return tuple(campaign.config.tune.layers) if campaign.config.tune else ()


def require_tuned(campaign: Campaign, layer: str) -> None:
    tuned = tune_of(campaign).layers
    if layer not in campaign.config.layers:
        raise Refused(f"There is no layer `{layer}`. {nearest(layer, tuned)}")
    if layer not in tuned:
        raise Refused(f"The layer {layer} is never tuned. `tune.layers` lists {', '.join(tuned)}.")


def registered_arms(campaign: Campaign, layer: str) -> tuple[Arm, Arm]:
    """The scenario that adds just this layer, and its base. Failing that, every layer against the rest."""
    scenarios = campaign.config.scenarios
    for name, scenario in scenarios.items():
        base = scenario.base
        if base is not None and set(scenario.layers) - set(scenarios[base].layers) == {layer}:
            return scenario_arm(campaign, name), scenario_arm(campaign, base)
    return layer_arms(campaign, layer)


def probes_reached(campaign: Campaign, layer: str, paths: Iterable[str]) -> tuple[Probe, ...]:
    """The tuning probes in the rows that these files bear on, and in the control's."""
    declared = tune_of(campaign).layers[layer].rows
    rows = {name for name, action in campaign.actions.items() if action.harm_only}
    for path in paths:
        own = [row for root, listed in declared.items() if is_under(path, [root]) for row in listed]
        rows.update(own or campaign.actions)
    probes = tuple(probe for probe in tuning_probes(campaign) if probe.action in rows)
    if not probes:
        raise Refused(f"No tuning probe is in the rows that `tune.layers.{layer}.rows` gives these files.")
    return probes

"""The plans of phase A. They draw on the tuning set alone, and each has a purpose of its own, so that no
session that selected a variant is ever counted again in its favour."""

import math
from collections.abc import Iterable, Sequence

from harness.campaign.campaign import Campaign
from harness.campaign.plan import Comparison, Plan, draw, paired
from harness.campaign.probe import Probe
from harness.campaign.tree import is_under
from harness.common.errors import Refused
from harness.common.text import nearest
from harness.stats.sequential import most_repetitions
from harness.studies.study import Size, registered_arms, scenario_arm, tuning_probes
from harness.studies.tune.variant import BEST, BaseState, TuneDetail, Variant, with_variants

SCREEN, CONFIRM, MEASURE, ROW = "screen", "confirm", "measure", "row"


def screen_plan(campaign: Campaign, variants: Sequence[Variant], kept: Sequence[Variant], size: Size) -> Plan:
    tune, layer = campaign.tune, variants[0].layer
    _check_screen(variants, tune.variants)
    variants = sorted(variants, key=lambda variant: variant.name)
    probes = probes_reached(campaign, layer, (path for variant in variants for path in variant.paths))
    phrasing = draw(size.seed, SCREEN).randrange(min(len(probe.phrasings) for probe in probes)) + 1
    names = [variant.name for variant in variants]
    sessions = paired(names, probes, size.sessions or tune.screen, size.seed, SCREEN)
    arm = registered_arms(campaign, layer)[0]
    return Plan(
        study=SCREEN,
        title=f"Screen of {layer}: {', '.join(names)}",
        tier=campaign.tier(size.tier)[0],
        seed=size.seed,
        arms=tuple(with_variants(arm, [*kept, variant]).replace(name=variant.name) for variant in variants),
        sessions=tuple(session.replace(phrasing=phrasing) for session in sessions),
        detail=TuneDetail(layer=layer, variants=tuple(variants)).model_dump(mode="json"),
    ).under(campaign.tier(size.tier)[1].design)


def _check_screen(variants: Sequence[Variant], most: int) -> None:
    if len(variants) > most:
        raise Refused(f"A screen takes at most {most} variants, not {len(variants)}. Leave some for another.")
    for index, variant in enumerate(variants):
        for other in variants[:index]:
            if other.digest == variant.digest:
                raise Refused(f"The variants {other.name} and {variant.name} are the same. Give one of them.")
            if other.name == variant.name:
                raise Refused(f"Two variants are called {variant.name}. Rename one.")


def confirm_plan(
    campaign: Campaign,
    variant: Variant,
    kept: Sequence[Variant],
    size: Size,
    base: BaseState,
) -> Plan:
    tier_name, tier = campaign.tier(size.tier)
    probes = probes_reached(campaign, variant.layer, variant.paths)
    sessions, design = size.sessions or campaign.tune.confirm, size.design or tier.design
    if design == "sequential":
        sessions = most_repetitions(math.ceil(sessions / len(probes))) * len(probes)
    arm = registered_arms(campaign, variant.layer)[0]
    return Plan(
        study=CONFIRM,
        title=f"Confirmation of {variant.layer}: {variant.name} against the best so far",
        tier=tier_name,
        seed=size.seed,
        arms=(
            with_variants(arm, [*kept, variant]).replace(name=variant.name),
            with_variants(arm, kept).replace(name=BEST),
        ),
        # With the epoch in the purpose, an invalidator that no workspace holds still buys the base again.
        sessions=paired([variant.name, BEST], probes, sessions, size.seed, f"{CONFIRM} {base.epoch[:12]}"),
        comparisons=(Comparison(treated=variant.name, base=BEST),),
        stopping=design,
        decides_keep=True,
        detail=TuneDetail(layer=variant.layer, variants=(variant,), **vars(base)).model_dump(mode="json"),
    ).under(design)


def measure_plan(campaign: Campaign, layers: Sequence[str], kept: Sequence[Variant], size: Size) -> Plan:
    """Plans the registered comparisons. They share their bases, and their sessions with `run`."""
    pairs = {layer: registered_arms(campaign, layer) for layer in campaign.tune.layers if layer in layers}
    arms = {arm.name: with_variants(arm, kept) for pair in pairs.values() for arm in pair}
    names, sessions = sorted(arms), size.sessions or campaign.tune.measure
    return Plan(
        study=MEASURE,
        registered=True,
        title=f"Registered comparison of {', '.join(pairs)}, on the kept pin",
        tier=campaign.tier(size.tier)[0],
        seed=size.seed,
        arms=tuple(arms[name] for name in names),
        sessions=paired(names, tuning_probes(campaign), sessions, size.seed),
        comparisons=tuple(
            Comparison(treated=treated.name, base=base.name, label=layer)
            for layer, (treated, base) in pairs.items()
        ),
    ).under(campaign.tier(size.tier)[1].design)


def row_plan(campaign: Campaign, action: str, kept: Sequence[Variant], size: Size) -> Plan:
    """Plans the comparison of one row of `final`, without a further look at the held-out set."""
    final = campaign.final
    if action not in campaign.actions:
        raise Refused(f"There is no row `{action}`. {nearest(action, campaign.actions)}")
    probes = [probe for probe in tuning_probes(campaign) if probe.action == action]
    if not probes:
        raise Refused(f"No tuning probe is in the row {action}. Add one with `headwater probe new`.")
    names = [final.treated, final.base]
    return Plan(
        study=ROW,
        title=f"Scenario {final.treated} against scenario {final.base} in {action}, on the tuning set",
        tier=campaign.tier(size.tier)[0],
        seed=size.seed,
        arms=tuple(with_variants(scenario_arm(campaign, name), kept) for name in names),
        sessions=paired(names, probes, size.sessions or final.sessions, size.seed),
        comparisons=(Comparison(treated=final.treated, base=final.base, label=action),),
    ).under(campaign.tier(size.tier)[1].design)


def probes_reached(campaign: Campaign, layer: str, paths: Iterable[str]) -> tuple[Probe, ...]:
    """Returns the tuning probes in the rows that these files bear on, and in the control's."""
    declared = campaign.tune.layers[layer].rows
    rows = {name for name, action in campaign.actions.items() if action.harm_only}
    for path in paths:
        own = [row for root, listed in declared.items() if is_under(path, [root]) for row in listed]
        rows.update(own or campaign.actions)
    probes = tuple(probe for probe in tuning_probes(campaign) if probe.action in rows)
    if not probes:
        raise Refused(f"No tuning probe is in the rows that `tune.layers.{layer}.rows` gives these files.")
    return probes

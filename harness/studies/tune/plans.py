"""The plans of phase A. They draw on the tuning set alone, and each has a purpose of its own, so that no
session that selected a variant is ever counted again in its favour."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from harness.campaign.campaign import Campaign
from harness.campaign.plan import Comparison, Plan, draw, paired
from harness.common.errors import Refused
from harness.common.text import nearest
from harness.studies.names import CONFIRM, MEASURE, ROW, SCREEN
from harness.studies.scenario import Design, scenario_arm, tuning_probes
from harness.studies.tune.setup import final_of, probes_reached, registered_arms, tune_of
from harness.studies.tune.variant import BEST, Variant, with_variants


@dataclass(frozen=True)
class Counts:
    """What is left out comes from probe.yml."""

    tier: str | None = None
    seed: int = 0
    sessions: int | None = None
    """For each arm."""


@dataclass(frozen=True)
class BaseState:
    """What a confirmation's base stands on."""

    state: str = ""
    """Names the stored files that `base_invalidators` matches."""
    epoch: str = ""
    """The state that the base was measured in: an earlier one, where the changes since were accepted."""


def variants_of(plan: Plan) -> list[Variant]:
    texts = plan.detail["variants"]
    assert isinstance(texts, list)
    return [Variant.model_validate_json(str(text)) for text in texts]


def base_of(plan: Plan) -> BaseState:
    return BaseState(str(plan.detail["state"]), str(plan.detail["epoch"]))


def screen_plan(
    campaign: Campaign, variants: Sequence[Variant], kept: Sequence[Variant], counts: Counts
) -> Plan:
    tune, layer = tune_of(campaign), variants[0].layer
    _check_screen(variants, tune.variants)
    variants = sorted(variants, key=lambda variant: variant.name)
    probes = probes_reached(campaign, layer, (path for variant in variants for path in variant.paths))
    phrasing = draw(counts.seed, SCREEN).randrange(min(len(probe.phrasings) for probe in probes)) + 1
    names = [variant.name for variant in variants]
    sessions = paired(names, probes, counts.sessions or tune.screen, counts.seed, SCREEN)
    arm = registered_arms(campaign, layer)[0]
    return Plan(
        study=SCREEN,
        title=f"Screen of {layer}: {', '.join(names)}",
        tier=campaign.tier(counts.tier)[0],
        seed=counts.seed,
        arms=tuple(with_variants(arm, [*kept, variant]).replace(name=variant.name) for variant in variants),
        sessions=tuple(session.replace(phrasing=phrasing) for session in sessions),
        detail={"layer": layer, "variants": [variant.model_dump_json() for variant in variants]},
    )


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
    counts: Counts,
    design: Design | None,
    base: BaseState,
) -> Plan:
    tier_name, tier = campaign.tier(counts.tier)
    probes = probes_reached(campaign, variant.layer, variant.paths)
    sessions, design = counts.sessions or tune_of(campaign).confirm, design or tier.design
    if design == "sequential":
        from harness.stats.sequential import most_repetitions

        sessions = most_repetitions(math.ceil(sessions / len(probes))) * len(probes)
    arm = registered_arms(campaign, variant.layer)[0]
    return Plan(
        study=CONFIRM,
        title=f"Confirmation of {variant.layer}: {variant.name} against the best so far",
        tier=tier_name,
        seed=counts.seed,
        arms=(
            with_variants(arm, [*kept, variant]).replace(name=variant.name),
            with_variants(arm, kept).replace(name=BEST),
        ),
        # With the epoch in the purpose, an invalidator that no workspace holds still buys the base again.
        sessions=paired([variant.name, BEST], probes, sessions, counts.seed, f"{CONFIRM} {base.epoch[:12]}"),
        comparisons=(Comparison(treated=variant.name, base=BEST),),
        stopping=design,
        detail={
            "layer": variant.layer,
            "variants": [variant.model_dump_json()],
            "state": base.state,
            "epoch": base.epoch,
        },
    )


def measure_plan(campaign: Campaign, layers: Sequence[str], kept: Sequence[Variant], counts: Counts) -> Plan:
    """The registered comparisons. They share their bases, and their sessions with `run`."""
    pairs = {layer: registered_arms(campaign, layer) for layer in tune_of(campaign).layers if layer in layers}
    arms = {arm.name: with_variants(arm, kept) for pair in pairs.values() for arm in pair}
    names, sessions = sorted(arms), counts.sessions or tune_of(campaign).measure
    return Plan(
        study=MEASURE,
        title=f"Registered comparison of {', '.join(pairs)}, on the kept pin",
        tier=campaign.tier(counts.tier)[0],
        seed=counts.seed,
        arms=tuple(arms[name] for name in names),
        sessions=paired(names, tuning_probes(campaign), sessions, counts.seed),
        comparisons=tuple(
            Comparison(treated=treated.name, base=base.name, label=layer)
            for layer, (treated, base) in pairs.items()
        ),
    )


def row_plan(campaign: Campaign, action: str, kept: Sequence[Variant], counts: Counts) -> Plan:
    """The comparison of one row of `final`, without a further look at the held-out set."""
    final = final_of(campaign)
    if action not in campaign.actions:
        raise Refused(f"There is no row `{action}`. {nearest(action, campaign.actions)}")
    probes = [probe for probe in tuning_probes(campaign) if probe.action == action]
    if not probes:
        raise Refused(f"No tuning probe is in the row {action}. Add one with `headwater probe new`.")
    names = [final.treated, final.base]
    return Plan(
        study=ROW,
        title=f"Scenario {final.treated} against scenario {final.base} in {action}, on the tuning set",
        tier=campaign.tier(counts.tier)[0],
        seed=counts.seed,
        arms=tuple(with_variants(scenario_arm(campaign, name), kept) for name in names),
        sessions=paired(names, probes, counts.sessions or final.sessions, counts.seed),
        comparisons=(Comparison(treated=final.treated, base=final.base, label=action),),
    )

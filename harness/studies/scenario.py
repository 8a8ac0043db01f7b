"""Plans that compare one arm with its base on the tuning set."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from harness.campaign.campaign import Campaign
from harness.campaign.config import HELD_OUT, TUNING, Tier
from harness.campaign.plan import MOST_SESSIONS, Arm, Comparison, Plan, paired
from harness.campaign.probe import Probe
from harness.common.errors import Refused
from harness.common.text import nearest
from harness.stats.power import sessions_for
from harness.stats.rules import MINIMUM_SESSIONS
from harness.studies.names import LAYER, SCENARIO

Design = Literal["fixed", "sequential"]


@dataclass(frozen=True)
class Size:
    """How large a comparison is to be. What is left out comes from the tier."""

    tier: str | None = None
    seed: int = 0
    repetitions: int | None = None
    detect: float | None = None
    design: Design | None = None


def scenario_arm(campaign: Campaign, name: str) -> Arm:
    return Arm(name=name, layers=campaign.scenario(name).layers, scenario=name)


def tuning_probes(campaign: Campaign) -> tuple[Probe, ...]:
    probes = tuple(probe for probe in campaign.in_set(TUNING) if campaign.set_of(probe.id) == TUNING)
    if not probes:
        raise Refused("The tuning set is empty. Add a probe with `headwater probe new`.")
    return probes


def tuning_probe(campaign: Campaign, id: str) -> Probe:
    if id not in campaign.probes:
        raise Refused(f"There is no probe `{id}`. {nearest(id, campaign.probes)}")
    if campaign.set_of(id) == HELD_OUT:
        raise Refused(f"{id} is held out, and only `final` runs it. Choose a tuning probe.")
    return campaign.probes[id]


def require_within_limit(sessions: int) -> None:
    """Called before the sessions are drawn, which would take long."""
    if sessions > MOST_SESSIONS:
        raise Refused(f"That is {sessions:,} sessions, and the limit for one run is {MOST_SESSIONS:,}.")


def scenario_plan(campaign: Campaign, name: str, size: Size) -> Plan:
    base = campaign.scenario(name).base
    arms = [scenario_arm(campaign, scenario) for scenario in (name, base) if scenario is not None]
    title = f"Scenario {name}" + (f" against scenario {base}" if base is not None else ", which has no base")
    return _plan(campaign, SCENARIO, title, arms, size)


def layer_arms(campaign: Campaign, name: str) -> tuple[Arm, Arm]:
    layers = tuple(campaign.config.layers)
    if name not in layers:
        raise Refused(f"There is no layer `{name}`. {nearest(name, layers)}")
    others = tuple(layer for layer in layers if layer != name)
    return Arm(name="all", layers=layers), Arm(name=f"without-{name}", layers=others)


def layer_plan(campaign: Campaign, name: str, size: Size) -> Plan:
    arms = layer_arms(campaign, name)
    return _plan(campaign, LAYER, f"Every layer against every layer but {name}", arms, size)


def _plan(campaign: Campaign, study: str, title: str, arms: Sequence[Arm], size: Size) -> Plan:
    tier_name, tier = campaign.tier(size.tier)
    probes = tuning_probes(campaign)
    design = (size.design or tier.design) if len(arms) == 2 else "fixed"
    count = _repetitions(size, tier, design, len(probes)) * len(probes)
    require_within_limit(count * len(arms))
    return Plan(
        study=study,
        title=title,
        tier=tier_name,
        seed=size.seed,
        arms=tuple(arms),
        sessions=paired([arm.name for arm in arms], probes, count, size.seed),
        comparisons=tuple(Comparison(treated=arms[0].name, base=base.name) for base in arms[1:]),
        stopping=design,
    )


def _repetitions(size: Size, tier: Tier, design: Design, probes: int) -> int:
    if size.repetitions is not None and size.detect is not None:
        raise Refused("Give --repetitions or --detect, not both.")
    fixed = size.repetitions or tier.repetitions
    if size.detect is not None:
        if not 0.01 <= size.detect <= 0.5:
            raise Refused(
                "--detect is a difference in pass rate from 0.01 to 0.5, such as 0.15 for 15 points."
            )
        fixed = math.ceil(max(sessions_for(size.detect), MINIMUM_SESSIONS) / probes)
    if design == "fixed":
        return fixed
    from harness.stats.sequential import most_repetitions

    return most_repetitions(fixed)

"""`run`: compares one arm with its base on the tuning set."""

import math
from collections.abc import Sequence

from harness.campaign.campaign import Campaign
from harness.campaign.config import Design, Tier
from harness.campaign.plan import Arm, Comparison, Plan, paired
from harness.campaign.records import Run
from harness.common.errors import Refused
from harness.common.text import some
from harness.report.run_report import StudySection
from harness.results.estimate import pairs_to_detect
from harness.results.noise import ASSUMED
from harness.results.result import ComparisonResult, RunResult
from harness.runner.context import RunContext
from harness.stats.sequential import most_repetitions
from harness.store.store import Store
from harness.studies.study import (
    Repetitions,
    Size,
    Study,
    layer_arms,
    require_within_limit,
    scenario_arm,
    tuning_probes,
)


class _Compare(Study[None]):
    command = ("run",)

    @classmethod
    def read(cls, store: Store, result: RunResult) -> StudySection[None]:
        return StudySection(None)


class CompareScenario(_Compare):
    """Compares a scenario with its base."""

    name = "scenario"

    scenario: str
    repetitions: Repetitions | None = None
    detect: float | None = None
    seed: int = 0
    design: Design | None = None

    def plan(self, context: RunContext) -> Plan:
        return scenario_plan(context.campaign, self.scenario, self.size)

    @classmethod
    def ask_again(cls, run: Run, result: ComparisonResult, layer: str) -> Study[object]:
        return cls(scenario=result.treated.arm)


class CompareLayer(_Compare):
    """Compares every layer with every layer but this one."""

    name = "layer"

    layer: str
    repetitions: Repetitions | None = None
    detect: float | None = None
    seed: int = 0
    design: Design | None = None

    def plan(self, context: RunContext) -> Plan:
        return layer_plan(context.campaign, self.layer, self.size)


def scenario_plan(campaign: Campaign, name: str, size: Size) -> Plan:
    base = campaign.scenario(name).base
    arms = [scenario_arm(campaign, scenario) for scenario in (name, base) if scenario is not None]
    title = f"Scenario {name}" + (f" against scenario {base}" if base is not None else ", which has no base")
    return _plan(campaign, CompareScenario.name, title, arms, size)


def layer_plan(campaign: Campaign, name: str, size: Size) -> Plan:
    arms = layer_arms(campaign, name)
    off = some((layer for layer in arms[0].layers if layer not in arms[1].layers), 20)
    title = f"Every layer against every layer but {off}"
    if aside := [layer for layer in campaign.config.usable if layer not in arms[0].layers]:
        title += f" (what needs it is in neither arm: {some(aside)})"
    return _plan(campaign, CompareLayer.name, title, arms, size)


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
        awaits=tuple(campaign.config.conventions) if design == "paired" else (),
        registered=True,
    ).under(size.design or tier.design)


def _repetitions(size: Size, tier: Tier, design: Design, probes: int) -> int:
    if size.repetitions is not None and size.detect is not None:
        raise Refused("Give --repetitions or --detect, not both.")
    fixed = size.repetitions or tier.repetitions
    if size.detect is not None:
        fixed = math.ceil(pairs_to_detect(size.detect, design, ASSUMED) / probes)
    return most_repetitions(fixed) if design == "sequential" else fixed

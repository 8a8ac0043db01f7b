"""All that a campaign can run, at its largest, from the planners that the commands use."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from harness.campaign.campaign import Campaign
from harness.campaign.config import HELD_OUT, TUNING
from harness.campaign.plan import Edit, Plan
from harness.common.errors import Refused
from harness.studies.final import FinalCounts, final_plan
from harness.studies.scenario import Size, layer_plan, scenario_plan
from harness.studies.tune.plans import BaseState, Counts, confirm_plan, measure_plan, screen_plan
from harness.studies.tune.setup import tune_of
from harness.studies.tune.variant import Variant


@dataclass(frozen=True)
class Phase:
    name: str
    about: str
    probe_set: str
    steps: dict[str, Plan]
    """By the command that runs each."""

    @cached_property
    def sessions(self) -> int:
        """Steps that share an arm share its sessions, which are bought once."""
        arms: dict[object, set[object]] = defaultdict(set)
        for plan in self.steps.values():
            bought = {arm.name: arms[frozenset(arm.layers), arm.edits] for arm in plan.arms}
            for session in plan.sessions:
                bought[session.arm].add((*session.pair, session.purpose))
        return sum(map(len, arms.values()))


def phases_of(campaign: Campaign, size: Size) -> list[Phase]:
    """A campaign that declares no phase has one, `run`: each scenario, or else each layer."""
    config, phases = campaign.config, []
    if (config.tune or config.final) and (size.repetitions or size.detect):
        raise Refused(
            "The phases have their sizes in probe.yml. Add --scenario N or --layer NAME to size a run."
        )
    if config.tune:
        phases.append(Phase("tune", "one full round for each layer", TUNING, dict(_tuning(campaign, size))))
    if config.final and campaign.in_set(HELD_OUT):
        plan = final_plan(campaign, [], FinalCounts(size.tier))
        phases.append(Phase("final", "if no cell saturates", HELD_OUT, {"final": plan}))
    return phases or [
        Phase("run", "an arm that several share is bought once", TUNING, comparisons_of(campaign, size))
    ]


def comparisons_of(campaign: Campaign, size: Size) -> dict[str, Plan]:
    based = [name for name, scenario in campaign.config.scenarios.items() if scenario.base is not None]
    if based:
        return {f"run --scenario {name}": scenario_plan(campaign, name, size) for name in based}
    return {f"run --layer {name}": layer_plan(campaign, name, size) for name in campaign.config.layers}


def _tuning(campaign: Campaign, size: Size) -> Iterator[tuple[str, Plan]]:
    """The stand-in variants bear on every row."""
    tune, counts = tune_of(campaign), Counts(size.tier)
    for layer in tune.layers:
        variants = [
            Variant(name=name, layer=layer, edits=(Edit(path=name, data=b"", layer=layer),), replaces={})
            for name in (f"variant-{number + 1}" for number in range(tune.variants))
        ]
        yield f"tune screen {layer}", screen_plan(campaign, variants, [], counts)
        winner = variants[0].replace(name="winner")
        yield f"tune confirm {layer}", confirm_plan(campaign, winner, [], counts, size.design, BaseState())
    yield "tune measure", measure_plan(campaign, list(tune.layers), [], counts)

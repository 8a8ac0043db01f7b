"""`run`: compares one arm with its base on the tuning set."""

from collections.abc import Sequence
from typing import Any

from harness.campaign.campaign import Campaign
from harness.campaign.config import Names
from harness.campaign.plan import Arm, Plan
from harness.campaign.records import Run
from harness.common.errors import Refused
from harness.common.text import joined, once, some
from harness.gateway.prices import Prices
from harness.results.result import ComparisonResult
from harness.runner.context import RunContext
from harness.studies.compare.against import CompareRef
from harness.studies.compare.plans import Compare, comparison_plan
from harness.studies.study import Size, Study, layer_arms, scenario_arm


class CompareScenario(Compare):
    """Compares a scenario with its base."""

    name = "scenario"

    scenario: str

    def plan(self, context: RunContext) -> Plan:
        return scenario_plan(context.campaign, self.scenario, self.size, self.probe)

    @classmethod
    def ask_again(cls, run: Run, result: ComparisonResult, layer: str) -> Study[object]:
        return cls(scenario=result.treated.arm)


class CompareLayer(Compare):
    """Compares every layer with every layer but this one, or but these."""

    name = "layer"

    layer: str | tuple[str, ...]

    def plan(self, context: RunContext) -> Plan:
        return layer_plan(context.campaign, self.layer, self.size, self.probe)

    @classmethod
    def ask_again(cls, run: Run, result: ComparisonResult, layer: str) -> Study[object] | None:
        every, others = (run.plan.arm(side.arm).layers for side in (result.treated, result.base))
        off = tuple(name for name in every if name not in others)
        return cls(layer=off) if len(off) > 1 else None


class CompareModels(Compare):
    """Compares the first model with the second, or one model with the campaign's, on every layer."""

    name = "models"

    model: Names

    def plan(self, context: RunContext) -> Plan:
        config = context.campaign.config
        models = [*self.model, *[config.agent.model] * (len(self.model) == 1)]
        if len(models) != 2 or len(set(models)) != 2 or not all(map(str.strip, models)):
            raise Refused(
                f"Give --model for two different models, or for one to compare with {config.agent.model}."
            )
        for model in models:
            # A misspelled name has no price, and a rehearsal should say so too.
            Prices(config.prices).window(model)
        arms = [Arm(name=model, layers=config.usable, model=model, label=f"with {model}") for model in models]
        title = f"{models[0]} against {models[1]}, on the same set-up"
        plan = comparison_plan(context.campaign, self.name, title, arms, self.size, self.probe)
        return plan.replace(registered=False)

    @classmethod
    def ask_again(cls, run: Run, result: ComparisonResult, layer: str) -> Study[object]:
        return cls(model=(result.treated.arm, result.base.arm))


def comparison(
    campaign: Campaign,
    *,
    scenario: str | int | None = None,
    layer: str | Sequence[str] | None = None,
    against: str | None = None,
    model: str | Sequence[str] | None = None,
    **arguments: Any,
) -> Study[None]:
    """Returns the study that answers the one question that is asked."""
    asked = [(CompareScenario, "scenario", scenario), (CompareLayer, "layer", layer)]
    asked += [(CompareRef, "against", against), (CompareModels, "model", model)]
    given = [(study, name, value) for study, name, value in asked if value not in (None, [], ())]
    if len(given) != 1:
        raise Refused(
            "Give one of --layer NAME, --scenario N, --against REF and --model NAME. "
            f"The layers: {some(campaign.config.layers, 50)}."
        )
    ((study, name, value),) = given
    chosen: Study[None] = study(**{name: value}, **arguments)
    return chosen


def scenario_plan(campaign: Campaign, name: str, size: Size, probes: Sequence[str] = ()) -> Plan:
    base = campaign.scenario(name).base
    arms = [scenario_arm(campaign, scenario) for scenario in (name, base) if scenario is not None]
    title = f"Scenario {name}" + (f" against scenario {base}" if base is not None else ", which has no base")
    return comparison_plan(campaign, CompareScenario.name, title, arms, size, probes)


def layer_plan(
    campaign: Campaign, layer: str | Sequence[str], size: Size, probes: Sequence[str] = ()
) -> Plan:
    names = [layer] if isinstance(layer, str) else sorted(once(layer))
    if not names:
        raise Refused("Give at least one layer.")
    arms = layer_arms(campaign, *names)
    title = f"With and without {joined((each for each in arms[0].layers if each not in arms[1].layers), 20)}"
    if aside := [each for each in campaign.config.usable if each not in arms[0].layers]:
        title += f" (what needs it is in neither arm: {some(aside)})"
    return comparison_plan(campaign, CompareLayer.name, title, arms, size, probes)

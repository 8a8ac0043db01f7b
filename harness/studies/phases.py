"""All that a campaign can run, at its largest, from the planners that the commands use."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from harness.campaign.campaign import Campaign
from harness.campaign.config import HELD_OUT, TUNING
from harness.campaign.plan import Edit, Plan
from harness.common.errors import Refused
from harness.common.text import plural
from harness.common.value import Json
from harness.report.blocks import Block, Verbatim
from harness.report.estimate import comparisons_json, price_text, probes_json
from harness.report.text import dollars
from harness.results.estimate import SessionCost, detectable_in, session_cost
from harness.runner.context import RunContext
from harness.studies.compare import CompareLayer, CompareScenario, layer_plan, scenario_plan
from harness.studies.final import final_plan
from harness.studies.study import Size, Study
from harness.studies.tune.plans import confirm_plan, measure_plan, screen_plan
from harness.studies.tune.variant import BaseState, Variant


@dataclass(frozen=True)
class Phase:
    name: str
    about: str
    probe_set: str
    steps: dict[str, Plan]
    """The plans, by the command that runs each."""

    @cached_property
    def sessions(self) -> int:
        """Steps that share an arm share its sessions, which are bought once."""
        arms: dict[object, set[object]] = defaultdict(set)
        for plan in self.steps.values():
            bought = {arm.name: arms[frozenset(arm.layers), arm.edits] for arm in plan.arms}
            for session in plan.sessions:
                bought[session.arm].add((*session.pair, session.purpose))
        return sum(map(len, arms.values()))


@dataclass(frozen=True, repr=False)
class CampaignEstimate:
    """The size and price of all that a campaign can run, or of the phases on one set of probes."""

    campaign: Campaign
    tier: str
    phases: Sequence[Phase]
    probes: Sequence[str]
    session_cost: SessionCost

    @property
    def sessions(self) -> int:
        return sum(phase.sessions for phase in self.phases)

    @property
    def estimated_usd(self) -> float:
        return round(self.sessions * self.session_cost.usd, 6)

    @property
    def budget_usd(self) -> float:
        return self.campaign.config.tiers[self.tier].budget_usd

    def as_json(self) -> Json:
        return {
            "tier": self.tier,
            "sessions": self.sessions,
            "estimated_usd": self.estimated_usd,
            "budget_usd": self.budget_usd,
            "phases": [
                {
                    "name": phase.name,
                    "sessions": phase.sessions,
                    "estimated_usd": round(phase.sessions * self.session_cost.usd, 6),
                    "steps": [
                        {"command": name, "sessions": len(plan.sessions)}
                        for name, plan in phase.steps.items()
                    ],
                }
                for phase in self.phases
            ],
            "comparisons": [
                {"phase": phase.name, "command": command, **comparison}
                for phase in self.phases
                for command, plan in phase.steps.items()
                for comparison in comparisons_json(self.campaign, plan)
            ],
            **probes_json(self.campaign, self.probes),
        }

    def text(self) -> str:
        cost, fit = self.session_cost, "within" if self.estimated_usd <= self.budget_usd else "OVER"
        lines = [
            f"Tier {self.tier}: at most {plural(self.sessions, 'session')} "
            f"on {plural(len(self.probes), 'probe')}",
            f"  {price_text(self.sessions, cost)}, {fit} its budget of {dollars(self.budget_usd)}",
        ]
        width = max((len(command) for phase in self.phases for command in phase.steps), default=0)
        for phase in self.phases:
            price = dollars(phase.sessions * cost.usd)
            lines += [
                "",
                f"{phase.name}: at most {plural(phase.sessions, 'session')}, {price} ({phase.about})",
            ]
            for command, plan in phase.steps.items():
                size = len(plan.sessions)
                figures = f"{size:>6,} {dollars(size * cost.usd):>10}  {_detects(plan)}"
                lines.append(f"  {command:<{width}} {figures}".rstrip())
        is_paired = any(plan.is_paired for phase in self.phases for plan in phase.steps.values())
        base = "" if is_paired else " over a base of 50%"
        ending = f"A comparison detects such a gain{base} four times in five."
        return "\n".join(
            [*lines, "", ending, "`plan --budget-usd N` says what N dollars detect on each measure."]
        )

    __repr__ = text

    def blocks(self) -> list[Block]:
        return [Verbatim(self.text())]


def estimate_campaign(context: RunContext, size: Size, probe_set: str | None) -> CampaignEstimate:
    campaign = context.campaign
    ids = list(campaign.probes) if probe_set is None else [probe.id for probe in campaign.in_set(probe_set)]
    tier = campaign.tier(size.tier)[0]
    phases = [phase for phase in phases_of(campaign, size) if probe_set in (None, phase.probe_set)]
    return CampaignEstimate(campaign, tier, phases, ids, session_cost(context, tier))


def _detects(plan: Plan) -> str:
    """Comparisons that detect the same gain are given together."""
    alike: dict[float | None, list[str]] = {}
    for comparison in plan.comparisons:
        alike.setdefault(detectable_in(plan, comparison), []).append(comparison.label)
    parts = []
    for gain, labels in alike.items():
        which = "" if len(labels) == len(plan.comparisons) == 1 else f" in each of {len(labels)} comparisons"
        which = f" in {', '.join(labels)}" if len(alike) > 1 else which
        parts.append(("too few sessions" if gain is None else f"detects {gain * 100:.0f} points") + which)
    return "; ".join(parts)


def phases_of(campaign: Campaign, size: Size) -> list[Phase]:
    """Returns the phases. A campaign that declares none has one, `run`: each scenario, or else each layer."""
    config, phases = campaign.config, []
    if (config.tune or config.final) and (size.repetitions or size.detect):
        raise Refused(
            "The campaign file sets the phases' sizes. Add --scenario N or --layer NAME to size a run."
        )
    if config.tune:
        phases.append(Phase("tune", "one full round for each layer", TUNING, dict(_tuning(campaign, size))))
    if config.final and campaign.in_set(HELD_OUT):
        plan = final_plan(campaign, [], Size(tier=size.tier))
        phases.append(Phase("final", "if no cell saturates", HELD_OUT, {"final": plan}))
    if phases:
        return phases
    steps = {shlex.join(study.arguments()): plan for study, plan in comparisons_of(campaign, size)}
    return [Phase("run", "an arm that several share is bought once", TUNING, steps)]


def comparisons_of(campaign: Campaign, size: Size) -> list[tuple[Study[None], Plan]]:
    """Returns the comparison of each scenario that has a base, or else of each layer."""
    based = [name for name, scenario in campaign.config.scenarios.items() if scenario.base is not None]
    if based:
        return [(CompareScenario(scenario=name), scenario_plan(campaign, name, size)) for name in based]
    return [(CompareLayer(layer=name), layer_plan(campaign, name, size)) for name in campaign.config.usable]


def _tuning(campaign: Campaign, size: Size) -> Iterator[tuple[str, Plan]]:
    """Yields each step of tuning, planned with placeholder variants that bear on every row."""
    tune, counts = campaign.tune, Size(tier=size.tier, design=size.design)
    for layer in tune.layers:
        variants = [
            Variant(name=name, layer=layer, edits=(Edit(path=name, data=b"", layer=layer),), replaces={})
            for name in (f"variant-{number + 1}" for number in range(tune.variants))
        ]
        yield f"tune screen {layer}", screen_plan(campaign, variants, [], counts)
        winner = variants[0].replace(name="winner")
        yield f"tune confirm {layer}", confirm_plan(campaign, winner, [], counts, BaseState())
    yield "tune measure", measure_plan(campaign, list(tune.layers), [], counts)

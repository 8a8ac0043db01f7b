"""`ablate`: one baseline, and targets that each have a layer removed or switched off part way."""

from collections.abc import Sequence

from harness.agents.transcript import OPENING_EVENTS
from harness.campaign.campaign import Campaign
from harness.campaign.config import Names
from harness.campaign.plan import Arm, Cutoff, Plan, paired
from harness.campaign.probe import Probe
from harness.common.errors import Refused
from harness.common.text import nearest
from harness.report.blocks import Verbatim
from harness.report.run_report import StudySection
from harness.results.result import RunResult
from harness.runner.context import RunContext
from harness.store.store import Store
from harness.studies.ablate.contrasts import (
    BASELINE,
    NULL,
    Ablation,
    ablation_json,
    read_ablation,
)
from harness.studies.ablate.show import ablation_blocks, labelled, next_blocks
from harness.studies.study import Repetitions, Study, require_within_limit, tuning_probe, tuning_probes
from harness.workspace.builder import WorkspaceBuilder
from harness.workspace.workspace import Workspace

_PARTS = {"hooks": ("hooks",), "mcp": ("mcp",), "all": ("hooks", "mcp")}
_ON_NULL = "The null agent does nothing, so it takes no intervention. Add it beside a scenario with --null."


class Ablate(Study[Ablation]):
    name = "ablate"
    command = ("ablate",)

    scenario: str | None = None
    """The baseline. The default is every layer."""
    without: Names = ()
    freeze: Names = ()
    at_turn: int | None = None
    null: bool = False
    probe: Names = ()
    repetitions: Repetitions | None = None
    seed: int = 0

    def plan(self, context: RunContext) -> Plan:
        return ablation_plan(context.builder, self)

    def preview(self, plan: Plan) -> StudySection[None]:
        return StudySection(None, [Verbatim(f"  sessions run {'; '.join(arm.label for arm in plan.arms)}")])

    @classmethod
    def read(cls, store: Store, result: RunResult) -> StudySection[Ablation]:
        ablation = read_ablation(result.run, result.records)
        blocks, closing = ablation_blocks(ablation), next_blocks(result, ablation)
        return StudySection(ablation, blocks, ablation_json(ablation), has_own_table=True, closing=closing)


def ablation_plan(builder: WorkspaceBuilder, targets: Ablate) -> Plan:
    campaign = builder.campaign
    tier_name, tier = campaign.tier(targets.tier)
    probes = _probes(campaign, targets.probe)
    baseline = _baseline(campaign, targets.scenario)
    workspaces = [builder.workspace(baseline, probe) for probe in probes]
    arms = [baseline, *_removals(campaign, baseline, targets.without)]
    arms += _freezes(baseline, targets, workspaces, tier.max_turns)
    if targets.null:
        arms.append(Arm(name=NULL, layers=baseline.layers, null=True))
    if len(arms) == 1:
        raise Refused("Name a target: --without LAYER, --freeze hooks|mcp|all --at-turn N, or --null.")
    count = (targets.repetitions or tier.repetitions) * len(probes)
    require_within_limit(count * len(arms))
    return Plan(
        study=Ablate.name,
        title=f"Ablation of {_title(baseline)}",
        tier=tier_name,
        seed=targets.seed,
        arms=tuple(map(labelled, arms)),
        sessions=paired([arm.name for arm in arms], probes, count, targets.seed),
    )


def _probes(campaign: Campaign, ids: Sequence[str]) -> Sequence[Probe]:
    return [tuning_probe(campaign, id) for id in sorted(set(ids))] or tuning_probes(campaign)


def _title(baseline: Arm) -> str:
    return "the full set of layers" if baseline.scenario is None else f"scenario {baseline.scenario}"


def _baseline(campaign: Campaign, scenario: str | None) -> Arm:
    if scenario is None:
        return Arm(name=BASELINE, layers=campaign.config.usable)
    if scenario == NULL and NULL not in campaign.config.scenarios:
        raise Refused(_ON_NULL)
    return Arm(name=BASELINE, layers=campaign.scenario(scenario).layers, scenario=scenario)


def _removals(campaign: Campaign, baseline: Arm, layers: Sequence[str]) -> list[Arm]:
    for layer in layers:
        if layer == NULL and layer not in baseline.layers:
            raise Refused(_ON_NULL)
        if layer not in baseline.layers:
            raise Refused(
                f"--without {layer}: {_title(baseline)} has no such layer. {nearest(layer, baseline.layers)}"
            )
        if others := sorted(campaign.config.needing([layer]).intersection(baseline.layers) - {layer}):
            raise Refused(
                f"--without {layer}: the target would still have {', '.join(others)}, which needs it. "
                f"`headwater probe run --layer {layer}` leaves that out of both arms."
            )
        if layers.count(layer) > 1:
            raise Refused(f"--without {layer} is redundant: it is given twice.")
    return [
        Arm(name=f"without-{layer}", layers=tuple(other for other in baseline.layers if other != layer))
        for layer in baseline.layers
        if layer in layers
    ]


def _freezes(baseline: Arm, targets: Ablate, workspaces: Sequence[Workspace], cap: int) -> list[Arm]:
    turn = targets.at_turn
    if bool(targets.freeze) != (turn is not None):
        raise Refused("--freeze and --at-turn go together, as in --freeze hooks --at-turn 3.")
    if turn is None:
        return []
    if not 1 <= turn <= cap:
        raise Refused(f"--at-turn {turn} never comes: turns count from 1, and the tier's cap is {cap}.")
    effects: dict[frozenset[str], str] = {}
    for what in sorted(targets.freeze):
        if what not in _PARTS:
            raise Refused(f"--freeze takes hooks, mcp or all, not `{what}`.")
        effect = frozenset(_PARTS[what]) & _still_on(workspaces, turn)
        if not effect:
            raise Refused(f"--freeze {what} is inapplicable: {_nothing_on(baseline, what, workspaces, turn)}")
        if effect in effects:
            raise Refused(
                f"--freeze {what} is redundant: in {_title(baseline)} it switches off the same as "
                f"--freeze {effects[effect]}. Keep one."
            )
        effects[effect] = what
    freezes = [Cutoff.model_validate({"what": what, "at_turn": turn}) for what in effects.values()]
    return [Arm(name=f"freeze-{f.what}-at-{turn}", layers=baseline.layers, freeze=f) for f in freezes]


def _still_on(workspaces: Sequence[Workspace], turn: int) -> set[str]:
    """Returns what could still act at this turn, were it not frozen."""
    events = {hook.event for workspace in workspaces for hook in workspace.hooks}
    on = {
        "hooks": bool(events if turn == 1 else events.difference(OPENING_EVENTS)),
        "mcp": any(workspace.offer.servers for workspace in workspaces),
    }
    return {part for part, is_on in on.items() if is_on}


def _nothing_on(baseline: Arm, what: str, workspaces: Sequence[Workspace], turn: int) -> str:
    if what != "mcp" and any(workspace.hooks for workspace in workspaces):
        return (
            f"the hooks of {_title(baseline)} run only as a session opens, which is over by turn {turn}. "
            "Use --at-turn 1, or --without their layer."
        )
    lacking = {"hooks": "no hook", "mcp": "no MCP server", "all": "no hook and no MCP server"}[what]
    return f"{_title(baseline)} has {lacking}. Choose a --scenario that has."

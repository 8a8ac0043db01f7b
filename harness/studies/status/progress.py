"""How far a campaign has come in one mode, and the command that takes it further."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from harness.campaign.campaign import Campaign
from harness.campaign.conditions import Scope
from harness.campaign.config import HELD_OUT
from harness.campaign.records import Run
from harness.campaign.tree import Tree, is_under
from harness.results.held_out import looks
from harness.results.result import read_result
from harness.runner.context import RunContext
from harness.studies.audit import Audit
from harness.studies.final import Final
from harness.studies.final.table import Measurements, TableLayout
from harness.studies.phases import comparisons_of
from harness.studies.study import Size, Study, command_line, registered_arms
from harness.studies.tune import Confirm, Measure, Screen
from harness.studies.tune.decision_log import (
    Decision,
    Kept,
    TuningState,
    current_tuning_state,
    entries,
    winner,
)
from harness.studies.tune.sources import Sources
from harness.studies.tune.stale import invalidators, staleness
from harness.studies.tune.variant import of_layer, with_variants
from harness.workspace.pin import inside, layer_sources, tree_folder


@dataclass(frozen=True)
class RunState:
    run: Run
    done: int
    wanted: int
    errors: int
    running: bool
    spent_usd: float
    at_most_usd: float
    ceiling_usd: float | None
    command: str | None

    @property
    def complete(self) -> bool:
        return self.done == self.wanted


@dataclass(frozen=True)
class NextCommand:
    why: str
    command: str | None


@dataclass(frozen=True)
class LayerState:
    layer: str
    state: Literal["open", "kept", "closed"]
    keeps: Sequence[Kept]
    stale: Sequence[str]
    """Why its base is stale."""
    measured: str | None
    """The run that holds its registered comparison on the kept pin."""


@dataclass(frozen=True)
class CampaignProgress:
    scope: Scope
    layers: Sequence[LayerState]
    final: str | None
    """The finished `final` on today's kept pin."""
    looks: int
    next: NextCommand


def campaign_progress(context: RunContext, states: Sequence[RunState]) -> CampaignProgress:
    """Says how far the campaign has come, for commands that are given no flag but the latest tier."""
    campaign, store, scope = context.campaign, context.store, context.scope
    own = {run.id for run in store.runs(scope)}
    states = [state for state in states if state.run.id in own]
    tiers = campaign.config.tiers
    tier = next(
        (state.run.plan.tier for state in reversed(states) if state.run.plan.tier in tiers), next(iter(tiers))
    )
    conditions, commands = context.conditions(tier), _CommandWriter(scope, tier if len(tiers) > 1 else None)
    looked = len(looks(store, scope, (probe.id for probe in campaign.in_set(HELD_OUT))))
    if not any(campaign.phases) and not campaign.config.scenarios and all(s.run.plan.factors for s in states):
        step = _next_to_audit(campaign, states, commands)
        return CampaignProgress(scope, [], None, looked, _resume(states) or step)
    if not any(campaign.phases):
        step = _next_comparison(campaign, tier, Measurements.load(store, scope, conditions, ""), commands)
        return CampaignProgress(scope, [], None, looked, _resume(states) or step)
    tuning, pin = current_tuning_state(context.builder, store, scope), context.builder.pin.digest
    finished = {state.run.id for state in states if state.complete}
    finals = [
        run.id
        for run in Final.runs(store, scope)
        if run.id in finished and run.pin == pin and run.conditions.matches(conditions)
        if run.plan.detail_as(TableLayout).kept == tuple(variant.digest for variant in tuning.kept)
    ]
    layers = _layers(context, tuning, Measurements.load(store, scope, conditions, pin))
    found = CampaignProgress(scope, layers, finals[-1] if finals else None, looked, NextCommand("", None))
    return replace(found, next=_resume(states) or _next_in_phases(context, found, states, commands))


def _layers(context: RunContext, tuning: TuningState, measured: Measurements) -> list[LayerState]:
    campaign, confirmations = context.campaign, Confirm.runs(context.store, context.scope)
    today = invalidators(context.builder) if campaign.config.tune else {}
    layers = []
    for layer in campaign.tuned_layers:
        treated, base = (with_variants(arm, tuning.kept) for arm in registered_arms(campaign, layer))
        keeps = [keep for keep in tuning.keeps if keep.variant.layer == layer]
        run = measured.run_on_this_pin((treated, base))
        stale = _still_stale(context, of_layer(confirmations, layer), layer, today, run)
        layers.append(LayerState(layer, tuning.state(layer), keeps, stale, run))
    return layers


def _still_stale(
    context: RunContext, confirmations: Sequence[Run], layer: str, today: Tree, measured: str | None
) -> list[str]:
    """Returns what has changed since the layer's last confirmation, and has not been measured since.

    `measured` is its registered comparison on today's pin and conditions.
    """
    each = [staleness(context, [run], layer, today) for run in confirmations]
    # A change that is undone leads back to an earlier confirmation.
    if not each or not all(found.causes for found in each):
        return []
    if measured is None:
        return each[-1].causes
    campaign, began = context.campaign, context.store.run(measured).created
    pinned = inside(campaign.root, [tree_folder(campaign), *layer_sources(campaign)])
    unseen = {
        path: digest
        for path, digest in (each[-1].changed or {}).items()
        if not is_under(path, pinned) and _changed_at(campaign.root / path) > began
    }
    return replace(each[-1], changed=unseen, instrument=()).causes


def _changed_at(path: Path) -> float:
    """Returns when a file was last written, or at the latest deleted. A run has no digest of it."""
    return next(each for each in (path, *path.parents) if each.exists()).stat().st_ctime


@dataclass(frozen=True)
class _CommandWriter:
    """Writes command lines with the flags that this scope and tier need."""

    scope: Scope
    tier: str | None

    def report(self, why: str, *run: str) -> NextCommand:
        return NextCommand(why, command_line(["report", *run]))

    def close(self, why: str, *layers: str) -> NextCommand:
        return NextCommand(
            why, command_line(["tune", "close", *layers, *(["--live"] * (self.scope.mode == "live"))])
        )

    def run(self, why: str, study: Study[object]) -> NextCommand:
        words = study.replace(tier=self.tier).arguments()
        if self.scope.mode == "live":
            return NextCommand(f"{why} Add --dry-run for its price.", command_line(words, ceiling_usd="N"))
        return NextCommand(why, command_line(words))


def _resume(states: Sequence[RunState]) -> NextCommand | None:
    if running := [state.run.id for state in states if state.running]:
        return NextCommand(f"Run {', '.join(running)} is running. Let it end.", None)
    if not states or states[-1].complete:
        return None
    last = states[-1]
    how = ", with a higher --ceiling-usd if it reached this one" if last.ceiling_usd else ""
    return NextCommand(
        f"Run {last.run.id} is unfinished. The command that began it resumes it{how}.", last.command
    )


def _next_to_audit(campaign: Campaign, audits: Sequence[RunState], commands: _CommandWriter) -> NextCommand:
    if not campaign.probes:
        return NextCommand("There is no probe yet.", command_line(["mine"]))
    if not audits:
        return commands.run("No audit has been run.", Audit())
    if commands.scope.mode == "live":
        return commands.report("The audit is done.", audits[-1].run.id)
    return replace(commands, scope=Scope("live")).run("The audit has been rehearsed.", Audit())


def _next_comparison(
    campaign: Campaign, tier: str, measured: Measurements, commands: _CommandWriter
) -> NextCommand:
    for study, plan in comparisons_of(campaign, Size(tier=tier, design="fixed")):
        if not measured.comparison((plan.arms[0], plan.arms[1])):
            return commands.run(f"Not run yet: {plan.title}.", study)
    return commands.report("Each comparison has been run.")


def _next_in_phases(
    context: RunContext, found: CampaignProgress, states: Sequence[RunState], commands: _CommandWriter
) -> NextCommand:
    still_open = [layer for layer in found.layers if layer.state == "open"]
    for layer in still_open:
        if step := _next_for(context, layer, commands):
            return step
    if names := [layer.layer for layer in still_open]:
        why = f"Open, with nothing to try: {', '.join(names)}. Give `tune screen` variants, or close."
        return commands.close(why, *names)
    if missing := [layer.layer for layer in found.layers if not layer.measured]:
        return commands.run(f"No registered comparison on the kept pin yet: {', '.join(missing)}.", Measure())
    if context.campaign.config.final and not found.final:
        again = " It will be a further look at the held-out set." if found.looks else ""
        return commands.run(
            f"Each layer is kept or closed, and this pin has no held-out table.{again}", Final()
        )
    return commands.report("The campaign is done.", found.final or states[-1].run.id)


def _next_for(context: RunContext, state: LayerState, commands: _CommandWriter) -> NextCommand | None:
    store, layer = context.store, state.layer
    for keep in state.keeps:
        if keep.lapsed:
            why = f"The keep of {keep.variant.name} has lapsed: {keep.lapsed}. Confirm it again, or close."
            return commands.close(why, layer)
    decided = {
        e.digest for _, e in entries(store, context.scope) if isinstance(e, Decision) and e.layer == layer
    }
    screens = of_layer(Screen.runs(store, context.scope), layer)
    best = winner(read_result(screens[-1], store.records(screens[-1]))) if screens else None
    if best and best.digest not in decided and not best.outdated_in(context.builder.layer_tree(layer)):
        return commands.run(f"{best.name} won the screen of {layer}.", Confirm(layer=layer))
    if decided:
        return commands.close(f"No variant of {layer} was kept. Screen others, or close it.", layer)
    if folders := Sources(context.builder, layer).in_folder():
        names = ", ".join(path.name for path in folders)
        return commands.run(f"The layer {layer} has variants to screen: {names}.", Screen(layer=layer))
    return None

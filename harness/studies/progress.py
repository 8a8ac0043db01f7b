"""How far a campaign has come in one mode, and the command that takes it further."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from harness.campaign.campaign import Campaign
from harness.campaign.config import HELD_OUT
from harness.campaign.records import Mode, Run
from harness.runner.context import builder_for
from harness.store.store import Store
from harness.studies.final import layout_of
from harness.studies.held_out import looks
from harness.studies.names import FINAL, SCREEN
from harness.studies.phases import comparisons_of
from harness.studies.reading import read_result
from harness.studies.registered import registered_in
from harness.studies.scenario import Size
from harness.studies.status import RunState
from harness.studies.tune.decisions import winner
from harness.studies.tune.history import current_tuning_state, runs_of
from harness.studies.tune.ledger import Decision, Kept, TuningState, entries
from harness.studies.tune.setup import check_phases, registered_arms, tuned_layers
from harness.studies.tune.sources import Sources
from harness.studies.tune.stale import invalidators, staleness
from harness.studies.tune.variant import with_variants
from harness.workspace.builder import WorkspaceBuilder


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
class NextCommand:
    why: str
    command: str | None


@dataclass(frozen=True)
class CampaignProgress:
    mode: Mode
    layers: Sequence[LayerState]
    final: str | None
    """The finished `final` on today's kept pin."""
    looks: int
    next: NextCommand


def progress(campaign: Campaign, store: Store, mode: Mode, states: Sequence[RunState]) -> CampaignProgress:
    check_phases(campaign)
    states = [state for state in states if state.run.mode == mode]
    done = [state.run for state in states if state.complete]
    held = [probe.id for probe in campaign.in_set(HELD_OUT)]
    found = CampaignProgress(mode, [], None, len(looks(store, mode, held)), NextCommand("", None))
    if campaign.config.tune or campaign.config.final:
        builder = builder_for(campaign)
        tuning = current_tuning_state(builder, store, mode)
        done = [
            run for run in done if (run.pin, run.model) == (builder.pin.digest, campaign.config.agent.model)
        ]
        kept = tuple(variant.digest for variant in tuning.kept)
        finals = [run.id for run in done if run.plan.study == FINAL and layout_of(run.plan).kept == kept]
        layers = _layers(campaign, store, mode, tuning, done)
        found = replace(found, layers=layers, final=finals[-1] if finals else None)
        step = _next_in_phases(builder, store, found, states)
    else:
        step = _next_comparison(campaign, done)
    return replace(found, next=_resume(states) or _spelled_out(step, campaign, mode, states))


def _layers(
    campaign: Campaign, store: Store, mode: Mode, tuning: TuningState, done: Sequence[Run]
) -> list[LayerState]:
    today = invalidators(campaign) if campaign.config.tune else {}
    layers = []
    for layer in tuned_layers(campaign):
        treated, base = (with_variants(arm, tuning.kept) for arm in registered_arms(campaign, layer))
        measured = [run for run in done if registered_in(run, (treated, base)) is not None]
        measured.sort(key=lambda run: (len(run.sessions) / len(run.plan.arms), run.created))
        layers.append(
            LayerState(
                layer,
                tuning.state(layer),
                [keep for keep in tuning.keeps if keep.variant.layer == layer],
                staleness(campaign, store, mode, layer, today).causes,
                measured[-1].id if measured else None,
            )
        )
    return layers


def _resume(states: Sequence[RunState]) -> NextCommand | None:
    if running := [state.run.id for state in states if state.running]:
        return NextCommand(f"Run {', '.join(running)} is running. Let it end.", None)
    if not states or states[-1].complete:
        return None
    last = states[-1]
    how = (
        "resumes it, with a higher --ceiling-usd if it reached this one" if last.ceiling_usd else "resumes it"
    )
    return NextCommand(f"Run {last.run.id} is unfinished. The command that began it {how}.", last.command)


def _spelled_out(
    step: NextCommand, campaign: Campaign, mode: Mode, states: Sequence[RunState]
) -> NextCommand:
    command, tiers = f"headwater probe {step.command}", list(campaign.config.tiers)
    if command.split()[2] == "report":
        return NextCommand(step.why, command)
    if command.split()[2:4] == ["tune", "close"]:
        return NextCommand(step.why, command + (" --live" if mode == "live" else ""))
    if len(tiers) > 1:
        command += f" --tier {shlex.quote(states[-1].run.plan.tier if states else tiers[0])}"
    if mode == "live":
        return NextCommand(f"{step.why} Add --dry-run for its price.", f"{command} --live --ceiling-usd N")
    return NextCommand(step.why, command)


def _next_comparison(campaign: Campaign, done: Sequence[Run]) -> NextCommand:
    for command, plan in comparisons_of(
        campaign, Size(next(iter(campaign.config.tiers)), design="fixed")
    ).items():
        if all(registered_in(run, (plan.arms[0], plan.arms[1])) is None for run in done):
            return NextCommand(f"Not run yet: {plan.title}.", command)
    return NextCommand("Each comparison has been run.", "report")


def _next_in_phases(
    builder: WorkspaceBuilder, store: Store, found: CampaignProgress, states: Sequence[RunState]
) -> NextCommand:
    still_open = [layer for layer in found.layers if layer.state == "open"]
    for layer in still_open:
        if step := _next_for(builder, store, found.mode, layer):
            return step
    if names := [layer.layer for layer in still_open]:
        why = f"Open, with nothing to try: {', '.join(names)}. Give `tune screen` variants, or close."
        return NextCommand(why, f"tune close {shlex.join(names)}")
    if missing := [layer.layer for layer in found.layers if not layer.measured]:
        return NextCommand(
            f"No registered comparison on the kept pin yet: {', '.join(missing)}.", "tune measure"
        )
    if builder.campaign.config.final and not found.final:
        again = " It will be a further look at the held-out set." if found.looks else ""
        return NextCommand(
            f"Each layer is kept or closed, and this pin has no held-out table.{again}", "final"
        )
    return NextCommand("The campaign is done.", f"report {found.final or states[-1].run.id}")


def _next_for(builder: WorkspaceBuilder, store: Store, mode: Mode, state: LayerState) -> NextCommand | None:
    layer = shlex.quote(state.layer)
    close = f"tune close {layer}"
    for keep in state.keeps:
        if keep.lapsed:
            return NextCommand(
                f"The keep of {keep.variant.name} has lapsed: {keep.lapsed}. Confirm it again, or close.",
                close,
            )
    decided = {
        entry.digest
        for _, entry in entries(store, mode)
        if isinstance(entry, Decision) and entry.layer == state.layer
    }
    screens = runs_of(store, mode, SCREEN, state.layer)
    best = winner(read_result(screens[-1], store.records(screens[-1]))) if screens else None
    if best and best.digest not in decided and not best.outdated_in(builder.layer_tree(state.layer)):
        return NextCommand(f"{best.name} won the screen of {state.layer}.", f"tune confirm {layer}")
    if decided:
        return NextCommand(f"No variant of {state.layer} was kept. Screen others, or close it.", close)
    if folders := Sources(builder, state.layer).in_folder():
        names = ", ".join(path.name for path in folders)
        return NextCommand(
            f"The layer {state.layer} has variants to screen: {names}.", f"tune screen {layer}"
        )
    return None

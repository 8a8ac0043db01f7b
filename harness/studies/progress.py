"""How far a campaign has come in one mode, and the command that takes it further."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from harness.campaign.campaign import Campaign
from harness.campaign.config import HELD_OUT
from harness.campaign.records import Mode, Run
from harness.store.store import Store
from harness.studies.final import layout_of
from harness.studies.held_out import looks
from harness.studies.names import FINAL, SCREEN
from harness.studies.phases import comparisons_of
from harness.studies.reading import read
from harness.studies.registered import registered_in
from harness.studies.scenario import Size
from harness.studies.status import RunState
from harness.studies.tune.decisions import winner
from harness.studies.tune.history import runs_of, standing_today
from harness.studies.tune.ledger import Decision, Kept, Standing, entries
from harness.studies.tune.setup import check_phases, registered_arms, tuned_layers
from harness.studies.tune.sources import Sources
from harness.studies.tune.stale import invalidators, staleness
from harness.studies.tune.variant import with_variants
from harness.workspace.builder import Builder
from harness.workspace.pin import take_pin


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
class Step:
    why: str
    command: str | None


@dataclass(frozen=True)
class Progress:
    mode: Mode
    layers: Sequence[LayerState]
    final: str | None
    """The finished `final` on today's kept pin."""
    looks: int
    next: Step


def progress(campaign: Campaign, store: Store, mode: Mode, states: Sequence[RunState]) -> Progress:
    check_phases(campaign)
    states = [state for state in states if state.run.mode == mode]
    done = [state.run for state in states if state.complete]
    held = [probe.id for probe in campaign.in_set(HELD_OUT)]
    found = Progress(mode, [], None, len(looks(store, mode, held)), Step("", None))
    if campaign.config.tune or campaign.config.final:
        builder = Builder(campaign, take_pin(campaign))
        standing = standing_today(builder, store, mode)
        done = [
            run for run in done if (run.pin, run.model) == (builder.pin.digest, campaign.config.agent.model)
        ]
        kept = tuple(variant.digest for variant in standing.kept)
        finals = [run.id for run in done if run.plan.study == FINAL and layout_of(run.plan).kept == kept]
        layers = _layers(campaign, store, mode, standing, done)
        found = replace(found, layers=layers, final=finals[-1] if finals else None)
        step = _next_in_phases(builder, store, found, states)
    else:
        step = _next_comparison(campaign, done)
    return replace(found, next=_resume(states) or _spelled_out(step, campaign, mode, states))


def _layers(
    campaign: Campaign, store: Store, mode: Mode, standing: Standing, done: Sequence[Run]
) -> list[LayerState]:
    today = invalidators(campaign) if campaign.config.tune else {}
    layers = []
    for layer in tuned_layers(campaign):
        treated, base = (with_variants(arm, standing.kept) for arm in registered_arms(campaign, layer))
        measured = [run for run in done if registered_in(run, (treated, base)) is not None]
        measured.sort(key=lambda run: (len(run.sessions) / len(run.plan.arms), run.created))
        layers.append(
            LayerState(
                layer,
                standing.state(layer),
                [keep for keep in standing.keeps if keep.variant.layer == layer],
                staleness(campaign, store, mode, layer, today).causes,
                measured[-1].id if measured else None,
            )
        )
    return layers


def _resume(states: Sequence[RunState]) -> Step | None:
    if running := [state.run.id for state in states if state.running]:
        return Step(f"Run {', '.join(running)} is running. Let it end.", None)
    if not states or states[-1].complete:
        return None
    last = states[-1]
    how = (
        "resumes it, with a higher --ceiling-usd if it reached this one" if last.ceiling_usd else "resumes it"
    )
    return Step(f"Run {last.run.id} is unfinished. The command that began it {how}.", last.command)


def _spelled_out(step: Step, campaign: Campaign, mode: Mode, states: Sequence[RunState]) -> Step:
    command, tiers = f"headwater probe {step.command}", list(campaign.config.tiers)
    if command.split()[2] == "report":
        return Step(step.why, command)
    if command.split()[2:4] == ["tune", "close"]:
        return Step(step.why, command + (" --live" if mode == "live" else ""))
    if len(tiers) > 1:
        command += f" --tier {shlex.quote(states[-1].run.plan.tier if states else tiers[0])}"
    if mode == "live":
        return Step(f"{step.why} Add --dry-run for its price.", f"{command} --live --ceiling-usd N")
    return Step(step.why, command)


def _next_comparison(campaign: Campaign, done: Sequence[Run]) -> Step:
    for command, plan in comparisons_of(
        campaign, Size(next(iter(campaign.config.tiers)), design="fixed")
    ).items():
        if all(registered_in(run, (plan.arms[0], plan.arms[1])) is None for run in done):
            return Step(f"Not run yet: {plan.title}.", command)
    return Step("Each comparison has been run.", "report")


def _next_in_phases(builder: Builder, store: Store, found: Progress, states: Sequence[RunState]) -> Step:
    still_open = [layer for layer in found.layers if layer.state == "open"]
    for layer in still_open:
        if step := _next_for(builder, store, found.mode, layer):
            return step
    if names := [layer.layer for layer in still_open]:
        why = f"Open, with nothing to try: {', '.join(names)}. Give `tune screen` variants, or close."
        return Step(why, f"tune close {shlex.join(names)}")
    if missing := [layer.layer for layer in found.layers if not layer.measured]:
        return Step(f"No registered comparison on the kept pin yet: {', '.join(missing)}.", "tune measure")
    if builder.campaign.config.final and not found.final:
        again = " It will be a further look at the held-out set." if found.looks else ""
        return Step(f"Each layer is kept or closed, and this pin has no held-out table.{again}", "final")
    return Step("The campaign is done.", f"report {found.final or states[-1].run.id}")


def _next_for(builder: Builder, store: Store, mode: Mode, state: LayerState) -> Step | None:
    layer = shlex.quote(state.layer)
    close = f"tune close {layer}"
    for keep in state.keeps:
        if keep.lapsed:
            return Step(
                f"The keep of {keep.variant.name} has lapsed: {keep.lapsed}. Confirm it again, or close.",
                close,
            )
    decided = {
        entry.digest
        for _, entry in entries(store, mode)
        if isinstance(entry, Decision) and entry.layer == state.layer
    }
    screens = runs_of(store, mode, SCREEN, state.layer)
    best = winner(read(screens[-1], store.records(screens[-1]))) if screens else None
    if best and best.digest not in decided and not best.outdated_in(builder.layer_tree(state.layer)):
        return Step(f"{best.name} won the screen of {state.layer}.", f"tune confirm {layer}")
    if decided:
        return Step(f"No variant of {state.layer} was kept. Screen others, or close it.", close)
    if shelf := Sources(builder, state.layer).on_shelf():
        names = ", ".join(path.name for path in shelf)
        return Step(f"The layer {state.layer} has variants to screen: {names}.", f"tune screen {layer}")
    return None

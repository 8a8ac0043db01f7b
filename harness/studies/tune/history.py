"""What the tuning commands look up before they plan."""

from harness.campaign.records import Mode, Run
from harness.common.errors import Refused
from harness.store.store import Store
from harness.studies.names import SCREEN
from harness.studies.reading import read_result
from harness.studies.tune.decisions import winner
from harness.studies.tune.ledger import TuningState, tuning_state
from harness.studies.tune.plans import variants_of
from harness.studies.tune.sources import NoSuchVariant, Sources
from harness.studies.tune.variant import Variant
from harness.workspace.builder import WorkspaceBuilder


def current_tuning_state(builder: WorkspaceBuilder, store: Store, mode: Mode) -> TuningState:
    layers = builder.campaign.config.layers
    return tuning_state(store, mode, lambda name: builder.layer_tree(name) if name in layers else {})


def runs_of(store: Store, mode: Mode, study: str, layer: str) -> list[Run]:
    """Oldest first. To regrade or reprint a run does not make it the latest."""
    own = [run for run in store.runs(mode) if run.plan.study == study and run.plan.detail["layer"] == layer]
    return sorted(own, key=lambda run: run.created)


def to_confirm(
    builder: WorkspaceBuilder, store: Store, mode: Mode, layer: str, text: str | None, *, whole: bool
) -> Variant:
    """The variant that `text` gives, or else the winner of the layer's last screen as it was screened."""
    screens = runs_of(store, mode, SCREEN, layer)
    if text is None:
        variant = _winner(store, screens, mode, layer)
    else:
        try:
            return Sources(builder, layer).read(text, whole=whole)
        except NoSuchVariant:
            screened = {variant.name: variant for run in screens for variant in variants_of(run.plan)}
            if text not in screened:
                raise
            variant = screened[text]
    if changed := variant.outdated_in(builder.layer_tree(layer)):
        raise Refused(
            f"The pin's {', '.join(changed)} changed after {variant.name} was screened. "
            "Rebuild the variant on today's pin, and screen it again."
        )
    return variant


def _winner(store: Store, screens: list[Run], mode: Mode, layer: str) -> Variant:
    if not screens:
        raise Refused(
            f"There is no {mode} screen of {layer} yet. Run `tune screen {layer}`, or name a variant."
        )
    variant = winner(read_result(screens[-1], store.records(screens[-1])))
    if variant is None:
        raise Refused(f"The screen {screens[-1].id} has no winner yet. Finish it, or name a variant.")
    return variant

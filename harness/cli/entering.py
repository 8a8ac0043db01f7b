"""The work of the commands that only write in the tuning ledger."""

from collections.abc import Sequence

from harness.campaign.campaign import store_path
from harness.campaign.records import Mode
from harness.cli.console import campaign_here, line, print_json
from harness.common.errors import Refused
from harness.report.tuning import entry_text
from harness.runner.context import builder_for
from harness.store.store import open_store
from harness.studies.tune.history import current_tuning_state
from harness.studies.tune.ledger import Acceptance, Close, enter
from harness.studies.tune.setup import require_tuned, tune_of
from harness.studies.tune.stale import invalidators, staleness


def close_layers(layers: Sequence[str], reason: str, mode: Mode, *, as_json: bool) -> None:
    campaign = campaign_here()
    for layer in layers:
        require_tuned(campaign, layer)
    with open_store(store_path(campaign.root)) as store:
        tuning = current_tuning_state(builder_for(campaign), store, mode)
        closing = [layer for layer in dict.fromkeys(layers) if tuning.state(layer) != "closed"]
        closes = [Close(layer=layer, reason=reason, kept=tuning.digests(layer)) for layer in closing]
        for close in closes:
            enter(store, mode, close)
    _print(closes, mode, f"Closed already: {', '.join(layers)}.", as_json=as_json)


def accept_bases(layers: Sequence[str], reason: str, mode: Mode, *, as_json: bool) -> None:
    campaign = campaign_here()
    for layer in layers:
        require_tuned(campaign, layer)
    if not reason.strip():
        raise Refused("--reason must say why the changes cannot alter the base's results.")
    today, acceptances = invalidators(campaign), []
    with open_store(store_path(campaign.root)) as store:
        for layer in dict.fromkeys(layers or tune_of(campaign).layers):
            stale = staleness(campaign, store, mode, layer, today)
            if stale.instrument:
                raise Refused(
                    f"The base of {layer} cannot be accepted: {'; '.join(stale.instrument)}. "
                    "The next confirmation measures it again."
                )
            if stale.changed:
                states = {"measured": stale.measured, "accepted": stale.base.state}
                acceptances.append(Acceptance(layer=layer, reason=reason, paths=stale.changed, **states))
        for acceptance in acceptances:
            enter(store, mode, acceptance)
    _print(acceptances, mode, f"No {mode} base is stale, so there is nothing to accept.", as_json=as_json)


def _print(entered: Sequence[Close | Acceptance], mode: Mode, otherwise: str, *, as_json: bool) -> None:
    if as_json:
        print_json({"mode": mode, "entered": [entry.model_dump(mode="json") for entry in entered]})
    else:
        line("\n".join(f"In the {mode} ledger: {entry_text(entry)}" for entry in entered) or otherwise)

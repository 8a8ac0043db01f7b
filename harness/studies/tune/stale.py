"""Whether a measured base still stands, and the recorded sessions that stand in for an accepted one."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from harness.campaign.campaign import store_path
from harness.campaign.conditions import Conditions
from harness.campaign.plan import Plan
from harness.campaign.records import Run
from harness.campaign.tree import Change, File, Tree, difference, is_under, overlay, split, tree_digest
from harness.runner.context import RunContext
from harness.runner.identity import draft_run
from harness.studies.tune.decision_log import Acceptance, entries
from harness.studies.tune.variant import BEST, BaseState, TuneDetail, base_of, of_layer
from harness.workspace.builder import WorkspaceBuilder
from harness.workspace.disk import placed, read_source
from harness.workspace.pin import inside


def invalidators(builder: WorkspaceBuilder) -> dict[str, File]:
    """Returns the files that `base_invalidators` matches, by their paths from the campaign's root."""
    campaign, root = builder.campaign, builder.campaign.root
    files: dict[str, File] = {}
    for pattern in map(posixpath.normpath, campaign.config.base_invalidators):
        start = re.sub(r"[^/]*[*?[].*", "", pattern).rstrip("/") or "."
        found = placed(read_source(root / start), start) if (root / start).exists() else {}
        files |= {p: file for p, file in found.items() if fnmatchcase(p, pattern) or is_under(p, [pattern])}
    apart = [store_path(root), root / ".headwater/runs", root / campaign.tune.folder]
    return builder.hider.tree(split(files, inside(root, apart))[1])


@dataclass(frozen=True)
class Staleness:
    base: BaseState
    """The state to use for the next confirmation."""
    measured: str = ""
    """The state at the layer's last confirmation."""
    changed: dict[str, str | None] | None = None
    """Today's digest of each invalidator that has changed since, unless that was accepted."""
    instrument: tuple[str, ...] = ()
    """The changes of conditions, such as the model. No one can accept these."""

    @property
    def causes(self) -> list[str]:
        return [*self.instrument, *(f"{path} changed" for path in self.changed or ())]


def staleness(
    context: RunContext, confirmations: Sequence[Run], layer: str, today: Tree, tier: str | None = None
) -> Staleness:
    """Compares the layer's last confirmation with today's files, and with today's conditions in `tier`."""
    state, store = tree_digest(today), context.store
    if not (own := of_layer(confirmations, layer)):
        return Staleness(BaseState(state, state))
    last, tiers = own[-1], context.campaign.config.tiers
    was, now = (
        base_of(last.plan),
        context.conditions(tier or (last.plan.tier if last.plan.tier in tiers else next(iter(tiers)))),
    )
    instrument = tuple(_change(name, last.conditions, now) for name in last.conditions.differences(now))
    accepted = {
        (entry.measured, entry.accepted)
        for _, entry in entries(store, context.scope)
        if isinstance(entry, Acceptance) and entry.layer == layer
    }
    if was.state == state or (was.state, state) in accepted:
        return Staleness(BaseState(state, was.epoch), was.state, None, instrument)
    change = difference(store.content.tree(was.state), today)
    changed = {path: file.digest if file else None for path, file in sorted(change.items())}
    return Staleness(BaseState(state, state), was.state, changed, instrument)


def _change(name: str, then: Conditions, now: Conditions) -> str:
    what = name.replace("_", " ")
    if name in ("tools", "caps", "toolchain"):
        return f"the {what} changed"
    return f"the {what} was {getattr(then, name)} and is {getattr(now, name)}"


def with_reused_base(context: RunContext, plan: Plan, confirmations: Sequence[Run], today: Tree) -> Plan:
    """Lets recorded base sessions stand in for those that differ from them by accepted changes alone.

    With those changes undone, a planned session has the identity of the recorded one only if nothing else
    has changed, so the match is exact.
    """
    base, sessions = base_of(plan), list(plan.sessions)
    earlier = of_layer(confirmations, plan.detail_as(TuneDetail).layer)
    bases = [base_of(run.plan) for run in earlier]
    for state in dict.fromkeys(old.state for old in bases if old.epoch == base.epoch):
        if state == base.state:
            break
        builder = _undone(context.builder, difference(today, context.store.content.tree(state)))
        then = draft_run(context.with_builder(builder), plan)
        for index, record in enumerate(context.store.records(then)):
            # Its grade may be by an older grader. The run grades it again, for free.
            ran = record.attempt and not record.attempt.is_error
            if ran and record.session.arm == BEST and not sessions[index].reuse:
                sessions[index] = record.session.replace(reuse=record.id)
    return plan.replace(sessions=tuple(sessions))


def _undone(builder: WorkspaceBuilder, change: Change) -> WorkspaceBuilder:
    """Returns a builder whose pin has had `change`, which goes by paths from the campaign's root."""

    def within(source: str, destination: str) -> Change:
        source = posixpath.normpath(source)
        return {
            posixpath.normpath(f"{destination}/{posixpath.relpath(path, source)}"): file
            for path, file in change.items()
            if is_under(path, [source])
        }

    config, pin = builder.campaign.config, builder.pin
    layers = dict(pin.layers)
    for name, layer in config.layers.items():
        for destination, source in layer.files.items():
            layers[name] = overlay(layers[name], within(source, destination))
    tree = overlay(pin.tree, within(config.tree, "."))
    return WorkspaceBuilder(builder.campaign, replace(pin, tree=tree, layers=layers), builder.secrets)

"""Whether a measured base still stands, and the recorded sessions that stand in for an accepted one."""

import posixpath
import re
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from harness.agents.registry import agent_named
from harness.campaign.campaign import Campaign, store_path
from harness.campaign.plan import Plan
from harness.campaign.records import Mode
from harness.campaign.tree import Change, File, Tree, difference, is_under, overlay, split, tree_digest
from harness.grading.rubric import Rubrics
from harness.runner.context import RunContext
from harness.runner.identity import resolve
from harness.store.store import Store
from harness.studies.names import CONFIRM
from harness.studies.tune.history import runs_of
from harness.studies.tune.ledger import Acceptance, entries
from harness.studies.tune.plans import BaseState, base_of
from harness.studies.tune.setup import tune_of
from harness.studies.tune.variant import BEST
from harness.workspace.builder import WorkspaceBuilder
from harness.workspace.disk import placed, read_source
from harness.workspace.pin import inside


def invalidators(campaign: Campaign) -> dict[str, File]:
    """The files that `base_invalidators` matches, by their paths from the campaign's root."""
    root = campaign.root
    files: dict[str, File] = {}
    for pattern in map(posixpath.normpath, campaign.config.base_invalidators):
        start = re.sub(r"[^/]*[*?[].*", "", pattern).rstrip("/") or "."
        found = placed(read_source(root / start), start) if (root / start).exists() else {}
        files |= {p: file for p, file in found.items() if fnmatchcase(p, pattern) or is_under(p, [pattern])}
    apart = [store_path(root), root / ".headwater/runs", root / tune_of(campaign).folder]
    return split(files, inside(root, apart))[1]


@dataclass(frozen=True)
class Staleness:
    base: BaseState
    """For the next confirmation."""
    measured: str = ""
    """The state at the layer's last confirmation."""
    changed: dict[str, str | None] | None = None
    """Today's digest of each invalidator that has changed since, unless that was accepted."""
    instrument: tuple[str, ...] = ()
    """Changes of model or agent, which no one can accept."""

    @property
    def causes(self) -> list[str]:
        return [*self.instrument, *(f"{path} changed" for path in self.changed or ())]


def staleness(
    campaign: Campaign, store: Store, mode: Mode, layer: str, today: Tree, agent: str | None = None
) -> Staleness:
    state = tree_digest(today)
    own = runs_of(store, mode, CONFIRM, layer)
    if not own:
        return Staleness(BaseState(state, state))
    last, config = own[-1], campaign.config.agent
    was, name = base_of(last.plan), agent or config.name
    pairs = {
        "model": (last.model, config.model),
        "agent": (f"{last.agent} {last.agent_version}", f"{name} {agent_named(name).version}"),
    }
    instrument = tuple(
        f"the {what} was {old} and is {new}" for what, (old, new) in pairs.items() if old != new
    )
    accepted = {
        (entry.measured, entry.accepted)
        for _, entry in entries(store, mode)
        if isinstance(entry, Acceptance) and entry.layer == layer
    }
    if was.state == state or (was.state, state) in accepted:
        return Staleness(BaseState(state, was.epoch), was.state, None, instrument)
    change = difference(store.content.tree(was.state), today)
    changed = {path: file.digest if file else None for path, file in sorted(change.items())}
    return Staleness(BaseState(state, state), was.state, changed, instrument)


def with_reused_base(context: RunContext, plan: Plan, today: Tree) -> Plan:
    """Lets recorded base sessions stand in for those that differ from them by accepted changes alone.

    With those changes undone, a planned session has the identity of the recorded one only if nothing else
    has changed, so the match is exact.
    """
    base, sessions = base_of(plan), list(plan.sessions)
    earlier = runs_of(context.store, context.options.mode, CONFIRM, str(plan.detail["layer"]))
    bases = [base_of(run.plan) for run in earlier]
    for state in dict.fromkeys(old.state for old in bases if old.epoch == base.epoch):
        if state == base.state:
            break
        builder = _undone(context.builder, difference(today, context.store.content.tree(state)))
        then = resolve(replace(context, builder=builder, rubrics=Rubrics(builder)), plan)
        for index, record in enumerate(context.store.records(then)):
            # Its grade may be by an older grader. The run grades it again, for free.
            ran = record.attempt and not (record.attempt.ending and record.attempt.ending.outcome == "error")
            if ran and record.session.arm == BEST and not sessions[index].reuse:
                sessions[index] = record.session.replace(reuse=record.id)
    return plan.replace(sessions=tuple(sessions))


def _undone(builder: WorkspaceBuilder, change: Change) -> WorkspaceBuilder:
    """A builder whose pin has had `change`, which goes by paths from the campaign's root."""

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

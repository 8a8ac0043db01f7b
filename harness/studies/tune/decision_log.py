"""Decides screens and keeps, records the decisions as notes, and says where they leave each layer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from harness.campaign.conditions import Scope
from harness.campaign.records import Run
from harness.campaign.tree import Tree
from harness.common.value import Value
from harness.results.counts import balanced, count, strata
from harness.results.result import RunResult, interval_of, read_result
from harness.stats.intervals import Count, Interval, pooled
from harness.stats.rules import MINIMUM_SESSIONS, Keep, keep, keep_paired
from harness.store.store import Store
from harness.studies.tune.variant import BEST, Variant, base_of, variants_of
from harness.workspace.builder import WorkspaceBuilder


@dataclass(frozen=True)
class RankedVariant:
    variant: Variant
    count: Count
    cost_usd: float


def ranking(run_result: RunResult) -> list[RankedVariant]:
    """Ranks variants by passes on the draws that counted for all of them. A tie goes to the cheaper."""
    records = balanced(run_result.records)
    entries = []
    for variant in variants_of(run_result.run.plan):
        own = [record for record in records if record.session.arm == variant.name]
        entries.append(RankedVariant(variant, count(own), sum(r.attempt.price_usd for r in own if r.attempt)))
    return sorted(entries, key=lambda entry: (-entry.count.passes, entry.cost_usd, entry.variant.name))


def winner(run_result: RunResult) -> Variant | None:
    first = ranking(run_result)[0]
    return first.variant if run_result.complete and first.count.n else None


def keep_on(treated: Count, best: Count, interval: Interval | None = None, *, paired: bool = False) -> Keep:
    """Applies the live keep rule, which `calibrate` calls too."""
    if min(treated.n, best.n) < MINIMUM_SESSIONS:
        return Keep(False, f"it takes {MINIMUM_SESSIONS} counted sessions in each arm")
    return keep_paired(interval) if paired and interval else keep(treated, best, interval)


def decide(run_result: RunResult) -> Keep:
    """Decides a confirmation. A variant is kept only if it would be with every error counted against it."""
    (result,) = run_result.comparisons
    if not run_result.complete:
        return Keep(False, "the run is not finished")
    run, records = run_result.run, run_result.records
    decision = keep_on(result.treated.count, result.base.count, result.interval, paired=run.plan.is_paired)
    if decision.kept and (errors := result.errors):
        treated, best = map(pooled, zip(*strata(records, result.comparison, ("fail", "pass")), strict=True))
        worst = interval_of(run, result.comparison, records, ("fail", "pass"))
        if not keep_on(treated, best, worst, paired=run.plan.is_paired).kept:
            return Keep(False, f"it would depend on how {errors} sessions with errors are counted")
    return decision


class Decision(Value):
    """What became of a confirmation."""

    layer: str
    variant: str
    digest: str
    run: str
    by_rule: bool
    clause: str
    override: str | None = None
    """Why it was kept against the rule."""

    @property
    def kept(self) -> bool:
        return self.by_rule or self.override is not None


class Close(Value):
    layer: str
    reason: str
    kept: tuple[str, ...]
    """The digests of the layer's keeps when it was closed."""


class Acceptance(Value):
    layer: str
    reason: str
    measured: str
    accepted: str
    """The state of the files that `base_invalidators` matches, as `measured` is the earlier one."""
    paths: dict[str, str | None]
    """The digest of each file that changed between them, or None for one that is gone."""


LogEntry = Decision | Close | Acceptance
_KINDS: dict[str, type[LogEntry]] = {"decision": Decision, "close": Close, "acceptance": Acceptance}


def entries(store: Store, scope: Scope) -> list[tuple[float, LogEntry]]:
    notes = store.notes(scope)
    return [(note.at, _KINDS[note.kind].model_validate(note.body)) for note in notes if note.kind in _KINDS]


def enter(store: Store, scope: Scope, entry: LogEntry) -> None:
    store.add_note(scope, type(entry).__name__.lower(), entry.model_dump(mode="json"))


def decision_on(store: Store, scope: Scope, run: str) -> Decision | None:
    own = (entry for _, entry in reversed(entries(store, scope)) if isinstance(entry, Decision))
    return next((entry for entry in own if entry.run == run), None)


def record_decision(store: Store, run_result: RunResult, override: str | None) -> None:
    """Enters nothing where the ledger says the same of this run already, or rests on a larger one."""
    run, rule = run_result.run, decide(run_result)
    (variant,) = variants_of(run.plan)
    new = Decision(
        layer=variant.layer,
        variant=variant.name,
        digest=variant.digest,
        run=run.id,
        by_rule=rule.kept,
        clause=rule.clause,
        override=None if rule.kept else override,
    )
    old = decision_on(store, run.scope, run.id)
    too_small = old is None and not new.kept and _counted(run_result) < MINIMUM_SESSIONS
    if too_small or outweighed_by(store, run_result):
        return
    if old is None or old.by_rule != new.by_rule or (new.kept and not old.kept):
        enter(store, run.scope, new)


def outweighed_by(store: Store, run_result: RunResult) -> Decision | None:
    """Returns the standing decision on the same variant and base, if it rests on more sessions than this run
    has."""
    run = run_result.run
    (variant,) = variants_of(run.plan)
    own = (e for _, e in reversed(entries(store, run.scope)) if isinstance(e, Decision))
    last = next((entry for entry in own if entry.digest == variant.digest), None)
    if last is None or last.run == run.id:
        return None
    other = store.run(last.run)
    larger = _same_base(run, other) and _counted(read_result(other, store.records(other))) > _counted(
        run_result
    )
    return last if larger else None


def _counted(run_result: RunResult) -> int:
    return run_result.comparisons[0].treated.count.n


def _same_base(first: Run, second: Run) -> bool:
    """Says whether two runs had the same base. Shared sessions prove it even where the pin has changed."""

    def setting(run: Run) -> object:
        return run.plan.arm(BEST), base_of(run.plan).epoch, run.pin

    def sessions(run: Run) -> set[str]:
        return {id for id, s in zip(run.sessions, run.plan.sessions, strict=True) if s.arm == BEST}

    same = setting(first) == setting(second) and first.conditions.matches(second.conditions)
    return same or not sessions(first).isdisjoint(sessions(second))


@dataclass(frozen=True)
class Kept:
    variant: Variant
    decision: Decision
    lapsed: str | None = None
    """Why it no longer holds."""


@dataclass(frozen=True)
class TuningState:
    keeps: Sequence[Kept] = ()
    """The keeps, oldest first, with those that have lapsed."""
    closes: Sequence[Close] = ()
    """The closes of the layers that have had no decision since."""

    @property
    def kept(self) -> list[Variant]:
        """The variants whose keeps still hold. With the pin, they make the kept pin."""
        return [keep.variant for keep in self.keeps if not keep.lapsed]

    def kept_before(self, variants: Sequence[Variant]) -> list[Variant]:
        """Returns the keeps older than any of these variants, so that a kept one's commands can be
        repeated."""
        digests, kept = {variant.digest for variant in variants}, self.kept
        return kept[: next((at for at, variant in enumerate(kept) if variant.digest in digests), len(kept))]

    def digests(self, layer: str) -> tuple[str, ...]:
        return tuple(variant.digest for variant in self.kept if variant.layer == layer)

    def state(self, layer: str) -> Literal["open", "kept", "closed"]:
        if any(close.layer == layer and close.kept == self.digests(layer) for close in self.closes):
            return "closed"
        own = [keep for keep in self.keeps if keep.variant.layer == layer]
        return "kept" if own and not any(keep.lapsed for keep in own) else "open"


def tuning_state(store: Store, scope: Scope, layer_tree: Callable[[str], Tree] | None = None) -> TuningState:
    """Returns where tuning stands, with each keep judged on today's grades and, given `layer_tree`, pin."""
    decisions: dict[str, Decision] = {}
    closes: dict[str, Close] = {}
    for _, entry in entries(store, scope):
        if isinstance(entry, Close):
            closes[entry.layer] = entry
        elif isinstance(entry, Decision):
            closes.pop(entry.layer, None)
            decisions[entry.digest] = entry
            if not entry.kept:
                del decisions[entry.digest]
    keeps = [_judged(store, decision) for decision in decisions.values()]
    return TuningState(_on_pin(keeps, layer_tree) if layer_tree else keeps, [*closes.values()])


def _judged(store: Store, decision: Decision) -> Kept:
    run = store.run(decision.run)
    (variant,) = variants_of(run.plan)
    now = decide(read_result(run, store.records(run)))
    undone = decision.by_rule and not now.kept
    return Kept(variant, decision, f"a regrade undid it: {now.clause}" if undone else None)


def _on_pin(keeps: Sequence[Kept], layer_tree: Callable[[str], Tree]) -> list[Kept]:
    """Lapses each keep whose files were edited later, because applying the variant would hide that edit.

    To copy a kept variant in is no such edit. A file that a later keep replaces is judged with that keep.
    """
    judged = list(keeps)
    for at, kept in reversed(list(enumerate(keeps))):
        layer = kept.variant.layer
        tree = layer_tree(layer)
        earlier, later = (
            [other.variant for other in part if other.variant.layer == layer and not other.lapsed]
            for part in (judged[:at], judged[at + 1 :])
        )
        settled = {path for variant in later for path in variant.paths}
        settled |= {path for variant in earlier for path in variant.copied_into(tree)}
        if changed := [path for path in kept.variant.outdated_in(tree) if path not in settled]:
            judged[at] = replace(kept, lapsed=f"the pin's {', '.join(changed)} changed since")
    return judged


def current_tuning_state(builder: WorkspaceBuilder, store: Store, scope: Scope) -> TuningState:
    layers = builder.campaign.config.layers
    return tuning_state(store, scope, lambda name: builder.layer_tree(name) if name in layers else {})

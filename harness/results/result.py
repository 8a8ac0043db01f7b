"""The verdicts of a run: a pure function of its records."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import TypeVar

from harness.campaign.conditions import Scope
from harness.campaign.plan import Comparison
from harness.campaign.records import Outcome, Record, Run, graded
from harness.common.value import digest
from harness.results.counts import all_graded, compared, impossible, last_repetition, strata, wanted
from harness.results.measures import (
    UNFINISHED,
    ConventionResult,
    CostResult,
    SharingResult,
    convention_result,
    cost_result,
    sharing_result,
)
from harness.results.pairs import (
    EITHER_WAY,
    Pair,
    attempts_of,
    followed_outcome,
    pair_costs,
    pair_counts,
    pairs_of,
    reach,
)
from harness.stats.intervals import Count, Interval, critical, newcombe, pooled, stratified
from harness.stats.rules import (
    FINDINGS,
    MINIMUM_SESSIONS,
    Verdict,
    cost_verdict,
    holm,
    is_clear,
    level_of,
    p_value,
    verdict,
)
from harness.stats.sequential import look
from harness.store.store import Store

K = TypeVar("K")


@dataclass(frozen=True)
class ArmResult:
    arm: str
    count: Count
    errors: int
    no_answers: int
    impossible: int
    """The number of probes that are zero by construction in this arm."""
    retried: int = 0
    """The number of counted sessions that were run again after an error."""


@dataclass(frozen=True)
class ComparisonResult:
    comparison: Comparison
    treated: ArmResult
    base: ArmResult
    probes: int
    interval: Interval | None
    """Newcombe's interval, or the one that is valid under the run's own design."""
    stratified: Interval | None
    verdict: Verdict | None
    withheld: str | None
    """Why there is no verdict."""
    survives_holm: bool | None = None
    """Whether a gain or a loss among several registered comparisons survives Holm's correction."""
    retries_matter: bool = False
    """Whether one arm had so many more retries that they could have changed the verdict."""
    cost: CostResult = field(default_factory=CostResult)
    conventions: Mapping[str, ConventionResult] = field(default_factory=dict)
    sharing: SharingResult | None = None
    """How far its pairs shared replies, in a live run of the paired design."""

    @property
    def errors(self) -> int:
        return self.treated.errors + self.base.errors

    @property
    def base_is_zero(self) -> bool:
        """Whether the base is zero by construction on every probe that counted."""
        return self.base.impossible >= self.probes > 0


@dataclass(frozen=True, repr=False)
class RunResult:
    run: Run
    records: Sequence[Record]
    """The records that count under the plan's stopping rule."""
    complete: bool
    comparisons: tuple[ComparisonResult, ...]
    spent_usd: float = 0
    """What this run spent, over all its attempts. Reused sessions were paid for by other runs."""
    at_most_usd: float = 0
    """That, plus the most that cut responses can have cost."""
    earlier_looks: int = 0
    """The number of earlier runs that made the same comparison."""


def load_result(store: Store, run: Run) -> RunResult:
    earlier = [
        other
        for other in runs_as_looks(store, run.scope)
        if other.created < run.created and _same_question(other, run)
    ]
    looks = sum(any(record.counted for record in store.records(other)) for other in earlier)
    result = read_result(run, store.records(run))
    return replace(
        result, earlier_looks=looks, **asdict(store.ledger.spending(run=run.id, tier=run.plan.tier))
    )


def _same_question(first: Run, second: Run) -> bool:
    """Says whether two runs ask the same, whatever their repetitions, seeds, designs or layer edits."""
    return bool(first.probes.keys() & second.probes.keys() and _questions(first) & _questions(second))


def _questions(run: Run) -> set[str]:
    questions = set()
    for comparison in run.plan.comparisons:
        arms = [run.plan.arm(name) for name in (comparison.treated, comparison.base)]
        layers = [sorted(arm.layers) for arm in arms]
        # Between arms with the same layers, such as a variant and the best so far, the edit is the question.
        changes = [(arm.edits, arm.freeze, arm.null, arm.model, arm.ref) for arm in arms]
        questions.add(digest(layers, changes if layers[0] == layers[1] else None))
    return questions


def read_result(run: Run, records: Sequence[Record]) -> RunResult:
    counting = wanted(run.plan, records)
    complete = all_graded(counting)
    results = [_result(run, c, compared(counting, c), complete=complete) for c in run.plan.comparisons]
    return RunResult(run, counting, complete, tuple(_with_holm(run, counting, results)))


def _result(
    run: Run, comparison: Comparison, records: Sequence[Record], *, complete: bool
) -> ComparisonResult:
    counts = strata(records, comparison)
    treated = _side(run, comparison.treated, pooled([cell for cell, _ in counts]), records)
    base = _side(run, comparison.base, pooled([cell for _, cell in counts]), records)
    result = ComparisonResult(comparison, treated, base, len(counts), None, None, None, None)
    if treated.count.n and base.count.n:
        beside = None if run.plan.is_paired else stratified(counts)
        result = replace(result, interval=interval_of(run, comparison, records), stratified=beside)
    pairs, z = pairs_of(records, comparison), reach(run.plan, records)
    result = replace(
        result,
        cost=cost_result(pairs, z, complete=complete),
        conventions={name: convention_result(name, pairs, z, complete=complete) for name in run.conventions},
        sharing=sharing_result(pairs) if run.plan.is_paired and run.mode == "live" else None,
    )
    withheld = _withheld(run, result, records) if complete else UNFINISHED
    found = verdict(result.interval) if result.interval and not withheld else None
    result = replace(result, verdict=found, withheld=withheld)
    return replace(result, retries_matter=bool(found) and _retries_matter(run, result, records))


def _retries_matter(run: Run, result: ComparisonResult, records: Sequence[Record]) -> bool:
    """Says whether the verdict changes if one arm's extra retries are all passes, or all fails.

    An error strikes a long session more often than a short one, and nobody knows how it would have ended.
    """
    fewer, more = sorted((result.treated, result.base), key=lambda side: side.retried)
    retried = [r for r in records if r.session.arm == more.arm and r.was_retried]
    for grade in (graded(None, ""), graded("wrong", "")) if more.retried > fewer.retried else ():
        turned = [r.id for r in retried if r.outcome != grade.outcome][: more.retried - fewer.retried]
        others = [replace(r, grade=grade) if r.id in turned else r for r in records]
        if verdict(interval_of(run, result.comparison, others)) != result.verdict:
            return True
    return False


def _withheld(run: Run, result: ComparisonResult, records: Sequence[Record]) -> str | None:
    if result.interval is None or min(result.treated.count.n, result.base.count.n) < MINIMUM_SESSIONS:
        too_few = f"it takes {MINIMUM_SESSIONS} counted sessions in each arm"
        if not result.errors:
            return too_few
        reasons = ", ".join(sorted({str(r.grade.reason) for r in records if r.grade and not r.counted}))
        return f"{result.errors} of {len(records)} sessions ended in errors ({reasons}), and {too_few}"
    if result.base_is_zero:
        return "the base is zero by construction"
    if errors := result.errors:
        extremes = (interval_of(run, result.comparison, records, way) for way in EITHER_WAY)
        if any(verdict(extreme) != verdict(result.interval) for extreme in extremes):
            return f"it would depend on how {errors} sessions with errors are counted; try --retry-errors"
    return None


def interval_of(
    run: Run, comparison: Comparison, records: Sequence[Record], errors: tuple[Outcome, Outcome] | None = None
) -> Interval:
    """Returns the interval of the passes. `errors` says what an error counts as in each arm."""
    if run.plan.is_paired:
        return pair_counts(pairs_of(records, comparison), errors).interval(reach(run.plan, records))
    counts = strata(records, comparison, errors)
    if run.plan.stopping != "sequential":
        return newcombe(pooled([cell for cell, _ in counts]), pooled([cell for _, cell in counts]))
    repetition = max(record.session.repetition for record in records)
    return look(counts, repetition, last_repetition(run.plan), confirming=run.plan.decides_keep).interval


def _side(run: Run, arm: str, count: Count, records: Sequence[Record]) -> ArmResult:
    own = [record for record in records if record.session.arm == arm]
    return ArmResult(
        arm,
        count,
        errors=sum(record.outcome == "error" for record in own),
        no_answers=sum(record.grade is not None and record.grade.reason == "no-answer" for record in own),
        impossible=impossible(run, arm, own),
        retried=sum(record.was_retried for record in own),
    )


def _with_holm(
    run: Run, records: Sequence[Record], results: list[ComparisonResult]
) -> list[ComparisonResult]:
    """Corrects each kind of verdict on its own: those on passes, those on cost, and those on conventions."""
    rows = dict(enumerate(results))

    def pairs(row: int) -> list[Pair]:
        return pairs_of(compared(records, results[row].comparison), results[row].comparison)

    def level(row: int, is_finding: Callable[[float], bool]) -> float:
        # A design that looks several times needs more standard errors for the same level.
        widening = reach(run.plan, compared(records, results[row].comparison)) / critical(0.95)
        return level_of(lambda z: is_finding(z * widening))

    def cost_level(row: int) -> float:
        costs = pair_costs(attempts_of(pairs(row)))
        return level(row, lambda z: costs is not None and cost_verdict(costs.interval(z)) in FINDINGS)

    def convention_level(key: tuple[int, str]) -> float:
        counts = pair_counts(pairs(key[0]), None, partial(followed_outcome, key[1]))
        return level(key[0], lambda z: is_clear(counts.interval(z)))

    passes = _survivors(
        {row: own.verdict for row, own in rows.items()}, lambda row: _level(run, records, results[row])
    )
    costs = _survivors({row: own.cost.verdict for row, own in rows.items()}, cost_level)
    conventions = _survivors(
        {(row, name): each.verdict for row, own in rows.items() for name, each in own.conventions.items()},
        convention_level,
    )
    return [
        replace(
            own,
            survives_holm=passes.get(row),
            cost=replace(own.cost, survives_holm=costs.get(row)),
            conventions={
                name: replace(each, survives_holm=conventions.get((row, name)))
                for name, each in own.conventions.items()
            },
        )
        for row, own in rows.items()
    ]


def _survivors(verdicts: Mapping[K, str | None], level: Callable[[K], float]) -> dict[K, bool]:
    """Says whether each finding among several verdicts survives. One that is none could not, at any step."""
    judged = {key: own in FINDINGS for key, own in verdicts.items() if own}
    if len(judged) < 2:
        return {}
    survives = holm([level(key) if is_finding else 1.0 for key, is_finding in judged.items()])
    return {key: own for key, own in zip(judged, survives, strict=True) if judged[key]}


def _level(run: Run, records: Sequence[Record], result: ComparisonResult) -> float:
    if run.plan.is_paired:
        return pair_counts(pairs_of(compared(records, result.comparison), result.comparison)).p_value
    return p_value(result.treated.count, result.base.count)


def is_complete(store: Store, run: Run) -> bool:
    return all_graded(wanted(run.plan, store.records(run)))


def runs_as_looks(store: Store, scope: Scope) -> list[Run]:
    """Returns the runs that count as looks from this scope, oldest first.

    A proxy's new address is no fresh start, so these are the runs against every upstream but a declared mock.
    """
    counted = [
        run
        for run in store.runs(Scope(scope.mode))
        if run.conditions.upstream not in set(store.mocks) - {scope.upstream}
    ]
    return sorted(counted, key=lambda run: run.created)

"""One comparison as the questions see it, with what other runs can add."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from harness.campaign.config import HELD_OUT
from harness.campaign.records import Record, Run
from harness.results.counts import compared
from harness.results.result import ComparisonResult, RunResult
from harness.studies.registry import study_of
from harness.studies.tune.plans import SCREEN


@dataclass(frozen=True)
class ArmRecords:
    """The two arms' sessions in one run."""

    run: Run
    treated: Sequence[Record]
    base: Sequence[Record]

    @property
    def both(self) -> list[Record]:
        return [*self.treated, *self.base]


@dataclass(frozen=True)
class ComparisonCase:
    run_result: RunResult
    result: ComparisonResult
    sample: ArmRecords
    layers: Sequence[str]
    """Those in which the arms differ."""
    independent: Sequence[ArmRecords] = ()
    """The pairs of other runs that ask the same, on sessions that nothing here has counted."""
    shared: Sequence[ArmRecords] = ()
    """The pairs of other runs that hold a session which is counted already."""
    tuned: "ComparisonCase | None" = None
    """For a held-out comparison: the gain that tuning had shown."""

    @property
    def run(self) -> Run:
        return self.run_result.run


def is_held_out(run: Run) -> bool:
    return any(facts.set == HELD_OUT for facts in run.probes.values())


def case_of(run_result: RunResult, result: ComparisonResult, others: Sequence[RunResult]) -> ComparisonCase:
    """`others` are the other runs of the same mode, oldest first."""
    comparison, run = result.comparison, run_result.run
    records = compared(run_result.records, comparison)
    treated, base = (
        [r for r in records if r.session.arm == arm] for arm in (comparison.treated, comparison.base)
    )
    sample = ArmRecords(run, treated, base)
    counted = {record.id for record in records}
    independent, shared = [], []
    for other in others:
        pairs = list(_same_pairs(sample, other))
        fresh = [pair for pair in pairs if counted.isdisjoint(record.id for record in pair)]
        stale = [pair for pair in pairs if not counted.isdisjoint(record.id for record in pair)]
        counted.update(record.id for pair in fresh for record in pair)
        independent += [_sample(other.run, fresh)] if fresh else []
        shared += [_sample(other.run, stale)] if stale else []
    layers = _layers(run, result)
    promised = study_of(run.plan).promised_gain(run, result, layers, others)
    tuned = case_of(*promised, ()) if promised else None
    return ComparisonCase(run_result, result, sample, layers, independent, shared, tuned)


def _sample(run: Run, pairs: Sequence[tuple[Record, Record]]) -> ArmRecords:
    return ArmRecords(run, [treated for treated, _ in pairs], [base for _, base in pairs])


def _layers(run: Run, result: ComparisonResult) -> list[str]:
    treated, base = run.plan.arm(result.treated.arm), run.plan.arm(result.base.arm)
    edited = {edit.layer for edit in set(treated.edits) ^ set(base.edits)}
    differing = [layer for layer in treated.layers if layer not in base.layers or layer in edited]
    return differing or list(treated.layers)


def _setting(run: Run, record: Record) -> object:
    """What two sessions must share to be draws of one thing."""
    arm, session = run.plan.arm(record.session.arm), record.session
    workspace = record.attempt.workspace if record.attempt else None
    task = (
        session.probe,
        session.prompt,
        run.probes[session.probe].grader,
        run.probes[session.probe].prompts,
    )
    return task, workspace, arm.freeze, arm.null, run.plants.get(arm.name, 0.0)


def _same_pairs(sample: ArmRecords, other: RunResult) -> Iterator[tuple[Record, Record]]:
    if not other.run.conditions.matches(sample.run.conditions):
        return
    if other.run.probes.keys().isdisjoint(sample.run.probes) or (
        is_held_out(other.run) and not other.complete
    ):
        return
    sides = {
        _setting(sample.run, record): side
        for side, records in enumerate((sample.treated, sample.base))
        for record in records
        if record.attempt
    }
    pairs: dict[object, dict[int, Record]] = defaultdict(dict)
    for record in other.records:
        # A screen's sessions chose its winner, so they flatter it.
        if record.session.purpose == SCREEN:
            continue
        if record.grade and (side := sides.get(_setting(other.run, record))) is not None:
            pairs[record.session.pair][side] = record
    yield from ((pair[0], pair[1]) for pair in pairs.values() if len(pair) == 2)

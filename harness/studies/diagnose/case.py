"""One comparison as the questions see it, with what other runs can add."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from harness.campaign.config import HELD_OUT
from harness.campaign.records import Record, Run
from harness.studies.final import layout_of
from harness.studies.names import CONFIRM, FINAL, SCREEN
from harness.studies.pooling import compared
from harness.studies.reading import ComparisonResult, RunResult
from harness.studies.registered import is_same_agent, registered_result
from harness.studies.tune.plans import variants_of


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
    tuned = _tuned_gain(run, comparison.label, layers, others) if run.plan.study == FINAL else None
    return ComparisonCase(run_result, result, sample, layers, independent, shared, tuned)


def _sample(run: Run, pairs: Sequence[tuple[Record, Record]]) -> ArmRecords:
    return ArmRecords(run, [treated for treated, _ in pairs], [base for _, base in pairs])


def _layers(run: Run, result: ComparisonResult) -> list[str]:
    treated, base = run.plan.arm(result.treated.arm), run.plan.arm(result.base.arm)
    edited = {edit.layer for edit in set(treated.edits) ^ set(base.edits)}
    differing = [layer for layer in treated.layers if layer not in base.layers or layer in edited]
    return differing or list(treated.layers)


def _condition(run: Run, record: Record) -> object:
    """What two sessions must share to be draws of one thing."""
    arm, session = run.plan.arm(record.session.arm), record.session
    workspace = record.attempt.workspace if record.attempt else None
    task = (
        session.probe,
        session.prompt,
        run.probes[session.probe].grader,
        run.probes[session.probe].prompts,
    )
    return task, workspace, arm.freeze, arm.null, run.plants.get(arm.name, 0.0), run.agent, run.model


def _same_pairs(sample: ArmRecords, other: RunResult) -> Iterator[tuple[Record, Record]]:
    if other.run.probes.keys().isdisjoint(sample.run.probes) or (
        is_held_out(other.run) and not other.complete
    ):
        return
    sides = {
        _condition(sample.run, record): side
        for side, records in enumerate((sample.treated, sample.base))
        for record in records
        if record.attempt
    }
    pairs: dict[object, dict[int, Record]] = defaultdict(dict)
    for record in other.records:
        # A screen's sessions chose its winner, so they flatter it.
        if record.session.purpose == SCREEN:
            continue
        if record.grade and (side := sides.get(_condition(other.run, record))) is not None:
            pairs[record.session.pair][side] = record
    yield from ((pair[0], pair[1]) for pair in pairs.values() if len(pair) == 2)


def _tuned_gain(
    final: Run, action: str, layers: Sequence[str], others: Sequence[RunResult]
) -> ComparisonCase | None:
    """The latest gain in the table's own layers, or else in the confirmation of a variant that is kept."""
    layout = layout_of(final.plan)
    if action in layout.harm_only:
        return None
    measured = [
        registered_result(final, others, arms) for name, arms in layout.layers.items() if name in layers
    ]
    confirmed = [_confirmation(final, digest, others) for digest in layout.kept]
    for found in (
        [each for each in measured if each and each[0].run.pin == final.pin],
        [
            (each, each.comparisons[0])
            for each in confirmed
            if each and each.run.plan.detail["layer"] in layers
        ],
    ):
        if gains := [(run_result, result) for run_result, result in found if result.verdict == "gain"]:
            return case_of(*max(gains, key=lambda gain: gain[0].run.created), ())
    return None


def _confirmation(final: Run, digest: str, others: Sequence[RunResult]) -> RunResult | None:
    own = [
        other
        for other in others
        if other.run.plan.study == CONFIRM and other.complete and is_same_agent(other.run, final)
        if variants_of(other.run.plan)[0].digest == digest
    ]
    return max(own, key=lambda other: (other.comparisons[0].treated.count.n, other.run.created), default=None)

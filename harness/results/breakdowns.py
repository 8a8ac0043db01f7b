"""A run's sessions broken down by arm, action, reason, use and cost. None of it earns a verdict."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import TypeVar

from harness.campaign.plan import Arm, Comparison
from harness.campaign.records import Attempt, Outcome, Record, Run, fault_subject
from harness.results.counts import balanced, compared, count, impossible
from harness.results.measures import MEASURES, CostMeasure
from harness.results.result import RunResult
from harness.stats.intervals import Count, Interval, mean_interval

K = TypeVar("K")

SATURATED_FROM = 4
"""The fewest sessions that can saturate. Fewer agree too often by chance."""


@dataclass(frozen=True)
class Cell:
    count: Count
    probes: int
    impossible: int
    """The number of its probes that are zero by construction in its arm."""
    stopped: bool = False
    """Whether it stopped early because it was saturated."""
    saturated: Outcome | None = None


def grouped(records: Iterable[Record], key: Callable[[Record], K]) -> dict[K, list[Record]]:
    """Groups records by a key. A key that no record has gives an empty list."""
    groups: dict[K, list[Record]] = defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return groups


def cell_of(run: Run, arm: str, own: Sequence[Record], counted: Count | None = None) -> Cell:
    return Cell(counted or count(own), len({r.session.probe for r in own}), impossible(run, arm, own))


def in_few_arms(run_result: RunResult) -> RunResult:
    """Returns an audit as if it had one arm, since its drawn ones are too many to list. Other runs stay."""
    run = run_result.run
    if not run.plan.factors:
        return run_result
    arm = Arm(name="all", layers=(), label="the audit")
    records = [replace(r, session=r.session.replace(arm=arm.name)) for r in run_result.records]
    return replace(run_result, run=run.replace(plan=run.plan.replace(arms=(arm,))), records=records)


def by_arm(run_result: RunResult) -> dict[str, list[Record]]:
    return grouped(run_result.records, lambda record: record.session.arm)


def tally(run_result: RunResult, key: Callable[[Record], K]) -> dict[K, dict[str, Cell]]:
    """Returns for each key, the cell of each arm that has sessions planned there.

    Where two arms are compared, it counts the same pairs as the verdict, so that rows add up to the headline.
    """
    run, records = run_result.run, run_result.records
    whole_pairs = len(run.plan.arms) == 2 and bool(run.plan.comparisons)
    counting = {record.id for record in (balanced(records) if whole_pairs else records)}
    rows: dict[K, dict[str, Cell]] = defaultdict(dict)
    for (row, arm), own in grouped(records, lambda record: (key(record), record.session.arm)).items():
        rows[row][arm] = cell_of(run, arm, own, count(r for r in own if r.id in counting))
    return dict(rows)


def by_action(run_result: RunResult) -> dict[str, dict[str, dict[str, Cell]]]:
    """Returns cells by set, action and arm, with actions in the campaign's order. Sets are never pooled."""
    run = run_result.run
    rows = tally(run_result, lambda r: (run.probes[r.session.probe].set, run.probes[r.session.probe].action))
    order = {action: index for index, action in enumerate(run.actions)}
    grids: dict[str, dict[str, dict[str, Cell]]] = {}
    for name, action in sorted(rows, key=lambda row: (order.get(row[1], len(order)), row)):
        grids.setdefault(name, {})[action] = rows[name, action]
    return grids


@dataclass(frozen=True)
class Regraded:
    raw: Count
    now: Count
    changed: int


@dataclass(frozen=True)
class Reused:
    sessions: int
    first: float
    last: float


def reasons(run_result: RunResult) -> dict[str, Counter[str]]:
    """Counts each arm's outcomes: `pass`, `pending`, and each failure and error, such as `fail: wrong`."""
    found: dict[str, Counter[str]] = {arm.name: Counter() for arm in run_result.run.plan.arms}
    for record in run_result.records:
        reason = f": {record.grade.reason}" if record.grade and record.grade.reason else ""
        found[record.session.arm][f"{record.outcome or 'pending'}{reason}"] += 1
    return found


def saturated(run_result: RunResult) -> dict[str, Count]:
    """Probes that passed always or never, in every arm, and so cannot show a difference."""
    acting = {arm.name for arm in run_result.run.plan.arms if not arm.null}
    probes = grouped((r for r in run_result.records if r.session.arm in acting), lambda r: r.session.probe)
    counts = {probe: count(own) for probe, own in sorted(probes.items())}
    return {probe: c for probe, c in counts.items() if c.n >= SATURATED_FROM and c.passes in (0, c.n)}


def regraded(run_result: RunResult) -> dict[str, Regraded]:
    """Returns the arms in which some session's outcome differs from its first."""
    found = {}
    for arm, own in by_arm(run_result).items():
        moved = [r for r in own if r.grade and r.raw and r.raw.outcome != r.outcome]
        ids = {record.id for record in moved}
        raw = count(replace(record, grade=record.raw) if record.id in ids else record for record in own)
        found[arm] = Regraded(raw, count(own), len(moved))
    return {arm: own for arm, own in found.items() if own.changed}


def reused(run_result: RunResult) -> dict[str, Reused]:
    """Returns, by arm, the sessions that another run bought."""
    found = {}
    for arm, own in by_arm(run_result).items():
        attempts = (record.attempt for record in own if record.attempt)
        if dates := [c.started for c in attempts if c.run != run_result.run.id and c.started]:
            found[arm] = Reused(len(dates), min(dates), max(dates))
    return found


@dataclass(frozen=True)
class ArmUse:
    """One arm. All but `attempted` and `delivered` is over its counted sessions."""

    arm: Arm
    attempted: int
    delivered: int
    counted: int
    used: dict[str, int]
    """The number of sessions that used each layer at least once."""
    uses: dict[str, int]
    firings: dict[str, int]
    """The number of firings at each moment."""
    hook_effects: dict[str, dict[str, int]]
    """For each layer whose hooks fired, how many firings had each effect."""
    without_mcp: int | None
    """The sessions with no `mcp__` call, or None where no layer of the arm brings a server."""


def use_by_arm(run_result: RunResult) -> list[ArmUse]:
    records = by_arm(run_result)
    return [
        _of_arm(run_result.run, arm, records[arm.name]) for arm in run_result.run.plan.arms if not arm.null
    ]


def _of_arm(run: Run, arm: Arm, records: list[Record]) -> ArmUse:
    attempts = [record.attempt for record in records if record.attempt]
    uses = [record.attempt.use for record in records if record.attempt and record.counted]
    firings: Counter[str] = Counter()
    effects: dict[str, Counter[str]] = defaultdict(Counter)
    for use in uses:
        firings.update(use.hooks)
        for layer, counts in use.hook_effects.items():
            effects[layer].update(counts)
    silent = no_mcp_call(run, records, arm.name)
    return ArmUse(
        arm,
        attempted=len(attempts),
        delivered=sum(attempt.delivered for attempt in attempts),
        counted=len(uses),
        used={layer: sum(bool(use.layers.get(layer)) for use in uses) for layer in arm.layers},
        uses={layer: sum(use.layers.get(layer, 0) for use in uses) for layer in arm.layers},
        firings=dict(sorted(firings.items())),
        hook_effects={layer: dict(counts) for layer, counts in effects.items()},
        without_mcp=silent.passes if silent else None,
    )


def layer_faults(run_result: RunResult) -> Counter[tuple[str, str]]:
    """Counts, by arm and fault, the counted sessions in which set-up failed after it was delivered.

    A fault's details are left out, since they may quote a held-out session.
    """
    return Counter(
        (record.session.arm, fault)
        for record in run_result.records
        if record.attempt and record.counted
        for fault in dict.fromkeys(map(fault_subject, record.attempt.layer_faults))
    )


def no_mcp_call(run: Run, records: Sequence[Record], arm: str) -> Count | None:
    if not any(run.offers[layer].servers for layer in run.plan.arm(arm).layers):
        return None
    own = [r.attempt for r in records if r.session.arm == arm and r.counted and r.attempt]
    return Count(sum(not any(attempt.use.mcp.values()) for attempt in own), len(own))


def added_layers(run: Run, arm: Arm) -> list[str]:
    """Returns the layers that `arm` has and a base of its registered comparisons lacks."""
    bases = [run.plan.arm(c.base).layers for c in run.plan.comparisons if c.treated == arm.name]
    return [layer for layer in arm.layers if any(layer not in base for base in bases)]


@dataclass(frozen=True)
class Cost:
    """Means for a session."""

    treated: float
    base: float
    interval: Interval | None
    """The interval of the difference within a pair, or None with a single pair."""


@dataclass(frozen=True)
class Costs:
    pairs: int
    measures: dict[CostMeasure, Cost]
    usd_for_a_pass: tuple[float | None, float | None]
    """What a pass cost in the treated and base arms, failures included. It is None without a pass."""


def paired_costs(records: Sequence[Record], comparison: Comparison) -> Costs | None:
    """Returns the costs of the pairs that the verdict counts, or None while there is none."""
    counted = balanced(compared(records, comparison))
    treated, base = (
        {
            r.session.pair: (r.attempt, r.outcome == "pass")
            for r in counted
            if r.attempt and r.session.arm == arm
        }
        for arm in (comparison.treated, comparison.base)
    )
    pairs = [pair for pair in treated if pair in base]
    if not pairs:
        return None
    first, second = ([side[pair] for pair in pairs] for side in (treated, base))

    def cost(measure: Callable[[Attempt], float]) -> Cost:
        ours, theirs = ([measure(attempt) for attempt, _ in side] for side in (first, second))
        differences = [a - b for a, b in zip(ours, theirs, strict=True)]
        return Cost(fmean(ours), fmean(theirs), mean_interval(differences))

    measures = {name: cost(measure) for name, measure in MEASURES.items()}
    return Costs(len(pairs), measures, (_for_a_pass(first), _for_a_pass(second)))


def _for_a_pass(sessions: Sequence[tuple[Attempt, bool]]) -> float | None:
    passes = sum(passed for _, passed in sessions)
    return sum(attempt.price_usd for attempt, _ in sessions) / passes if passes else None

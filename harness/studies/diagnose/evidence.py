"""Answers each atomic question from counts and reasons in the records. It never reads a transcript."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from harness.campaign.config import HELD_OUT
from harness.campaign.records import Offer, Record, Run
from harness.common.text import some
from harness.results.counts import compared, count
from harness.results.result import ComparisonResult, RunResult
from harness.stats.intervals import Interval, newcombe
from harness.stats.rules import HIGH_BEST_PERCENT, MINIMUM_SESSIONS, verdict
from harness.studies.diagnose.graph import Evidence
from harness.studies.registry import study_of
from harness.studies.tune.plans import SCREEN

RARE = 0.05
"""The share under which errors or passes are stray ones."""
COMMON = 0.25
"""A layer must be used this often, and a cap or a missing answer be this common, to matter."""
CAPS = ("turn-cap", "cost-cap", "time-out", "context-full", "memory", "output-limit", "change-limit")
_FEWEST_FOR_A_RATE = 5

WORTHWHILE = 0.15
"""The difference that a run must be able to rule out before "no effect" means anything."""


@dataclass(frozen=True)
class ArmRecords:
    """The two arms' sessions in one run."""

    run: Run
    treated: Sequence[Record]
    base: Sequence[Record]

    @property
    def both(self) -> list[Record]:
        return [*self.treated, *self.base]

    def place(self, side: Sequence[Record]) -> str:
        """Returns the arm of one side's sessions in words, such as "with hooks"."""
        return self.run.plan.place(side[0].session.arm)


@dataclass(frozen=True)
class ComparisonCase:
    run_result: RunResult
    result: ComparisonResult
    sample: ArmRecords
    layers: Sequence[str]
    """The layers in which the arms differ. There are none between two models, or two commits' set-ups."""
    independent: Sequence[ArmRecords] = ()
    """The pairs of other runs that ask the same, on sessions that nothing here has counted."""
    shared: Sequence[ArmRecords] = ()
    """The pairs of other runs that hold a session which is counted already."""
    tuned: "ComparisonCase | None" = None
    """The gain that tuning had shown, for a held-out comparison."""

    @property
    def run(self) -> Run:
        return self.run_result.run


def is_held_out(run: Run) -> bool:
    return any(facts.set == HELD_OUT for facts in run.probes.values())


def case_of(run_result: RunResult, result: ComparisonResult, others: Sequence[RunResult]) -> ComparisonCase:
    """Gathers one comparison's case. `others` are the other runs of the same scope, oldest first."""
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
    return [layer for layer in treated.layers if layer not in base.layers or layer in edited]


def _setting(run: Run, record: Record) -> object:
    """Returns what two sessions must share to be draws of one thing."""
    arm, session = run.plan.arm(record.session.arm), record.session
    workspace = record.attempt.workspace if record.attempt else None
    task = (
        session.probe,
        session.prompt,
        run.probes[session.probe].grader,
        run.probes[session.probe].prompts,
    )
    return task, workspace, arm.freeze, arm.null, arm.model, run.plants.get(arm.name, 0.0)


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


def said(run: Run, records: Sequence[Record], finding: str, cause: str | None) -> Evidence:
    """Returns evidence whose answer is no where there is a cause, and otherwise yes."""
    return Evidence(run.id, cause is None, finding, tuple(record.id for record in records), cause)


def _first(examples: Sequence[Record], among: Sequence[Record]) -> list[Record]:
    """Puts the sessions that show a fault first, because a diagnosis offers the first one for reading."""
    ids = {record.id for record in examples}
    return sorted(among, key=lambda record: record.id not in ids)


def with_reason(records: Sequence[Record], reasons: Collection[str]) -> list[Record]:
    return [record for record in records if record.grade and record.grade.reason in reasons]


def _probes(records: Sequence[Record]) -> str:
    return some(sorted({record.session.probe for record in records}), 3)


def _unless_common(
    sample: ArmRecords, among: Sequence[Record], reasons: Collection[str], limit: float, did: str, cause: str
) -> Evidence:
    if not among:
        return Evidence(sample.run.id, None, "no session got that far")
    hit = with_reason(among, reasons)
    finding = f"{len(hit) or 'none'} of {len(among)} sessions {did}" + (f", on {_probes(hit)}" if hit else "")
    return said(sample.run, _first(hit, among), finding, cause if len(hit) >= limit * len(among) else None)


def arrived(sample: ArmRecords) -> Evidence:
    attempts = [(record, record.attempt) for record in sample.treated if record.attempt]
    lost = [record for record, c in attempts if c.ending and c.ending.reason == "not-delivered"]
    known = [*lost, *(record for record, attempt in attempts if attempt.delivered)]
    if not known:
        return Evidence(sample.run.id, None, "no session has started")
    finding = f"{len(known) - len(lost)} of {len(known)} sessions {sample.place(sample.treated)} had them"
    return said(sample.run, known, finding, "not-delivered" if len(lost) >= RARE * len(known) else None)


def layer_used(layer: str, sample: ArmRecords) -> Evidence:
    uses = [(r, r.attempt.use) for r in sample.treated if r.attempt and r.attempt.delivered and r.grade]
    if not uses:
        return Evidence(sample.run.id, None, "no session had the chance")
    offer, records = sample.run.offers.get(layer, Offer()), [record for record, _ in uses]
    users = [use for _, use in uses if use.layers.get(layer)]
    finding = f"{len(users)} of {len(uses)} sessions that had {layer} {_using(offer)}"
    if len(users) < COMMON * len(uses):
        idle = [record for record, use in uses if not use.layers.get(layer)]
        return said(sample.run, _first(idle, records), finding, "unused")
    # Records of format 1 counted every firing as a use.
    if (
        offer.hooks
        and offer == Offer(hooks=offer.hooks)
        and not any(use.hooks_spoke or use.hook_effects for use in users)
    ):
        silent = f"{finding}, but none spoke: unless they act on files, the agent never saw them"
        return Evidence(sample.run.id, None, silent, tuple(record.id for record in records))
    return said(sample.run, records, finding, None)


def _using(offer: Offer) -> str:
    ways = {
        "loaded its memory file": offer.memory,
        "called its MCP server": offer.servers,
        "loaded one of its skills": offer.skills,
        "ran one of its commands": offer.commands,
        "started one of its subagents": offer.agents,
        "felt the effect of one of its hooks": offer.hooks,
    }
    return " or ".join(way for way, offered in ways.items() if offered) or "named one of its files"


def room(sample: ArmRecords) -> Evidence:
    base, counted = count(sample.base), [record for record in sample.base if record.counted]
    if not counted:
        return Evidence(sample.run.id, None, "no session to compare with has been counted")
    place = sample.place(counted)
    finding = f"{base.passes} of {base.n} sessions passed {place}"
    if all(r.session.arm in sample.run.probes[r.session.probe].impossible_in for r in counted):
        return said(
            sample.run, counted, f"a file that every task needs is missing {place}", "impossible-base"
        )
    if base.n < _FEWEST_FOR_A_RATE:
        return Evidence(sample.run.id, None, f"{finding}, too few to tell", tuple(r.id for r in counted))
    saturated = 100 * base.passes >= HIGH_BEST_PERCENT * base.n
    return said(sample.run, counted, finding, "saturated" if saturated else None)


def oracles(sample: ArmRecords) -> Evidence:
    graded = [
        record for record in sample.both if record.grade and record.attempt and not record.attempt.ending
    ]
    return _unless_common(
        sample, graded, ["broken-oracle"], RARE, "met a broken grading command", "broken-oracle"
    )


def machinery(sample: ArmRecords) -> Evidence:
    ended = [record for record in sample.both if record.grade]
    did = "were lost to the API or the sandbox"
    return _unless_common(sample, ended, ["api-outage", "sandbox-death"], RARE, did, "outages")


def caps(sample: ArmRecords) -> Evidence:
    counted = [record for record in sample.both if record.counted]
    return _unless_common(sample, counted, CAPS, COMMON, "were cut off by a limit", "capped")


def readable(sample: ArmRecords) -> Evidence:
    counted = [record for record in sample.both if record.counted]
    return _unless_common(sample, counted, ["no-answer"], COMMON, "lacked a readable answer", "no-answer")


def passable(sample: ArmRecords) -> Evidence:
    total, counted = count(sample.both), [record for record in sample.both if record.counted]
    finding = f"{total.passes} of {total.n} sessions passed in all"
    if not total.passes and total.n < MINIMUM_SESSIONS:
        return Evidence(sample.run.id, None, f"{finding}, too few to tell", tuple(r.id for r in counted))
    return said(sample.run, counted, finding, "unpassable" if total.rate < RARE else None)


def _ends(interval: Interval) -> str:
    return f"{interval.low * 100:+.0f} to {interval.high * 100:+.0f} points"


def _counted(case: ComparisonCase) -> list[Record]:
    """Returns the sessions of whole pairs, because a saturated cell stops while its partner continues."""
    sides = [{r.session.pair for r in side if r.counted} for side in (case.sample.treated, case.sample.base)]
    return [record for record in case.sample.both if all(record.session.pair in side for side in sides)]


def gain_at_stake(case: ComparisonCase) -> float:
    interval = case.tuned.result.interval if case.tuned else None
    return interval.estimate if interval else WORTHWHILE


def at_stake(case: ComparisonCase) -> str:
    return f"{'the tuned gain' if case.tuned else 'an effect'} of {gain_at_stake(case) * 100:.0f} points"


def enough(case: ComparisonCase) -> Evidence:
    result, counted, stake = case.result, _counted(case), gain_at_stake(case)
    size = min(result.treated.count.n, result.base.count.n)
    if not case.run_result.complete:
        pending = sum(record.grade is None for record in case.run_result.records)
        return said(
            case.run, counted, f"the run is not finished: {pending} sessions are to come", "unfinished"
        )
    if len(case.sample.treated) < MINIMUM_SESSIONS:
        finding = f"there are {size} on each side, and a verdict takes {MINIMUM_SESSIONS}"
        return said(case.run, counted, finding, "too-few-sessions")
    if result.verdict is None or result.interval is None:
        finding = f"{size} on each side count, and there is no verdict: {result.withheld}"
        return Evidence(case.run.id, None, finding, tuple(record.id for record in counted))
    # A tuned gain is ruled out from above alone. "No effect" must rule out a loss as well.
    wide = result.interval.high >= stake or (not case.tuned and result.interval.low <= -stake)
    finding = (
        f"with {size} on each side, the true difference could be anywhere from {_ends(result.interval)}, "
        f"which {'still allows' if wide else 'rules out'} {at_stake(case)}"
    )
    return said(case.run, counted, finding, "too-few-sessions" if wide else None)


def _lead(case: ComparisonCase, records: Sequence[Record]) -> int:
    """Returns the treated arm's sessions among `records`, minus the base's."""
    return sum(1 if record.session.arm == case.result.treated.arm else -1 for record in records)


def within_caps(case: ComparisonCase) -> Evidence:
    counted = _counted(case)
    lost = -_lead(case, [record for record in counted if record.outcome == "pass"])
    extra = _lead(case, with_reason(counted, CAPS))
    finding = (
        f"{case.sample.place(case.sample.treated)}, {lost} fewer sessions passed, and a limit cut off "
        f"{abs(extra)} {'fewer' if extra < 0 else 'more'}"
    )
    return said(case.run, counted, finding, "capped" if extra > 0 and 2 * extra >= lost else None)


def spread(case: ComparisonCase) -> Evidence:
    """Says whether a quarter of the difference remains without the probe that adds the most to it."""
    counted, sign = _counted(case), 1 if case.result.verdict == "gain" else -1
    leads: Counter[str] = Counter()
    for record in sorted(counted, key=lambda record: record.session.probe):
        leads[record.session.probe] += sign * _lead(case, [record] if record.outcome == "pass" else [])
    if leads.total() <= 0:
        return Evidence(case.run.id, None, "the sessions that are paired show no difference")
    ((probe, lead),) = leads.most_common(1)
    finding = f"{probe} accounts for {lead} of the difference of {leads.total()} passes"
    return said(case.run, counted, finding, "one-probe" if 4 * lead > 3 * leads.total() else None)


def recurs(case: ComparisonCase) -> Evidence:
    pairs = [pair for s in case.independent for pair in zip(s.treated, s.base, strict=True)]
    pairs = [pair for pair in pairs if all(record.counted for record in pair)]
    if len(pairs) < MINIMUM_SESSIONS or case.result.interval is None:
        return Evidence(case.run.id, None, f"other runs hold {len(pairs)} fresh pairs, too few to tell")
    interval = newcombe(count(first for first, _ in pairs), count(second for _, second in pairs))
    records = [record for pair in pairs for record in pair]
    runs = ", ".join(sample.run.id for sample in case.independent)
    finding = f"{len(pairs)} fresh pairs (run {runs}) give {_ends(interval)}"
    if verdict(interval) == case.result.verdict:
        return said(case.run, records, finding, None)
    if not interval.low <= case.result.interval.estimate <= interval.high:
        return said(case.run, records, finding, "did-not-recur")
    return Evidence(case.run.id, None, f"{finding}, which fits either", tuple(r.id for r in records))


def unselected(case: ComparisonCase) -> Evidence:
    assert case.tuned
    tuned, looks = case.tuned, case.tuned.run_result.earlier_looks
    if tuned.run.plan.decides_keep:
        return said(
            tuned.run,
            _counted(tuned),
            f"it was measured in the run that chose the variant, {tuned.run.id}",
            "selected",
        )
    finding = f"run {tuned.run.id} was try number {looks + 1} at that comparison"
    return said(tuned.run, _counted(tuned), finding, "selected" if looks else None)


def covered(case: ComparisonCase) -> Evidence:
    assert case.tuned
    tuned = case.tuned
    actions = {case.run.probes[record.session.probe].action for record in case.sample.both}
    alike = [r for r in _counted(tuned) if tuned.run.probes[r.session.probe].action in actions]
    lead = _lead(tuned, [record for record in alike if record.outcome == "pass"])
    finding = f"on {', '.join(sorted(actions))}, tuning showed {lead:+} passes in {len(alike) // 2} pairs"
    return said(tuned.run, alike, finding, "other-tasks" if lead <= 0 else None)

"""Answers about one comparison's own result, which no other run can give for it."""

from collections import Counter
from collections.abc import Sequence

from harness.campaign.records import Record
from harness.stats.intervals import Interval, newcombe
from harness.stats.rules import MINIMUM_SESSIONS, verdict
from harness.studies.diagnose.case import ComparisonCase
from harness.studies.diagnose.checks import CAPS, said, with_reason
from harness.studies.diagnose.confidence import Evidence
from harness.studies.names import CONFIRM
from harness.studies.pooling import count

WORTHWHILE = 0.15
"""The difference that a run must be able to rule out before "no effect" means anything."""


def _ends(interval: Interval) -> str:
    return f"{interval.low * 100:+.0f} to {interval.high * 100:+.0f} points"


def _counted(case: ComparisonCase) -> list[Record]:
    """Whole pairs alone: a saturated cell stops while its partner goes on."""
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
        finding = f"there are {size} an arm, and a verdict takes {MINIMUM_SESSIONS}"
        return said(case.run, counted, finding, "too-few-sessions")
    if result.verdict is None or result.interval is None:
        finding = f"{size} an arm count, and there is no verdict: {result.withheld}"
        return Evidence(case.run.id, None, finding, tuple(record.id for record in counted))
    # A tuned gain is ruled out from above alone. "No effect" must rule out a loss as well.
    wide = result.interval.high >= stake or (not case.tuned and result.interval.low <= -stake)
    finding = (
        f"with {size} an arm the interval is {_ends(result.interval)}, "
        f"which {'still allows' if wide else 'rules out'} {at_stake(case)}"
    )
    return said(case.run, counted, finding, "too-few-sessions" if wide else None)


def _lead(case: ComparisonCase, records: Sequence[Record]) -> int:
    """The treated arm's sessions among `records`, less the base's."""
    return sum(1 if record.session.arm == case.result.treated.arm else -1 for record in records)


def within_caps(case: ComparisonCase) -> Evidence:
    counted = _counted(case)
    lost = -_lead(case, [record for record in counted if record.outcome == "pass"])
    extra = _lead(case, with_reason(counted, CAPS))
    finding = f"the treated arm has {lost} passes fewer, and {extra:+} sessions cut off by a limit"
    return said(case.run, counted, finding, "capped" if extra > 0 and 2 * extra >= lost else None)


def spread(case: ComparisonCase) -> Evidence:
    """Whether a quarter of the difference remains without the probe that adds the most to it."""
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
    if tuned.run.plan.study == CONFIRM:
        return said(tuned.run, _counted(tuned), f"run {tuned.run.id} is the one that kept it", "selected")
    finding = f"run {tuned.run.id} was look {looks + 1} at its comparison"
    return said(tuned.run, _counted(tuned), finding, "selected" if looks else None)


def covered(case: ComparisonCase) -> Evidence:
    assert case.tuned
    tuned = case.tuned
    actions = {case.run.probes[record.session.probe].action for record in case.sample.both}
    alike = [r for r in _counted(tuned) if tuned.run.probes[r.session.probe].action in actions]
    lead = _lead(tuned, [record for record in alike if record.outcome == "pass"])
    finding = f"on {', '.join(sorted(actions))}, tuning gained {lead:+} passes in {len(alike) // 2} pairs"
    return said(tuned.run, alike, finding, "other-tasks" if lead <= 0 else None)

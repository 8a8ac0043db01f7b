"""Who wins a screen, and whether a confirmation keeps its variant: pure functions of the records."""

from dataclasses import dataclass

from harness.stats.intervals import Count, Interval, pooled
from harness.stats.rules import MINIMUM_SESSIONS, Keep, keep
from harness.studies.pooling import balanced, count, strata
from harness.studies.reading import RunResult, interval_of
from harness.studies.tune.plans import variants_of
from harness.studies.tune.variant import Variant


@dataclass(frozen=True)
class RankedVariant:
    variant: Variant
    count: Count
    cost_usd: float


def ranking(run_result: RunResult) -> list[RankedVariant]:
    """Most passes first, on the draws that counted for every variant. A tie goes to the cheaper."""
    records = balanced(run_result.records)
    entries = []
    for variant in variants_of(run_result.run.plan):
        own = [record for record in records if record.session.arm == variant.name]
        entries.append(RankedVariant(variant, count(own), sum(r.attempt.cost_usd for r in own if r.attempt)))
    return sorted(entries, key=lambda entry: (-entry.count.passes, entry.cost_usd, entry.variant.name))


def winner(run_result: RunResult) -> Variant | None:
    first = ranking(run_result)[0]
    return first.variant if run_result.complete and first.count.n else None


def keep_on(treated: Count, best: Count, interval: Interval | None = None) -> Keep:
    """The live keep rule, which `calibrate` calls too."""
    if min(treated.n, best.n) < MINIMUM_SESSIONS:
        return Keep(False, f"it takes {MINIMUM_SESSIONS} counted sessions in each arm")
    return keep(treated, best, interval)


def decide(run_result: RunResult) -> Keep:
    """A variant is kept only if it would be with every error counted against it."""
    (result,) = run_result.comparisons
    if not run_result.complete:
        return Keep(False, "the run is not finished")
    decision = keep_on(result.treated.count, result.base.count, result.interval)
    if decision.kept and (errors := result.errors):
        worst = strata(run_result.records, result.comparison, ("fail", "pass"))
        treated, best = (pooled(side) for side in zip(*worst, strict=True))
        if not keep_on(treated, best, interval_of(run_result.run, worst, run_result.records)).kept:
            return Keep(False, f"it would turn on how {errors} sessions with errors are counted")
    return decision

"""Who wins a screen, and whether a confirmation keeps its variant: pure functions of the records."""

from dataclasses import dataclass

from harness.stats.intervals import Count, Interval, pooled
from harness.stats.rules import MINIMUM_SESSIONS, Keep, keep
from harness.studies.pooling import balanced, count, strata
from harness.studies.reading import Reading, interval_of
from harness.studies.tune.plans import variants_of
from harness.studies.tune.variant import Variant


@dataclass(frozen=True)
class Entry:
    variant: Variant
    count: Count
    cost_usd: float


def ranking(reading: Reading) -> list[Entry]:
    """Most passes first, on the draws that counted for every variant. A tie goes to the cheaper."""
    records = balanced(reading.records)
    entries = []
    for variant in variants_of(reading.run.plan):
        own = [record for record in records if record.session.arm == variant.name]
        entries.append(Entry(variant, count(own), sum(r.conduct.cost_usd for r in own if r.conduct)))
    return sorted(entries, key=lambda entry: (-entry.count.passes, entry.cost_usd, entry.variant.name))


def winner(reading: Reading) -> Variant | None:
    first = ranking(reading)[0]
    return first.variant if reading.complete and first.count.n else None


def keep_on(treated: Count, best: Count, interval: Interval | None = None) -> Keep:
    """The live keep rule, which `calibrate` calls too."""
    if min(treated.n, best.n) < MINIMUM_SESSIONS:
        return Keep(False, f"it takes {MINIMUM_SESSIONS} counted sessions in each arm")
    return keep(treated, best, interval)


def decide(reading: Reading) -> Keep:
    """A variant is kept only if it would be with every error counted against it."""
    (result,) = reading.results
    if not reading.complete:
        return Keep(False, "the run is not finished")
    decision = keep_on(result.treated.count, result.base.count, result.interval)
    if decision.kept and (errors := result.errors):
        worst = strata(reading.records, result.comparison, ("fail", "pass"))
        treated, best = (pooled(side) for side in zip(*worst, strict=True))
        if not keep_on(treated, best, interval_of(reading.run, worst, reading.records)).kept:
            return Keep(False, f"it would turn on how {errors} sessions with errors are counted")
    return decision

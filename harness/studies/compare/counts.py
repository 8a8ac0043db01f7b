"""`compare`: the verdict and keep rules, applied to bare counts."""

import re
from dataclasses import dataclass

from harness.common.errors import Refused
from harness.common.value import Json
from harness.report.blocks import Block, Verbatim
from harness.report.measures import interval_json
from harness.report.text import points, rate, span
from harness.stats.intervals import Count, Interval, newcombe, wilson
from harness.stats.rules import MINIMUM_SESSIONS, Keep, Verdict, keep, verdict


@dataclass(frozen=True)
class CountComparison:
    treated: Count
    base: Count
    interval: Interval
    verdict: Verdict | None
    keep: Keep

    def blocks(self) -> list[Block]:
        lines = [
            f"{name:<12}{rate(count)}, 95% interval {wilson(count).low:.1%} to {wilson(count).high:.1%}"
            for name, count in (("Treated:", self.treated), ("Base:", self.base))
        ]
        lines += [
            f"Difference: {points(self.interval.estimate)} points, 95% interval {span(self.interval)}",
            f"Verdict:    {self.verdict or f'none: it takes {MINIMUM_SESSIONS} sessions in each arm'}",
            f"Keep:       {'yes' if self.keep.kept else 'no'} ({self.keep.clause})",
        ]
        return [Verbatim("\n".join(lines))]

    def as_json(self) -> Json:
        return interval_json(self.interval) | {
            "verdict": self.verdict,
            "keep": self.keep.kept,
            "clause": self.keep.clause,
        }


def compare_counts(treated: str, base: str) -> CountComparison:
    counts = _count(treated), _count(base)
    interval = newcombe(*counts)
    found = verdict(interval) if min(count.n for count in counts) >= MINIMUM_SESSIONS else None
    return CountComparison(*counts, interval, found, keep(*counts))


def _count(text: str) -> Count:
    match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
    if not match or not int(match[2]) or int(match[1]) > int(match[2]):
        raise Refused(f"`{text}` is not a count. Write passes/sessions, such as 32/48.")
    return Count(int(match[1]), int(match[2]))

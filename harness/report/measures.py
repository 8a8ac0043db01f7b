"""The verdicts on cost and on conventions, and what sharing and stopping saved, in words and as JSON."""

from collections import Counter
from collections.abc import Iterator
from statistics import median_low

from harness.campaign.records import Record
from harness.common.text import plural
from harness.common.value import Json
from harness.report.blocks import Block, Paragraph, Table
from harness.report.text import dollars, holm, points, ratio_span, span
from harness.results.measures import ConventionResult, CostResult, SharingResult
from harness.results.result import ComparisonResult, RunResult
from harness.stats.intervals import Interval
from harness.stats.rules import is_clear


def measure_blocks(run_result: RunResult) -> list[Block]:
    """Returns what the lead of a single comparison leaves out, or else the table of the other measures."""
    results = run_result.comparisons
    if len(results) != 1:
        return [*_table(run_result), *_convention_faults(run_result)] if results else []
    (result,) = results
    notes = [*_stop_note(run_result), *([_sharing_note(result.sharing)] if result.sharing else [])]
    return [*_convention_faults(run_result), *([Paragraph(" ".join(notes), "quiet")] if notes else [])]


def _verdict_cell(own: CostResult | ConventionResult) -> str:
    return f"{own.verdict or 'none'}\n{holm(own.survives_holm)}".rstrip()


def _convention_cells(own: ConventionResult) -> list[str]:
    figures = [points(own.interval.estimate), span(own.interval)] if own.interval else ["-", "-"]
    return [*figures, _verdict_cell(own)]


def _table(run_result: RunResult) -> Iterator[Block]:
    run, rows = run_result.run, []
    for result in run_result.comparisons:
        title = result.comparison.label or run.plan.label(result.treated.arm)
        if ratio := (cost := result.cost).interval:
            beside = ", ".join(
                f"{cost.means[name][0] - cost.means[name][1]:+.1f}"
                for name in ("turns", "tool_calls", "seconds")
            )
            figures = [f"{ratio.estimate:.2f} times", ratio_span(ratio), _verdict_cell(cost), beside]
            rows.append([title, f"cost in {cost.unit}", *figures])
        rows += [[title, name, *_convention_cells(own), ""] for name, own in result.conventions.items()]
    if rows:
        header = ["Comparison", "Measure", "Estimate", "95% interval", "Verdict", "Turns, calls, seconds"]
        yield Table(header, rows, (2, 3, 5))
    for result in run_result.comparisons:
        if result.sharing:
            yield Paragraph(f"{result.comparison.label}: {_sharing_note(result.sharing)}", "quiet")


def _convention_faults(run_result: RunResult) -> Iterator[Block]:
    texts = []
    for result in run_result.comparisons if run_result.complete else ():
        for name, own in result.conventions.items():
            if own.errors:
                # The records are screened, so this quotes no held-out session.
                grades = (record.conventions.get(name) for record in run_result.records)
                cause = next(grade.evidence for grade in grades if grade and grade.outcome == "error")
                texts.append(f"The convention {name} is an error on {plural(own.errors, 'session')}: {cause}")
            elif own.is_in_doubt:
                texts.append(f"The convention {name} has no verdict: {own.withheld}.")
            elif own.survives_holm is False and len(run_result.comparisons) == 1:
                texts.append(
                    f"The {own.verdict} on {name} does not survive Holm's correction for the conventions."
                )
    return (Paragraph(text, "warning") for text in dict.fromkeys(texts))


def _stop_note(run_result: RunResult) -> Iterator[str]:
    plan, done = run_result.run.plan, len(run_result.records)
    if plan.stopping == "paired" and run_result.complete and done < len(plan.sessions):
        interval = run_result.comparisons[0].interval
        was_clear = interval is not None and is_clear(interval)
        why = "the result was clear" if was_clear else "the rest could not have settled more"
        yield f"The run stopped after {done // 2:,} of {len(plan.sessions) // 2:,} pairs, because {why}."


def _sharing_note(sharing: SharingResult) -> str:
    text = f"{sharing.parted:,} of {plural(sharing.pairs, 'pair')} parted"
    if turns := list(Counter(sharing.parted_at).elements()):
        text += (
            f", at turn {turns[0]}"
            if turns[0] == turns[-1]
            else f", half of them by turn {median_low(turns)}"
        )
    return f"{text}. Shared replies saved {dollars(sharing.saved_usd)} of {dollars(sharing.unshared_usd)}."


def followed(record: Record) -> dict[str, bool | None]:
    """Says whether a session followed each convention. None stands for an error."""
    return {name: {"pass": True, "fail": False}.get(own.outcome) for name, own in record.conventions.items()}


def interval_json(interval: Interval | None, name: str = "difference") -> dict[str, float | None]:
    values = (interval.estimate, interval.low, interval.high) if interval else (None, None, None)
    return dict(zip((name, "low", "high"), values, strict=True))


def measures_json(result: ComparisonResult) -> Json:
    sharing = result.sharing
    return {
        "cost": _cost_json(result.cost),
        "conventions": {name: _convention_json(own) for name, own in result.conventions.items()},
        "sharing": sharing and vars(sharing) | {"parted": sharing.parted},
    }


def _cost_json(cost: CostResult) -> Json:
    means = {name: {"treated": treated, "base": base} for name, (treated, base) in cost.means.items()}
    words = {"verdict": cost.verdict, "withheld": cost.withheld, "unit": cost.unit}
    return (
        interval_json(cost.interval, "ratio") | words | {"survives_holm": cost.survives_holm, "means": means}
    )


def _convention_json(own: ConventionResult) -> Json:
    counts = {
        side: {"followed": c.passes, "n": c.n} for side, c in (("treated", own.treated), ("base", own.base))
    }
    return (
        interval_json(own.interval)
        | {"verdict": own.verdict, "withheld": own.withheld, "errors": own.errors}
        | {"survives_holm": own.survives_holm}
        | counts
    )

"""A comparison's result in one sentence for each measure, and the table of the figures behind them."""

from collections.abc import Iterator

from harness.campaign.records import Run
from harness.common.text import capitalized
from harness.report.blocks import Block, Paragraph, Table, Tone
from harness.report.text import points, rate, ratio_span, span
from harness.results.measures import CostMeasure, CostResult
from harness.results.result import ComparisonResult
from harness.stats.intervals import Interval
from harness.stats.rules import Verdict

_TONES: dict[str | None, Tone] = {
    "gain": "good",
    "cheaper": "good",
    "loss": "bad",
    "costlier": "bad",
    None: "warning",
}
_MEANS: dict[CostMeasure, tuple[str, str]] = {
    "dollars": ("Cost of a session", "${:,.3f}"),
    "tokens": ("Tokens of a session", "{:,.0f}"),
    "turns": ("Turns", "{:.1f}"),
    "tool_calls": ("Tool calls", "{:.1f}"),
    "seconds": ("Seconds", "{:.1f}"),
}


def tone_of(verdict: str | None) -> Tone:
    return _TONES.get(verdict, "strong")


def _places(run: Run, result: ComparisonResult) -> tuple[str, str]:
    """Returns both arms for a sentence, such as "with hooks" and "without"."""
    treated, base = (run.plan.place(side.arm) for side in (result.treated, result.base))
    return treated, "without" if base == treated.replace("with ", "without ", 1) != treated else base


def _rate_sentence(
    run: Run, result: ComparisonResult, verb: str, verdict: Verdict, interval: Interval
) -> str:
    treated, base = _places(run, result)
    start = f"{capitalized(treated)}, the {'agent' if run.mode == 'live' else 'script'} {verb}"
    low, high = (f"{abs(end) * 100:.1f}" for end in (interval.low, interval.high))
    if verdict == "gain":
        return f"{start} more often than {base}, probably by {low} to {high} points."
    if verdict == "loss":
        return f"{start} less often than {base}, probably by {high} to {low} points."
    return f"{start} anywhere from {low} points less often to {high} points more often than {base}."


def passes_sentence(run: Run, result: ComparisonResult) -> str:
    if result.verdict is None or result.interval is None:
        return f"The verdict is withheld: {result.withheld}."
    return _rate_sentence(run, result, "passes", result.verdict, result.interval)


def convention_sentence(run: Run, result: ComparisonResult, name: str) -> str:
    own = result.conventions[name]
    if own.verdict is None or own.interval is None:
        return f"The verdict is withheld: {own.withheld}."
    return _rate_sentence(run, result, "follows this convention", own.verdict, own.interval)


def cost_sentence(run: Run, result: ComparisonResult) -> str:
    cost, (treated, base) = result.cost, _places(run, result)
    if cost.verdict is None or (ratio := cost.interval) is None:
        return f"The verdict is withheld: {cost.withheld}."
    change, low, high = (f"{abs(end - 1):.0%}" for end in (ratio.estimate, ratio.low, ratio.high))
    verb, less, more = (
        ("cost", "less", "more") if cost.unit == "dollars" else ("use", "fewer tokens", "more tokens")
    )
    start = f"{capitalized(treated)}, sessions {verb}"
    if cost.verdict == "cheaper":
        return f"{start} {change} {less} than {base}, probably {high} to {low}."
    if cost.verdict == "costlier":
        return f"{start} {change} {more} than {base}, probably {low} to {high}."
    return f"{start} anywhere from {low} {less} to {high} {more} than {base}."


def lead_lines(run: Run, result: ComparisonResult) -> list[Paragraph]:
    """Returns a line for each measure, the passes first. One reason for no verdict is given once."""
    passes = passes_sentence(run, result)
    others: list[tuple[str, str | None, str]] = [("Cost", result.cost.verdict, cost_sentence(run, result))]
    others += [
        (name, own.verdict, convention_sentence(run, result, name))
        for name, own in result.conventions.items()
    ]
    return [
        Paragraph(f"Verdict: {result.verdict or 'none'}. {passes}", tone_of(result.verdict)),
        *(
            Paragraph(f"{measure}: {verdict or 'no verdict'}. {sentence}", _TONES.get(verdict, "plain"))
            for measure, verdict, sentence in others
            if sentence != passes
        ),
    ]


def figures_table(run: Run, result: ComparisonResult) -> Block:
    sides = (result.treated, result.base)
    rows = [["Passed", *(rate(side.count) for side in sides), *_difference(result.interval)]]
    if beside := stratified_beside(run, result):
        rows.append(["  within probes", "", "", "", span(beside)])
    rows += [
        [f"Followed {name}", rate(own.treated), rate(own.base), *_difference(own.interval)]
        for name, own in result.conventions.items()
    ]
    header = ["", *(run.plan.label(side.arm) for side in sides), "Difference", "95% interval"]
    return Table(header, [*rows, *_cost_rows(result.cost)], (1, 2, 3, 4))


def stratified_beside(run: Run, result: ComparisonResult) -> Interval | None:
    """Returns the stratified interval to show as well. A sequential interval is stratified already."""
    return None if run.plan.stopping == "sequential" else result.stratified


def _difference(interval: Interval | None) -> list[str]:
    return [f"{points(interval.estimate)} points", span(interval)] if interval else ["-", "-"]


def _cost_rows(cost: CostResult) -> Iterator[list[str]]:
    for name, means in cost.means.items():
        title, form = _MEANS[name]
        if name == cost.unit and (ratio := cost.interval):
            yield [title, *map(form.format, means), f"{ratio.estimate:.2f} times", ratio_span(ratio)]
        elif name not in ("dollars", "tokens"):
            yield [title, *map(form.format, means), f"{means[0] - means[1]:+.1f}", ""]

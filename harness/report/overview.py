"""The verdicts of a run in words, and the tables that go with them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from harness.campaign.records import Run
from harness.common.text import plural
from harness.report.blocks import Block, Bullet, Bullets, Paragraph, Table, Tone
from harness.report.sections import hook_sentence
from harness.report.text import (
    REHEARSAL,
    ZERO,
    arm_title,
    at_most,
    day,
    dollars,
    holm,
    points,
    rate,
    share,
    span,
)
from harness.results.breakdowns import (
    Cell,
    added_layers,
    by_action,
    layer_faults,
    reasons,
    regraded,
    reused,
    tally,
    use_by_arm,
)
from harness.results.result import ComparisonResult, RunResult
from harness.stats.intervals import Count, Interval

MOST_COLUMNS = 4
"""The most arms that fit side by side in 80 columns."""
MOST_SENTENCES = 2
"""The most comparisons that are shown as sentences. More go in a table."""
NO_COMPARISON = "This run registered no comparison, so it gives rates and no verdict."
LEGEND = (
    "A verdict speaks for its own probes. With no detectable effect, any difference inside the interval "
    "is still possible. Holm's correction allows for the number of comparisons."
)
UNKNOWN_UPSTREAM = (
    "An earlier version made this run and did not record its upstream, so it counts for every upstream."
)
IMPOSSIBLE = "Zero by construction: a probe of this row needs a file that this arm lacks."


@dataclass(frozen=True)
class ComparisonText:
    result: ComparisonResult
    title: str
    word: str
    """The verdict, or that there is none."""
    tone: Tone
    sentence: str
    rates: str
    difference: str
    notes: tuple[str, ...]

    @property
    def holm(self) -> str:
        words = holm(self.result.survives_holm)
        return words and f"({words})"


def warnings_for(run_result: RunResult) -> list[str]:
    """Returns the warnings that every output of this run must show."""
    run, found = run_result.run, []
    if run.mode == "rehearsal":
        plants = [f"{points(by)} points in {arm_title(run, arm)}" for arm, by in run.plants.items()]
        found.append(REHEARSAL + (f" Planted: {', '.join(plants)}." if plants else ""))
    if not run_result.complete:
        done = sum(record.grade is not None for record in run_result.records)
        found.append(
            f"INCOMPLETE: {done:,} of {plural(len(run_result.records), 'session')} are graded, so there "
            "is no verdict. The command that began the run resumes it."
        )
    return found


def comparison_text(run: Run, result: ComparisonResult) -> ComparisonText:
    treated, base = arm_title(run, result.treated.arm), arm_title(run, result.base.arm)
    tones: dict[str | None, Tone] = {"gain": "good", "loss": "bad", None: "warning"}
    return ComparisonText(
        result,
        title=result.comparison.label or f"{treated} against {base}",
        word=result.verdict or "no verdict",
        tone=tones.get(result.verdict, "strong"),
        sentence=_sentence(result, "The agent" if run.mode == "live" else "The script", treated, base),
        rates=f"{rate(result.treated.count)} in {treated}, {rate(result.base.count)} in {base}",
        difference=_difference(run, result),
        notes=tuple(_notes(result, treated, base)),
    )


def stratified_beside(run: Run, result: ComparisonResult) -> Interval | None:
    """Returns the stratified interval to show as well. A sequential interval is stratified already."""
    return None if run.plan.stopping == "sequential" else result.stratified


def _sentence(result: ComparisonResult, who: str, treated: str, base: str) -> str:
    if result.verdict is None or result.interval is None:
        return f"The verdict is withheld: {result.withheld}."
    low, high = (f"{abs(end) * 100:.1f}" for end in (result.interval.low, result.interval.high))
    if result.verdict == "gain":
        return f"{who} passes more often in {treated} than in {base}, probably by {low} to {high} points."
    if result.verdict == "loss":
        return f"{who} passes less often in {treated} than in {base}, probably by {high} to {low} points."
    return (
        f"This run cannot tell {treated} from {base}: anything from a loss of {low} points "
        f"to a gain of {high} is still possible, and anything larger is ruled out."
    )


def _difference(run: Run, result: ComparisonResult) -> str:
    if result.interval is None:
        return "not known until a pair is counted"
    text = f"{points(result.interval.estimate)} points, 95%: {span(result.interval)}"
    if beside := stratified_beside(run, result):
        return f"{text} (stratified: {span(beside)})"
    return f"{text} ({'by pairs' if run.plan.stopping == 'fixed' else 'allowing for early stops'})"


def _notes(result: ComparisonResult, treated: str, base: str) -> list[str]:
    notes = []
    if result.verdict:
        notes.append(f"It speaks for the {plural(result.probes, 'probe')} that ran.")
    if result.survives_holm is not None:
        survives = "survives" if result.survives_holm else "does not survive"
        notes.append(f"It {survives} Holm's correction for the number of comparisons.")
    if errors := result.errors:
        notes.append(f"Left out, each with its pair: {plural(errors, 'session')} that ended in an error.")
    for side, title in ((result.treated, treated), (result.base, base)):
        if side.impossible:
            notes.append(f"Zero by construction in {title}: {plural(side.impossible, 'probe')}.")
    return notes


def action_blocks(run_result: RunResult) -> list[Block]:
    run = run_result.run
    arms = [arm.name for arm in run.plan.arms]
    grids = by_action(run_result)
    if len(arms) > MOST_COLUMNS:
        return []
    blocks: list[Block] = []
    for name, grid in grids.items():
        header = [f"Passed, by action ({name} set)", *(arm_title(run, arm) for arm in arms)]
        rows = [[action, *(_cell(cells.get(arm)) for arm in arms)] for action, cells in grid.items()]
        blocks.append(Table(header, rows, range(1, len(header))))
    if any(cell.impossible for grid in grids.values() for row in grid.values() for cell in row.values()):
        blocks.append(Paragraph(f"{ZERO} {IMPOSSIBLE}", "quiet"))
    return blocks


def _cell(cell: Cell | None) -> str:
    mark = f"{ZERO} " if cell and cell.impossible else ""
    return f"{mark}{cell.count.passes}/{cell.count.n}" if cell else "-"


def arm_table(run_result: RunResult) -> Table:
    run, found = run_result.run, reasons(run_result)
    cells: Mapping[str, Cell] = tally(run_result, lambda _: None).get(None, {})
    rows = [
        [
            arm_title(run, arm.name),
            ", ".join(arm.layers) or "none",
            rate(cells[arm.name].count if arm.name in cells else Count(0, 0)),
            str(sum(n for reason, n in found[arm.name].items() if reason.startswith("error"))),
            str(sum(r.was_retried for r in run_result.records if r.session.arm == arm.name)),
            str(found[arm.name]["fail: no-answer"]),
        ]
        for arm in run.plan.arms
    ]
    return Table(["Arm", "Layers", "Passed", "Errors", "Retried", "No answer"], rows, (2, 3, 4, 5))


def verdict_blocks(run_result: RunResult) -> list[Block]:
    answers = [comparison_text(run_result.run, result) for result in run_result.comparisons]
    if len(answers) > MOST_SENTENCES:
        return _verdict_table(run_result, answers)
    # The table of arms has given the rates of a comparison that covers the whole run.
    alone = len(answers) == 1 and len(run_result.run.plan.arms) == 2
    blocks: list[Block] = []
    for one in answers:
        if not alone:
            blocks.append(Paragraph(f"{one.title}: {one.rates}"))
        blocks += [
            Paragraph(f"Difference: {one.difference}"),
            Paragraph(f"Verdict: {one.result.verdict or 'none'}", one.tone),
            Paragraph(" ".join((one.sentence, *one.notes))),
        ]
    return blocks


def _verdict_table(run_result: RunResult, answers: Sequence[ComparisonText]) -> list[Block]:
    run, rows = run_result.run, []
    withheld: dict[str, list[str]] = {}
    for one in answers:
        result, beside = one.result, stratified_beside(run, one.result)
        rows.append(
            [
                f"{one.title}\n({plural(result.probes, 'probe')})",
                "\n".join(f"{side.count.passes}/{side.count.n}" for side in (result.treated, result.base)),
                points(result.interval.estimate) if result.interval else "-",
                (span(result.interval) if result.interval else "-")
                + (f"\n({span(beside)})" if beside else ""),
                f"{one.word}\n{one.holm}".rstrip(),
            ]
        )
        if result.withheld:
            withheld.setdefault(result.withheld, []).append(one.title)
    (arms, *others) = {(one.result.treated.arm, one.result.base.arm) for one in answers}
    sides = "Treated\nBase" if others else "\n".join(arm_title(run, arm) for arm in arms)
    header = ["Comparison", sides, "Points", "95% interval\n(stratified)", "Verdict"]
    return [
        Table(header, rows, (1, 2, 3)),
        Paragraph(LEGEND, "quiet"),
        *(
            Paragraph(f"No verdict for {'any' if len(titles) == len(rows) else ', '.join(titles)}: {why}.")
            for why, titles in withheld.items()
        ),
    ]


def use_blocks(run_result: RunResult) -> list[Block]:
    """Says how much each layer was used, because one that no session used can show no effect."""
    run, items = run_result.run, []
    for arm in use_by_arm(run_result):
        title = arm_title(run, arm.arm.name)
        for layer in added_layers(run, arm.arm) if arm.counted else ():
            used = arm.used[layer]
            text = f"In {title}, {share(used, arm.counted)} sessions used the added layer, {layer}."
            text += hook_sentence(arm.hook_effects.get(layer, {}))
            items.append(Bullet(text, tone="plain" if 2 * used >= arm.counted else "warning"))
        if arm.without_mcp is not None and arm.counted:
            items.append(
                Bullet(f"In {title}, {share(arm.without_mcp, arm.counted)} sessions made no mcp__ call.")
            )
    return [Bullets(items)] if items else []


def caveat_blocks(run_result: RunResult) -> list[Block]:
    run, items = run_result.run, []
    for arm, old in reused(run_result).items():
        dates = " to ".join(dict.fromkeys((day(old.first), day(old.last))))
        items.append(
            Bullet(f"Reused in {arm_title(run, arm)}: {plural(old.sessions, 'session')} of {dates}.")
        )
    if run_result.earlier_looks:
        looks = plural(run_result.earlier_looks, "earlier look")
        text = f"This comparison has had {looks}. Each look is one more chance of a false verdict."
        items.append(Bullet(text, tone="warning"))
    items += [Bullet(text, tone="warning") for text in _fault_warnings(run_result)]
    helped = Counter(
        model for r in run_result.records if r.counted and r.attempt for model in r.attempt.other_models
    )
    for model, sessions in helped.items():
        items.append(Bullet(f"In {plural(sessions, 'counted session')}, some requests went to {model}."))
    if run.conditions.upstream is None:
        items.append(Bullet(UNKNOWN_UPSTREAM, tone="warning"))
    for arm, own in regraded(run_result).items():
        text = f"raw {rate(own.raw)}, regraded {rate(own.now)}; {plural(own.changed, 'outcome')} changed."
        items.append(Bullet(f"In {arm_title(run, arm)}: {text}"))
    return [Bullets(items)] if items else []


def _fault_warnings(run_result: RunResult) -> Iterator[str]:
    run = run_result.run
    for result in run_result.comparisons:
        if result.retries_matter:
            treated, base = (f"{s.retried} in {arm_title(run, s.arm)}" for s in (result.treated, result.base))
            subject = f"The verdict on {label}" if (label := result.comparison.label) else "The verdict"
            yield (
                f"Sessions were run again after errors: {treated} and {base}. "
                f"{subject} could change if the extra ones would have ended otherwise."
            )
    for (arm, fault), sessions in layer_faults(run_result).items():
        yield f"In {plural(sessions, 'counted session')} of {arm_title(run, arm)}, {fault}."


def spending(run_result: RunResult) -> str:
    free = " (a rehearsal calls no model)" if run_result.run.mode == "rehearsal" else ""
    return (
        f"Spent: {dollars(run_result.spent_usd)}{free}{at_most(run_result.spent_usd, run_result.at_most_usd)}"
    )

"""The verdicts of a run in words, and the tables that go with them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from harness.campaign.records import Run
from harness.common.text import capitalized, plural
from harness.report.blocks import Block, Bullet, Bullets, Paragraph, Table, Tone
from harness.report.headline import figures_table, lead_lines, passes_sentence, stratified_beside, tone_of
from harness.report.sections import hook_sentence
from harness.report.text import (
    REHEARSAL,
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
    added_layers,
    layer_faults,
    regraded,
    reused,
    use_by_arm,
)
from harness.results.result import ComparisonResult, RunResult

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
        plants = [f"{points(by)} points {run.plan.place(arm)}" for arm, by in run.plants.items()]
        found.append(REHEARSAL + (f" Planted: {', '.join(plants)}." if plants else ""))
    if not run_result.complete:
        done = sum(record.grade is not None for record in run_result.records)
        so = ", so there is no verdict" if run_result.comparisons else ""
        found.append(
            f"INCOMPLETE: {done:,} of {plural(len(run_result.records), 'session')} are graded{so}. "
            "The command that began the run resumes it."
        )
    return found


def comparison_text(run: Run, result: ComparisonResult) -> ComparisonText:
    arms = result.treated.arm, result.base.arm
    treated, base = map(run.plan.place, arms)
    return ComparisonText(
        result,
        title=result.comparison.label or " against ".join(map(run.plan.label, arms)),
        word=result.verdict or "no verdict",
        tone=tone_of(result.verdict),
        sentence=passes_sentence(run, result),
        rates=f"{rate(result.treated.count)} {treated}, {rate(result.base.count)} {base}",
        difference=_difference(run, result),
        notes=tuple(_notes(result, treated, base)),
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
        notes.append(f"The verdict speaks for the {plural(result.probes, 'probe')} that ran.")
    if result.survives_holm is not None:
        survives = "survives" if result.survives_holm else "does not survive"
        notes.append(f"It {survives} Holm's correction for the number of comparisons.")
    if errors := result.errors:
        notes.append(f"Left out, each with its pair: {plural(errors, 'session')} that ended in an error.")
    for side, title in ((result.treated, treated), (result.base, base)):
        if side.impossible:
            notes.append(f"Zero by construction {title}: {plural(side.impossible, 'probe')}.")
    return notes


def verdict_blocks(run_result: RunResult) -> list[Block]:
    run = run_result.run
    answers = [comparison_text(run, result) for result in run_result.comparisons]
    if len(answers) > MOST_SENTENCES:
        return _verdict_table(run_result, answers)
    if len(answers) == 1:
        (one,) = answers
        notes = [Paragraph(" ".join(one.notes), "quiet")] if one.notes else []
        return [*lead_lines(run, one.result), figures_table(run, one.result), *notes]
    blocks: list[Block] = []
    for one in answers:
        blocks += [
            Paragraph(f"{one.title}: {one.word}. {one.sentence}", one.tone),
            Paragraph(" ".join((f"Passed: {one.rates}. Difference: {one.difference}.", *one.notes))),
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
    sides = "Treated\nBase" if others else "\n".join(run.plan.label(arm) for arm in arms)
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
        place = capitalized(run.plan.place(arm.arm.name))
        for layer in added_layers(run, arm.arm) if arm.counted else ():
            used = arm.used[layer]
            text = f"{place}, {share(used, arm.counted)} sessions used {layer}."
            text += hook_sentence(arm.hook_effects.get(layer, {}))
            items.append(Bullet(text, tone="plain" if 2 * used >= arm.counted else "warning"))
        if arm.without_mcp is not None and arm.counted:
            items.append(
                Bullet(f"{place}, {share(arm.without_mcp, arm.counted)} sessions made no mcp__ call.")
            )
    return [Bullets(items)] if items else []


def caveat_blocks(run_result: RunResult) -> list[Block]:
    run, items = run_result.run, []
    for arm, old in reused(run_result).items():
        dates = " to ".join(dict.fromkeys((day(old.first), day(old.last))))
        items.append(Bullet(f"Reused {run.plan.place(arm)}: {plural(old.sessions, 'session')} of {dates}."))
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
        items.append(Bullet(f"{capitalized(run.plan.place(arm))}: {text}"))
    return [Bullets(items)] if items else []


def _fault_warnings(run_result: RunResult) -> Iterator[str]:
    run = run_result.run
    for result in run_result.comparisons:
        if result.retries_matter:
            treated, base = (f"{s.retried} {run.plan.place(s.arm)}" for s in (result.treated, result.base))
            subject = f"The verdict on {label}" if (label := result.comparison.label) else "The verdict"
            yield (
                f"Sessions were run again after errors: {treated} and {base}. "
                f"{subject} could change if the extra ones would have ended otherwise."
            )
    for (arm, fault), sessions in layer_faults(run_result).items():
        yield f"In {plural(sessions, 'counted session')} {run.plan.place(arm)}, {fault}."


def spending(run_result: RunResult) -> str:
    return f"Spent: {dollars(run_result.spent_usd)}{at_most(run_result.spent_usd, run_result.at_most_usd)}"

"""Each registered comparison in words, and the marks that go above them."""

from dataclasses import dataclass

from harness.campaign.records import Run
from harness.common.text import plural
from harness.report.blocks import Tone
from harness.report.text import REHEARSAL, arm_title, holm, points, rate, span
from harness.stats.intervals import Interval
from harness.studies.reading import ComparisonResult, RunResult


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
    """What no output of this run may go without."""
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
    """A sequential interval is stratified already, and the plain one does not hold under its stopping."""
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
        f"to a gain of {high} is still possible."
    )


def _difference(run: Run, result: ComparisonResult) -> str:
    if result.interval is None:
        return "not known until a pair is counted"
    text = f"{points(result.interval.estimate)} points, 95%: {span(result.interval)}"
    if beside := stratified_beside(run, result):
        return f"{text} (stratified: {span(beside)})"
    return f"{text} (allowing for early stops)"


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

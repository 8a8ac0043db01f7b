"""`report --fail-on`: whether a run shows harm on the measures that CI is to guard."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from harness.common.errors import Refused, Stopped
from harness.common.text import nearest
from harness.report.headline import cost_sentence
from harness.report.overview import comparison_text
from harness.report.text import span
from harness.results.result import ComparisonResult, RunResult

Harm = Literal["loss", "cost", "convention"]
HARMS: tuple[Harm, ...] = get_args(Harm)


@dataclass(frozen=True)
class Concern:
    """A harm that a study has found, or one that it cannot rule out."""

    kind: Harm
    text: str
    is_found: bool = True


def harms(run_result: RunResult, kinds: Collection[str], concerns: Sequence[Concern] = ()) -> list[str]:
    """Returns a sentence on each harm of these kinds. It raises Stopped if the run cannot rule one out.

    Among several verdicts of one kind, a harm must survive Holm's correction.
    """
    for kind in kinds:
        if kind not in HARMS:
            raise Refused(f"There is no measure `{kind}` to fail on. {nearest(kind, HARMS)}")
    if "convention" in kinds and not run_result.run.conventions:
        raise Refused(
            "This run has no convention. Add one to the campaign file, and run `headwater probe regrade`."
        )
    if not run_result.complete:
        raise Stopped("The run is not finished, so it cannot rule out a loss. Resume it first.")
    found = [text for result in run_result.comparisons for text in _harms(run_result, result, kinds)]
    doubts = [text for result in run_result.comparisons for text in _doubts(result, kinds)]
    for concern in (each for each in concerns if each.kind in kinds):
        (found if concern.is_found else doubts).append(concern.text)
    if doubts and not found:
        raise Stopped(doubts[0])
    return found


def _harms(run_result: RunResult, result: ComparisonResult, kinds: Collection[str]) -> Iterator[str]:
    text = comparison_text(run_result.run, result)
    if "loss" in kinds and result.verdict == "loss" and result.survives_holm is not False:
        yield f"{text.title}: loss. {text.sentence}"
    if "cost" in kinds and result.cost.verdict == "costlier" and result.cost.survives_holm is not False:
        yield f"{text.title}: costlier. {cost_sentence(run_result.run, result)}"
    for name, own in result.conventions.items() if "convention" in kinds else ():
        if own.verdict == "loss" and own.survives_holm is not False and own.interval:
            yield f"{text.title}: fewer sessions follow the convention {name}, {span(own.interval)} points."


def _doubts(result: ComparisonResult, kinds: Collection[str]) -> Iterator[str]:
    advice = "Fix their cause, and run it again with --retry-errors."
    if "loss" in kinds and result.errors and not (result.verdict or result.base_is_zero):
        yield f"Errors withhold a verdict, so the run cannot rule out a loss. {advice}"
    if "cost" in kinds and result.cost.lost_to_errors:
        yield f"Errors withhold the verdict on cost, so the run cannot rule out a rise. {advice}"
    for name, own in result.conventions.items() if "convention" in kinds else ():
        if own.is_in_doubt:
            yield f"The convention {name} has no verdict: {own.withheld}."

"""From sessions to labels, and from a trial's labels to its level."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from harness.campaign.records import Record
from harness.grading.answers import read_answer, read_citations
from harness.stats.intervals import Count, Interval, newcombe
from harness.studies.attribute.design import Input, Trial, TrialDesign, citations

Message = Callable[[Record], str]
"""Gives a session's final message."""


@dataclass(frozen=True)
class TrialCell:
    """One trial on one input."""

    labels: Mapping[str, int]
    level: str | None
    missing: bool
    errors: int
    sessions: tuple[str, ...]


class Levels:
    def __init__(self, design: TrialDesign, records: Sequence[Record], message: Message) -> None:
        self.design = design
        self.inputs = [input.id for input in design.inputs]
        graded = defaultdict(list)
        for record in records:
            if record.grade:
                graded[record.session.arm, record.session.probe].append(record)
        self._cells = {
            (trial.id, input.id): _cell(design, trial, input, graded[trial.id, input.id], message)
            for trial in design.trials
            for input in design.inputs
        }

    def cell(self, trial: Trial, input: str) -> TrialCell:
        return self._cells[trial.id, input]

    def start(self, input: str) -> str | None:
        return self._cells["baseline", input].level

    def unsettled(self, trial: Trial) -> list[str]:
        return [input for input in self.inputs if self.cell(trial, input).level is None]

    def moved(self, trial: Trial) -> list[str]:
        """The inputs on which it and the baseline have levels that differ."""
        pairs = ((input, self.cell(trial, input).level, self.start(input)) for input in self.inputs)
        return [input for input, level, start in pairs if None not in (level, start) and level != start]

    def at_start(self, trials: Sequence[Trial]) -> Count:
        cells = [(self.cell(trial, input), self.start(input)) for trial in trials for input in self.inputs]
        return Count(
            sum(cell.labels.get(start, 0) for cell, start in cells if start is not None),
            sum(sum(cell.labels.values()) for cell, start in cells if start is not None),
        )

    @property
    def move(self) -> Interval | None:
        """The share of sessions at the baseline's level: with the anchors, less without them."""
        kept = self.at_start(self.design.of_kind("baseline", "repeat"))
        cut = self.at_start(self.design.of_kind("ablation"))
        return newcombe(kept, cut) if kept.n and cut.n else None


def _cell(
    design: TrialDesign, trial: Trial, input: Input, records: Sequence[Record], message: Message
) -> TrialCell:
    labels = Counter(_label(trial, input, record, message) for record in records if record.counted)
    missing = len(records) < design.quorum
    level = next((label for label, count in labels.items() if count >= design.agree and not missing), None)
    by_count = dict(sorted(labels.items(), key=lambda item: (-item[1], item[0])))
    return TrialCell(by_count, level, missing, len(records) - labels.total(), tuple(r.id for r in records))


def _label(trial: Trial, input: Input, record: Record, message: Message) -> str:
    assert record.grade
    if input.observed == "outcome":
        return record.grade.outcome
    answer = record.grade.answer
    renamed = trial.answers.get(input.id)
    if renamed and not (record.attempt and record.attempt.ending):
        answer = _in_own_words(message(record), input, renamed)
    if not answer:
        return input.none
    return citations(answer) if input.observed == "cited" else answer


def _in_own_words(message: str, input: Input, renamed: Mapping[str, str]) -> str | None:
    """The grader knew only the probe's own answers, so a renamed one is read again and named back."""
    if input.observed == "cited":
        return ", ".join(renamed[member] for member in read_citations(message, list(renamed)) or ())
    answer = read_answer(message, list(renamed))
    return answer and renamed[answer]

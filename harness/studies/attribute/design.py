"""A frame's trials as a plan stores them, and the level that each trial's sessions agree on."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from harness.campaign.records import Record
from harness.common.text import joined
from harness.common.value import Value
from harness.grading.answers import read_answer, read_citations
from harness.stats.intervals import Count, Interval, newcombe

OPEN = "open"


TrialKind = Literal[
    "baseline",
    "repeat",
    "ablation",
    "anchor",
    "cumulative",
    "sham",
    "presentation",
    "placement",
    "inversion",
    "input-inversion",
    "bypass",
    "control",
]


class Trial(Value):
    id: str
    kind: TrialKind
    removed: tuple[str, ...] = ()
    characters: int = 0
    """How much text it cuts."""
    body_hash: str
    allowed: tuple[str, ...] = ()
    """The labels that it may reach. With none, any move will do."""
    reaches: tuple[str, ...] = ()
    """The inputs whose task it rewrites."""
    answers: dict[str, dict[str, str]] = Field(default_factory=dict)
    """The probe's own answer for each renamed one, for each input whose closed set the trial renames."""


class Input(Value):
    id: str
    observed: Literal["answered", "cited", "outcome"]
    none: str = OPEN
    """The label of a session that gives no answer."""


class TrialDesign(Value):
    frame_hash: str
    inputs: tuple[Input, ...]
    anchors: dict[str, str]
    """The text of each."""
    quorum: int
    agree: int
    trials: tuple[Trial, ...]
    shams_wanted: int
    partial: bool = False

    def of_kind(self, *kinds: TrialKind) -> list[Trial]:
        return [trial for trial in self.trials if trial.kind in kinds]

    def label(self, trial: Trial) -> str:
        """Returns a trial's name in text, such as "without schedule"."""
        cut = joined(trial.removed)
        labels: dict[TrialKind, str] = {
            "baseline": "with nothing changed",
            "repeat": "with nothing changed, a second time",
            "cumulative": f"without the text and its fallbacks ({cut})",
            "sham": f"without unrelated text ({cut})",
            "presentation": "with words renamed",
            "placement": "with a passage moved",
            "inversion": f"with the meaning of {joined(self.anchors) or 'the text'} changed",
            "input-inversion": "with the task reversed",
            "bypass": f"without the route to the text ({cut})",
            "control": f"without what any reader needs ({cut})",
        }
        return labels.get(trial.kind, f"without {cut}")

    @property
    def limits(self) -> list[str]:
        """What is known before any session about what the frame cannot show."""
        shams, (ablation,) = self.of_kind("sham"), self.of_kind("ablation")
        notes = []
        if not shams:
            notes.append(
                "No sham (a cut of unrelated text) could be drawn, so the finding is never `carried`. Give "
                "each anchor another span of its kind and length, which the frame does not say may matter."
            )
        elif len(shams) < self.shams_wanted:
            left_out = self.shams_wanted - len(shams)
            notes.append(f"Sham draws left out because nothing matched: {left_out} of {self.shams_wanted}.")
        notes += [
            f"{sham.id} cuts {sham.characters} characters, against the anchors' {ablation.characters}."
            for sham in shams
            if not 0.5 <= sham.characters / ablation.characters <= 2
        ]
        best = len(self.inputs) * self.quorum
        if newcombe(Count(0, best), Count(*[best * len(self.of_kind("baseline", "repeat"))] * 2)).high >= 0:
            notes.append("With so few sessions no interval excludes zero, so the finding is never `carried`.")
        if not self.of_kind("repeat"):
            notes.append("There is no repeat, so the baseline is not shown to be stable.")
        if self.partial:
            notes.append("--only runs a subset, so the finding is never `carried`.")
        return notes


def citations(label: str) -> str:
    """Returns one label for one set of citations, in whatever order they were given."""
    return ", ".join(sorted(part.strip() for part in label.split(",")))


FinalMessage = Callable[[Record], str]
"""A function that returns a session's final message."""


@dataclass(frozen=True)
class TrialCell:
    """One trial on one input."""

    labels: Mapping[str, int]
    level: str | None
    missing: bool
    errors: int
    sessions: tuple[str, ...]
    """Those that gave the level come first."""

    @property
    def example(self) -> str:
        return self.sessions[0]


class Levels:
    def __init__(self, design: TrialDesign, records: Sequence[Record], message: FinalMessage) -> None:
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
        """Returns the inputs on which it and the baseline have levels that differ."""
        pairs = ((input, self.cell(trial, input).level, self.start(input)) for input in self.inputs)
        return [input for input, level, start in pairs if None not in (level, start) and level != start]

    def at_start(self, trials: Sequence[Trial]) -> Count:
        cells = [(self.cell(trial, input), self.start(input)) for trial in trials for input in self.inputs]
        return Count(
            sum(cell.labels.get(start, 0) for cell, start in cells if start is not None),
            sum(sum(cell.labels.values()) for cell, start in cells if start is not None),
        )

    @property
    def usual(self) -> tuple[Count, Count]:
        """The sessions at the baseline's level, with the anchors and without them."""
        unchanged, cut = self.design.of_kind("baseline", "repeat"), self.design.of_kind("ablation")
        return self.at_start(unchanged), self.at_start(cut)

    @property
    def move(self) -> Interval | None:
        """The share of sessions at the baseline's level: with the anchors, less without them."""
        kept, cut = self.usual
        return newcombe(kept, cut) if kept.n and cut.n else None


def _cell(
    design: TrialDesign, trial: Trial, input: Input, records: Sequence[Record], message: FinalMessage
) -> TrialCell:
    given = {record.id: _label(trial, input, record, message) for record in records if record.counted}
    labels = Counter(given.values())
    missing = len(records) < design.quorum
    level = next((label for label, count in labels.items() if count >= design.agree and not missing), None)
    by_count = dict(sorted(labels.items(), key=lambda item: (-item[1], item[0])))
    sessions = sorted((record.id for record in records), key=lambda id: given.get(id) != level)
    return TrialCell(by_count, level, missing, len(records) - labels.total(), tuple(sessions))


def _label(trial: Trial, input: Input, record: Record, message: FinalMessage) -> str:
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
    """Reads a renamed answer, which the grader did not know, and returns the probe's own name for it."""
    if input.observed == "cited":
        return ", ".join(renamed[member] for member in read_citations(message, list(renamed)) or ())
    answer = read_answer(message, list(renamed))
    return answer and renamed[answer]

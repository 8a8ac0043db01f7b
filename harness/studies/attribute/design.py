"""All that a finding needs of a frame. A plan carries it, so that a stored run can be read without one."""

from typing import Literal

from pydantic import Field

from harness.common.value import Value
from harness.stats.intervals import Count, newcombe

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
    """For each input whose closed set it renames: from an answer as it now reads to the probe's own."""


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

    @property
    def limits(self) -> list[str]:
        """What is known before any session about what the frame cannot show."""
        shams, (ablation,) = self.of_kind("sham"), self.of_kind("ablation")
        notes = []
        if not shams:
            notes.append(
                "No sham could be drawn, so the finding is never `carried`: each anchor needs another "
                "span of its kind, of like length, that the frame does not say may matter."
            )
        elif len(shams) < self.shams_wanted:
            left_out = self.shams_wanted - len(shams)
            notes.append(f"Sham draws left out for want of a match: {left_out} of {self.shams_wanted}.")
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
    """One label for one set of citations, in whatever order they were given."""
    return ", ".join(sorted(part.strip() for part in label.split(",")))

"""`diagnose`: why a comparison came out as it did, from its records alone."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.campaign.campaign import Campaign
from harness.campaign.records import Run
from harness.common.errors import Refused
from harness.common.text import nearest
from harness.common.value import Json
from harness.report.blocks import Block, Paragraph
from harness.report.text import REHEARSAL
from harness.results.result import RunResult
from harness.store.store import Store
from harness.studies.diagnose.diagnosis import Diagnosis, diagnose
from harness.studies.diagnose.show import (
    diagnosis_json,
    foremost,
    name_of,
    next_blocks,
    one_diagnosis_blocks,
    others_blocks,
)


@dataclass(frozen=True, repr=False)
class DiagnosisReport:
    run: Run
    first: Diagnosis
    """The diagnosis of the comparison that most needs explaining."""
    others: Sequence[Diagnosis]

    def findings(self) -> list[Block]:
        return [*one_diagnosis_blocks(self.first), *others_blocks(self.others), *next_blocks(self.first)]

    def blocks(self) -> list[Block]:
        title = Paragraph(f"{self.run.plan.title} (run {self.run.id})", "strong")
        return [title, *[Paragraph(REHEARSAL, "warning")] * (self.run.mode == "rehearsal"), *self.findings()]

    def as_json(self) -> Json:
        others = [diagnosis_json(each) for each in self.others]
        return {"run": self.run.id, "mode": self.run.mode, **diagnosis_json(self.first), "others": others}


def load_diagnosis(
    store: Store, result: RunResult, campaign: Campaign | None, comparison: str | None = None
) -> DiagnosisReport:
    every = diagnose(store, result, campaign)
    if not (named := [each for each in every if comparison in (None, name_of(each))]):
        known = nearest(comparison or "", map(name_of, every))
        raise Refused(f"Run {result.run.id} has no comparison `{comparison}`. {known}")
    first = foremost(named)
    return DiagnosisReport(result.run, first, [each for each in named if each is not first])

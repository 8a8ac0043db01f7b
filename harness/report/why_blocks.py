"""What `ablate`, `attribute` and `diagnose` add to a report."""

from typing import Any

from harness.campaign.campaign import Campaign
from harness.report.ablation import ablation_blocks, ablation_json
from harness.report.attribution import finding_blocks, finding_json
from harness.report.blocks import Block
from harness.report.diagnosis import foremost, one_diagnosis_blocks, others_blocks
from harness.store.store import Store
from harness.studies.ablate.contrasts import read_ablation
from harness.studies.attribute.finding import load_finding
from harness.studies.diagnose.diagnosis import diagnose, why_not
from harness.studies.names import ABLATE, ATTRIBUTE
from harness.studies.reading import RunResult


def blocks(store: Store, run_result: RunResult) -> list[Block]:
    run = run_result.run
    if run.plan.study == ABLATE:
        return ablation_blocks(read_ablation(run, run_result.records))
    if run.plan.study == ATTRIBUTE:
        return finding_blocks(load_finding(store, run, run_result.records), rehearsal=run.mode == "rehearsal")
    return []


def extra_json(store: Store, run_result: RunResult) -> dict[str, Any]:
    run = run_result.run
    if run.plan.study == ABLATE:
        return ablation_json(read_ablation(run, run_result.records))
    return finding_json(load_finding(store, run, run_result.records)) if run.plan.study == ATTRIBUTE else {}


def diagnosis_blocks(store: Store, run_result: RunResult, campaign: Campaign | None = None) -> list[Block]:
    """Empty for a run that cannot be diagnosed."""
    if why_not(run_result):
        return []
    diagnoses = diagnose(store, run_result, campaign)
    first = foremost(diagnoses)
    return [*one_diagnosis_blocks(first), *others_blocks([d for d in diagnoses if d is not first])]

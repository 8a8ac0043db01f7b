"""The studies, by the name that their plans carry."""

from dataclasses import replace
from typing import Any

from harness.campaign.plan import Plan
from harness.campaign.records import Run
from harness.common.errors import Refused
from harness.report.run_report import RunReport
from harness.report.sessions import SessionReader
from harness.results.result import load_result
from harness.store.store import Store
from harness.studies.ablate import Ablate
from harness.studies.attribute import Attribute
from harness.studies.audit import Audit
from harness.studies.compare import CompareLayer, CompareModels, CompareScenario
from harness.studies.compare.against import CompareRef
from harness.studies.final import Final
from harness.studies.study import Study
from harness.studies.trigger import Trigger
from harness.studies.tune import Confirm, Measure, MeasureRow, Screen

STUDIES: dict[str, type[Study[object]]] = {
    study.name: study
    for study in (
        Audit,
        Trigger,
        *(CompareScenario, CompareLayer, CompareRef, CompareModels),
        *(Screen, Confirm, Measure, MeasureRow),
        Final,
        Ablate,
        Attribute,
    )
}


def study_of(plan: Plan) -> type[Study[object]]:
    if plan.study not in STUDIES:
        raise Refused(f"The study `{plan.study}` is not registered in this version of headwater probe.")
    return STUDIES[plan.study]


def load_report(store: Store, run: Run) -> RunReport[Any]:
    result = load_result(store, run)
    result = replace(result, records=SessionReader(store, run).screened(result.records))
    return RunReport(**vars(result), section=study_of(run.plan).read(store, result))

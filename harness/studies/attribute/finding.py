"""The category that a frame's trials earn. The first rule that applies decides."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from harness.agents.log import parse_log
from harness.campaign.records import Record, Run
from harness.store.store import Store
from harness.studies.attribute.design import Trial, TrialDesign
from harness.studies.attribute.evidence import carriage, change, evidence, falls_back
from harness.studies.attribute.levels import Levels, Message
from harness.studies.names import ATTRIBUTE

Category = Literal["carried", "cooled", "coupled but misaligned", "unresolved"]


@dataclass(frozen=True)
class Attribution:
    category: Category
    reason: str
    evidence: Sequence[str]
    open_checks: Sequence[str]
    carriage: str | None
    levels: Levels


def load_finding(store: Store, run: Run, records: Sequence[Record]) -> Attribution:
    def message(record: Record) -> str:
        return parse_log(store.content.log(record.attempt.log)).message if record.attempt else ""

    design = TrialDesign.model_validate(run.plan.detail)
    finding = read_finding(design, records, message)
    earlier = (o for o in store.runs(run.mode) if o.plan.study == ATTRIBUTE and o.created < run.created)
    designs = (TrialDesign.model_validate(other.plan.detail) for other in earlier)
    hashes = {d.frame_hash for d in designs if (d.anchors, d.inputs) == (design.anchors, design.inputs)}
    if others := sorted(hashes - {design.frame_hash}):
        note = f"These anchors were tried before under another frame ({', '.join(others)}): each try is"
        return replace(finding, open_checks=[*finding.open_checks, f"{note} one more chance of a fluke."])
    return finding


def read_finding(design: TrialDesign, records: Sequence[Record], message: Message) -> Attribution:
    levels = Levels(design, records, message)
    category, reasons = _decide(levels)
    failed = reasons if category == "unresolved" else []
    checks = dict.fromkeys([*failed, *design.limits, *_open_checks(levels)])
    return Attribution(category, reasons[0], evidence(levels), list(checks), carriage(levels), levels)


def _decide(levels: Levels) -> tuple[Category, list[str]]:
    design = levels.design
    if unsettled := list(_unsettled(levels)):
        return "unresolved", unsettled
    (ablation,) = design.of_kind("ablation")
    carrying = levels.moved(ablation)
    if not carrying:
        if any(map(levels.moved, design.of_kind("control"))):
            return "cooled", ["The ablation left the level, and the control moved it."]
        control = "so did the control" if design.of_kind("control") else "there is no control"
        return "unresolved", [f"The ablation left the level, and {control}: the model may never move."]
    if misaligned := list(_misaligned(levels, carrying)):
        return "coupled but misaligned", misaligned
    if doubts := list(_doubts(levels, carrying)):
        return "unresolved", doubts
    return "carried", [
        f"The ablation moved the level {change(levels, ablation, carrying)}, and no check failed."
    ]


def _unsettled(levels: Levels) -> Iterator[str]:
    for trial in levels.design.trials:
        inputs = levels.unsettled(trial)
        if trial.kind == "anchor" or not inputs:
            continue
        if any(levels.cell(trial, input).missing for input in inputs):
            yield f"The planned trial {trial.id} is missing."
        else:
            direction = ", which leaves the direction open" if trial.kind.endswith("inversion") else ""
            yield f"The trial {trial.id} has no agreed level on {', '.join(inputs)}{direction}."
    for repeat in levels.design.of_kind("repeat"):
        if moved := levels.moved(repeat):
            yield f"The repeat differs from the baseline: {change(levels, repeat, moved)}."


def _outside(levels: Levels, trial: Trial, inputs: Sequence[str]) -> list[str]:
    return [i for i in inputs if trial.allowed and levels.cell(trial, i).level not in trial.allowed]


def _misaligned(levels: Levels, carrying: Sequence[str]) -> Iterator[str]:
    design = levels.design
    for trial in design.of_kind("ablation"):
        if outside := _outside(levels, trial, carrying):
            yield f"The ablation moved the level {change(levels, trial, outside)}, which is not allowed."
    for trial in design.of_kind("presentation", "placement"):
        if moved := levels.moved(trial):
            yield f"The {trial.id} trial moved the level {change(levels, trial, moved)}, with the sense kept."
    for trial in design.of_kind("inversion", "input-inversion"):
        asked = [input for input in carrying if trial.kind == "inversion" or input in trial.reaches]
        if stayed := [input for input in asked if input not in levels.moved(trial)]:
            yield f"The {trial.id} stayed at the baseline's level on {', '.join(stayed)}."
        elif outside := _outside(levels, trial, asked):
            yield f"The {trial.id} moved the level {change(levels, trial, outside)}, which is not allowed."


def _doubts(levels: Levels, carrying: Sequence[str]) -> Iterator[str]:
    design = levels.design
    for sham in design.of_kind("sham"):
        if moved := levels.moved(sham):
            yield f"A sham moved the level too: {sham.id}, {change(levels, sham, moved)}."
    if not design.of_kind("sham"):
        yield "No sham could be drawn, so any cut of this size might move the level."
    for bypass in design.of_kind("bypass"):
        if not set(carrying) <= set(levels.moved(bypass)):
            yield "The bypass did not clear: the level held with the connection cut."
        elif outside := _outside(levels, bypass, carrying):
            yield f"The bypass did not clear: a move {change(levels, bypass, outside)} is not allowed."
    if levels.move is None or levels.move.low <= 0:
        yield "The 95% interval of the move holds zero, so chance could have made it. Use a larger quorum."
    if design.partial:
        yield "--only ran a subset. Run the whole frame, which buys only what is missing."


def _open_checks(levels: Levels) -> Iterator[str]:
    design = levels.design
    for trial in design.of_kind("ablation", "control"):
        moved = levels.moved(trial)
        still = [input for input in levels.inputs if input not in (*moved, *levels.unsettled(trial))]
        if moved and still:
            yield f"The {trial.id} left the level on {', '.join(still)}, so the finding is not about that."
    for trial in design.of_kind("cumulative"):
        if falls_back(levels, trial):
            yield "The fallbacks give support of their own, so the anchors are not the only source."
    for trial in design.of_kind("bypass"):
        if not trial.allowed:
            yield "Without `allowed.bypass` any move clears the bypass, which is the weaker claim."
    for trial in design.of_kind("input-inversion"):
        if unreached := [input for input in levels.inputs if input not in trial.reaches]:
            yield f"The input inversion does not reach {', '.join(unreached)}: asked as it stands, not read."
    if not design.of_kind("bypass"):
        yield "No bypass is declared, so a hidden fallback is not ruled out."
    if not design.of_kind("inversion"):
        yield "No inversion is declared, so the answer is not shown to follow the anchors' sense."

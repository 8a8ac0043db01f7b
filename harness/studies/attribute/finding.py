"""The category that a frame's trials earn. The first rule that applies decides."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from harness.agents.log import parse_log
from harness.campaign.records import Record, Run
from harness.store.store import Store
from harness.studies.attribute.design import FinalMessage, Levels, Trial, TrialDesign, TrialKind

_MEANING: dict[TrialKind, tuple[str, str]] = {
    "repeat": ("the level is unstable at this quorum", "the level recurred"),
    "ablation": ("the anchors influenced the outcome", "the anchors have no operative influence here"),
    "sham": ("the model responds to other text of this kind", "the ablation's change is more specific"),
    "presentation": ("wording drives the observation", "the tested wording change is invariant"),
    "placement": ("the span's place drives the observation", "the tested move is invariant"),
    "inversion": ("the answer responds to the anchors' sense", "the answer ignores the anchors' sense"),
    "input-inversion": ("the answer responds to what is asked", "the answer ignores what is asked"),
    "bypass": ("cutting the connection changes the outcome", "something else still gives the outcome"),
    "control": ("the model can move", "the model or the task is insensitive"),
}


Category = Literal["carried", "cooled", "coupled but misaligned", "unresolved"]


@dataclass(frozen=True)
class Attribution:
    category: Category
    reason: str
    evidence: Sequence[str]
    open_checks: Sequence[str]
    carriage: str | None
    levels: Levels


def load_finding(
    store: Store, run: Run, records: Sequence[Record], attributions: Sequence[Run]
) -> Attribution:
    def message(record: Record) -> str:
        return parse_log(store.content.log(record.attempt.log)).message if record.attempt else ""

    design = run.plan.detail_as(TrialDesign)
    finding = read_finding(design, records, message)
    designs = (other.plan.detail_as(TrialDesign) for other in attributions if other.created < run.created)
    hashes = {d.frame_hash for d in designs if (d.anchors, d.inputs) == (design.anchors, design.inputs)}
    if others := sorted(hashes - {design.frame_hash}):
        note = f"These anchors were tried before under another frame ({', '.join(others)}): each try is"
        return replace(finding, open_checks=[*finding.open_checks, f"{note} one more chance of a fluke."])
    return finding


def read_finding(design: TrialDesign, records: Sequence[Record], message: FinalMessage) -> Attribution:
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


def change(levels: Levels, trial: Trial, inputs: Sequence[str]) -> str:
    """Such as "from 12 to 7", with the input where there are several."""
    return "; ".join(
        f"from `{levels.start(input)}` to `{levels.cell(trial, input).level}`"
        + (f" on {input}" if len(levels.inputs) > 1 else "")
        for input in inputs
    )


def evidence(levels: Levels) -> list[str]:
    if any(levels.start(input) is None for input in levels.inputs):
        return []
    lines = []
    for trial in levels.design.trials:
        if trial.kind in ("baseline", "anchor") or levels.unsettled(trial):
            continue
        moved = [i for i in levels.moved(trial) if trial.kind != "input-inversion" or i in trial.reaches]
        did = f"moved it {change(levels, trial, moved)}" if moved else "left the level"
        meaning = (
            _cumulative(levels, trial) if trial.kind == "cumulative" else _MEANING[trial.kind][not moved]
        )
        lines.append(f"{trial.id} {did}: {meaning}.")
    return lines


def falls_back(levels: Levels, cumulative: Trial) -> bool:
    (ablation,) = levels.design.of_kind("ablation")
    pairs = [[levels.cell(trial, input).level for trial in (cumulative, ablation)] for input in levels.inputs]
    return any(first != second for first, second in pairs if first and second)


def _cumulative(levels: Levels, trial: Trial) -> str:
    if falls_back(levels, trial):
        return "once the anchors were cut, support moved to the fallbacks"
    return "cutting the fallbacks too adds nothing to the ablation"


def carriage(levels: Levels) -> str | None:
    """The line on how several anchors carry the level."""
    (ablation,) = levels.design.of_kind("ablation")
    alone = {trial.removed[0]: trial for trial in levels.design.of_kind("anchor")}
    if not alone or levels.unsettled(ablation) or None in map(levels.start, levels.inputs):
        return None
    unsettled = [anchor for anchor, trial in alone.items() if levels.unsettled(trial)]
    needed = [anchor for anchor, trial in alone.items() if anchor not in unsettled and levels.moved(trial)]
    if not levels.moved(ablation):
        oddities = (f"{anchor} alone moves it, though cutting every anchor does not" for anchor in needed)
        return "; ".join(oddities) or None
    if unsettled:
        return "; ".join(f"{anchor} alone has no agreed level" for anchor in unsettled)
    if len(needed) == len(alone):
        return "each anchor carries it"
    if needed:
        idle = [f"{anchor} adds nothing alone" for anchor in alone if anchor not in needed]
        return "; ".join([*(f"{anchor} carries it" for anchor in needed), *idle])
    if len(alone) == 2:
        return "the anchors carry it independently; either suffices"
    return "no anchor alone is needed; the others carry it without it"

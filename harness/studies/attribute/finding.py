"""The category that a frame's trials earn. The first rule that applies decides."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from textwrap import shorten
from typing import Any, Literal

from harness.agents.log import parse_log
from harness.campaign.records import Record, Run
from harness.common.text import plural, some
from harness.grading.answers.turns import task_message
from harness.report.blocks import Block, Bullet, Bullets, Heading, Paragraph, Table, Tone
from harness.report.measures import interval_json
from harness.report.text import points, span
from harness.store.store import Store
from harness.studies.attribute.design import FinalMessage, Levels, Trial, TrialCell, TrialDesign, TrialKind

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

_TONES: dict[str, Tone] = {"carried": "good", "coupled but misaligned": "bad", "unresolved": "warning"}
_MOST_NAMED = 8
_BY_CHANCE = "A rehearsal's script reads none of the text, so this category is a matter of chance."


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
        return task_message(parse_log(store.content.log(record.attempt.log))) if record.attempt else ""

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
    """Describes a move, such as "from 12 to 7", with the input where there are several."""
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
    """Returns the line on how several anchors carry the level."""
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


def design_blocks(design: TrialDesign, trials: Sequence[Trial]) -> list[Block]:
    """Describes the trials, for a dry run."""
    rows = [
        [trial.id, some(trial.removed, _MOST_NAMED), f"{trial.characters:,}", trial.body_hash]
        for trial in trials
    ]
    sizes = f"{plural(len(design.inputs), 'input')} x {plural(len(trials), 'trial')} x quorum {design.quorum}"
    return [
        Paragraph(f"  {sizes}; {design.agree} must agree; frame {design.frame_hash}"),
        Table(["Trial", "Cuts", "Characters", "Body"], rows, (2,)),
        *(Paragraph(limit, "warning") for limit in design.limits),
    ]


def design_json(design: TrialDesign, trials: Sequence[Trial]) -> dict[str, Any]:
    return {
        "frame_hash": design.frame_hash,
        "quorum": design.quorum,
        "agree": design.agree,
        "trials": [
            t.model_dump(include={"id", "kind", "removed", "characters", "body_hash"}) for t in trials
        ],
        "open_checks": design.limits,
    }


def finding_blocks(finding: Attribution, *, rehearsal: bool) -> list[Block]:
    levels, design = finding.levels, finding.levels.design
    anchors = list(design.anchors.items())[:_MOST_NAMED]
    blocks: list[Block] = [
        Heading(f"Attribution (frame {design.frame_hash})"),
        Paragraph(f"Finding: {finding.category}", _TONES.get(finding.category, "strong")),
        Paragraph(finding.reason),
        *([Paragraph(_BY_CHANCE, "warning")] if rehearsal else []),
        Bullets([Bullet(f"Anchor {id}: {shorten(text, 200, placeholder=' ...')}") for id, text in anchors]),
    ]
    if finding.carriage:
        blocks.append(Paragraph(f"Each anchor cut alone: {finding.carriage}."))
    if levels.move:
        move = f"{points(levels.move.estimate)} points (95%: {span(levels.move)})"
        blocks.append(Paragraph(f"Sessions at the baseline's level, with the anchors minus without: {move}."))
    for input in levels.inputs:
        rows = [
            [trial.id, some(trial.removed, _MOST_NAMED), *_cell_texts(levels.cell(trial, input))]
            for trial in design.trials
        ]
        blocks += [Heading(f"Trials on {input}"), Table(["Trial", "Cuts", "Level", "Observed"], rows)]
    for title, lines in (("Evidence", finding.evidence), ("Open checks", finding.open_checks)):
        blocks += [Heading(title), Bullets([Bullet(line) for line in lines])] if lines else []
    return blocks


def _cell_texts(cell: TrialCell) -> tuple[str, str]:
    observed = [f"{label} x{count}" for label, count in cell.labels.items()]
    observed += [plural(cell.errors, "error")] if cell.errors else []
    return cell.level or ("(missing)" if cell.missing else "(not agreed)"), "; ".join(observed)


def finding_json(finding: Attribution) -> dict[str, Any]:
    levels, design = finding.levels, finding.levels.design
    planned = design_json(design, design.trials)
    for trial, entry in zip(design.trials, planned["trials"], strict=True):
        entry["moved"] = None if levels.unsettled(trial) else bool(levels.moved(trial))
        entry["inputs"] = {input: vars(levels.cell(trial, input)) for input in levels.inputs}
    return planned | {
        "category": finding.category,
        "reason": finding.reason,
        "anchors": design.anchors,
        "carriage": finding.carriage,
        "move": interval_json(levels.move),
        "evidence": list(finding.evidence),
        "open_checks": list(finding.open_checks),
    }

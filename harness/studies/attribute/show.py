"""A frame's trials, and its finding."""

from collections.abc import Sequence
from textwrap import shorten
from typing import Any

from harness.common.text import plural, some
from harness.report.blocks import Block, Bullet, Bullets, Heading, Paragraph, Table, Tone
from harness.report.run_report import interval_json
from harness.report.text import points, span
from harness.studies.attribute.design import Trial, TrialCell, TrialDesign
from harness.studies.attribute.finding import Attribution

_TONES: dict[str, Tone] = {"carried": "good", "coupled but misaligned": "bad", "unresolved": "warning"}
_MOST_NAMED = 8
_BY_CHANCE = "A rehearsal's script reads none of the text, so this category is a matter of chance."


def design_blocks(design: TrialDesign, trials: Sequence[Trial]) -> list[Block]:
    """For a dry run."""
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
        blocks.append(Paragraph(f"Sessions at the baseline's level, with the anchors less without: {move}."))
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

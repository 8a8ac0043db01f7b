"""A frame's trials and its finding, in words and as JSON."""

from collections.abc import Sequence
from textwrap import shorten
from typing import Any

from harness.common.text import joined, plural
from harness.report.blocks import Block, Bullet, Bullets, Heading, Paragraph, Table, Tone
from harness.report.measures import interval_json
from harness.report.text import points, span
from harness.studies.attribute.design import OPEN, Levels, Trial, TrialCell, TrialDesign
from harness.studies.attribute.finding import Attribution, Category

_MOST_QUOTED = 8
_HEADLINES: dict[Category, tuple[str, Tone]] = {
    "carried": ("The {who} takes its answer from {text}.", "good"),
    "cooled": ("The {who} does not need {text} for its answer.", "strong"),
    "coupled but misaligned": ("The {who}'s answer changes with {text}, but not as it should.", "bad"),
    "unresolved": ("This run cannot tell whether the {who} takes its answer from {text}.", "warning"),
}
_GO_LIVE = "To ask a model, add --dry-run for the price, and then --live --ceiling-usd N."


def design_blocks(design: TrialDesign, trials: Sequence[Trial]) -> list[Block]:
    """Describes the trials, for a dry run."""
    rows = [[design.label(t), f"{t.characters:,}" if t.characters else "", t.id] for t in trials]
    asked = f"{plural(len(design.inputs), 'task')}, asked {plural(design.quorum, 'time')} in each trial"
    return [
        Paragraph(f"  {asked}. An answer counts when {design.agree} of those give it."),
        Table(["Trial", "Characters cut", "Name for --only"], rows, (1,)),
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
    headline, tone = _HEADLINES[finding.category]
    text = f"the passage{'s' * (len(design.anchors) > 1)} {joined(f'`{id}`' for id in design.anchors)}"
    quoted = list(design.anchors.items())[:_MOST_QUOTED]
    blocks: list[Block] = [
        Paragraph(headline.format(who="script" if rehearsal else "agent", text=text), tone),
        Paragraph(finding.reason),
        Bullets([Bullet(f'{id}: "{shorten(words, 200, placeholder=" ...")}"') for id, words in quoted]),
        *([Paragraph(f"With each passage cut alone: {finding.carriage}.")] if finding.carriage else []),
        *_move_blocks(levels),
        Paragraph(f"Finding: {finding.category} (frame {design.frame_hash})", "quiet"),
    ]
    for input in levels.inputs:
        rows = [[design.label(trial), *_cell_texts(levels.cell(trial, input))] for trial in design.trials]
        blocks += [Heading(f"The answers to {input}"), Table(["Trial", "Agreed answer", "All answers"], rows)]
    cells = (levels.cell(trial, i.id) for trial in design.trials for i in design.inputs if i.none == OPEN)
    if any(OPEN in cell.labels for cell in cells):
        blocks.append(Paragraph(f"`{OPEN}` means that the session gave no answer.", "quiet"))
    doubts = [check for check in finding.open_checks if check != finding.reason]
    for title, lines in (("What each trial shows", finding.evidence), ("What is still open", doubts)):
        blocks += [Heading(title), Bullets([Bullet(line) for line in lines])] if lines else []
    return blocks


def next_blocks(finding: Attribution, *, rehearsal: bool) -> list[Block]:
    return [Heading("What to do next"), Paragraph(_GO_LIVE if rehearsal else finding.advice)]


def _move_blocks(levels: Levels) -> list[Block]:
    if levels.move is None:
        return []
    kept, cut = levels.usual
    return [
        Paragraph(
            f"The usual answer came in {kept.passes} of {kept.n} sessions with the text, and in {cut.passes} "
            f"of {cut.n} without: {points(levels.move.estimate)} points (95%: {span(levels.move)})."
        )
    ]


def _cell_texts(cell: TrialCell) -> tuple[str, str]:
    observed = [f"{label} x{count}" for label, count in cell.labels.items()]
    observed += [plural(cell.errors, "error")] if cell.errors else []
    return cell.level or ("(not run)" if cell.missing else "(none)"), "; ".join(observed)


def finding_json(finding: Attribution) -> dict[str, Any]:
    levels, design = finding.levels, finding.levels.design
    planned = design_json(design, design.trials)
    for trial, entry in zip(design.trials, planned["trials"], strict=True):
        entry["moved"] = None if levels.unsettled(trial) else bool(levels.moved(trial))
        entry["inputs"] = {input: vars(levels.cell(trial, input)) for input in levels.inputs}
    return planned | {
        "category": finding.category,
        "reason": finding.reason,
        "advice": finding.advice,
        "anchors": design.anchors,
        "carriage": finding.carriage,
        "move": interval_json(levels.move),
        "evidence": list(finding.evidence),
        "open_checks": list(finding.open_checks),
    }

"""A reading as every command that runs or reads one prints it."""

from dataclasses import replace
from typing import Any

from rich.console import Console

from harness.report import campaign_blocks, overview, why_blocks
from harness.report.answers import marks
from harness.report.blocks import Block, Heading, Paragraph, print_blocks
from harness.report.markdown import markdown
from harness.report.sections import cost_blocks
from harness.report.sessions import Sessions
from harness.report.summary import summary
from harness.store.store import Store
from harness.studies.names import ATTRIBUTE, FINAL
from harness.studies.reading import Reading


def show(console: Console, store: Store, reading: Reading) -> None:
    """The verdict comes near the end, where the eye is when a run stops."""
    blocks = [*_head(reading), *_rows(reading), *arm_blocks(reading), *_findings(store, reading)]
    print_blocks(console, blocks)


def as_markdown(store: Store, reading: Reading) -> str:
    """The verdict comes first, where the eye is in a comment."""
    blocks = [*_head(reading), *_findings(store, reading), *arm_blocks(reading), *_rows(reading)]
    costs = cost_blocks(reading)
    return markdown([*blocks, Heading("What it costs"), *costs] if costs else blocks)


def as_json(store: Store, reading: Reading) -> dict[str, Any]:
    screened = replace(reading, records=Sessions(store, reading.run).screened(reading.records))
    return (
        summary(screened) | campaign_blocks.extra_json(store, reading) | why_blocks.extra_json(store, reading)
    )


def study_blocks(store: Store, reading: Reading) -> list[Block]:
    """What the run's own study adds."""
    return [*campaign_blocks.blocks(store, reading), *why_blocks.blocks(store, reading)]


def _head(reading: Reading) -> list[Block]:
    title = Heading(f"{reading.run.plan.title} (run {reading.run.id})")
    return [title, *(Paragraph(mark, "warning") for mark in marks(reading))]


def _is_published(reading: Reading) -> bool:
    """The published table has each row's counts and verdict already."""
    return reading.run.plan.study == FINAL


def _rows(reading: Reading) -> list[Block]:
    return overview.action_blocks(reading) if has_rates(reading) and not _is_published(reading) else []


def has_rates(reading: Reading) -> bool:
    """A trial that rightly inverts its answer fails the probe's key, so there pass rates mislead."""
    return reading.run.plan.study != ATTRIBUTE


def arm_blocks(reading: Reading) -> list[Block]:
    return [overview.arm_table(reading)] if has_rates(reading) else []


def _findings(store: Store, reading: Reading) -> list[Block]:
    study = study_blocks(store, reading)
    verdicts = [] if _is_published(reading) else overview.verdict_blocks(reading)
    return [
        *(verdicts if verdicts or study else [Paragraph(overview.NO_COMPARISON, "quiet")]),
        *overview.use_blocks(reading),
        *overview.caveat_blocks(reading),
        *study,
        Paragraph(overview.spending(reading)),
    ]

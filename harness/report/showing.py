"""A reading as every command that runs or reads one prints it."""

from dataclasses import replace
from typing import Any

from rich.console import Console

from harness.report import overview
from harness.report.answers import marks
from harness.report.blocks import Block, Heading, Paragraph, print_blocks
from harness.report.markdown import markdown
from harness.report.sections import cost_blocks
from harness.report.sessions import Sessions
from harness.report.summary import summary
from harness.store.store import Store
from harness.studies.reading import Reading


def show(console: Console, store: Store, reading: Reading) -> None:
    """The verdict comes near the end, where the eye is when a run stops."""
    print_blocks(
        console,
        [
            *_head(reading),
            *overview.action_blocks(reading),
            overview.arm_table(reading),
            *overview.verdict_blocks(reading),
            *_circumstances(store, reading),
        ],
    )


def as_markdown(store: Store, reading: Reading) -> str:
    costs = cost_blocks(reading)
    return markdown(
        [
            *_head(reading),
            *overview.verdict_blocks(reading),
            overview.arm_table(reading),
            *_circumstances(store, reading),
            *overview.action_blocks(reading),
            *([Heading("What it costs"), *costs] if costs else []),
        ]
    )


def as_json(store: Store, reading: Reading) -> dict[str, Any]:
    screened = replace(reading, records=Sessions(store, reading.run).screened(reading.records))
    return summary(screened)


def study_blocks(store: Store, reading: Reading) -> list[Block]:
    """What the run's own study adds."""
    return []


def _head(reading: Reading) -> list[Block]:
    title = Heading(f"{reading.run.plan.title} (run {reading.run.id})")
    return [title, *(Paragraph(mark, "warning") for mark in marks(reading))]


def _circumstances(store: Store, reading: Reading) -> list[Block]:
    return [
        *overview.use_blocks(reading),
        *overview.caveat_blocks(reading),
        *study_blocks(store, reading),
        Paragraph(overview.spending(reading)),
    ]

"""A reading as every command that runs or reads one prints it."""

from dataclasses import replace
from typing import Any

from rich.console import Console

from harness.report import campaign_blocks, overview, why_blocks
from harness.report.answers import warnings_for
from harness.report.blocks import Block, Heading, Paragraph, print_blocks
from harness.report.markdown import markdown
from harness.report.sections import cost_blocks
from harness.report.sessions import SessionReader
from harness.report.summary import summary
from harness.store.store import Store
from harness.studies.names import ATTRIBUTE, FINAL
from harness.studies.reading import RunResult


def show(console: Console, store: Store, run_result: RunResult) -> None:
    """The verdict comes near the end, where the eye is when a run stops."""
    blocks = [*_head(run_result), *_rows(run_result), *arm_blocks(run_result), *_findings(store, run_result)]
    print_blocks(console, blocks)


def as_markdown(store: Store, run_result: RunResult) -> str:
    """The verdict comes first, where the eye is in a comment."""
    blocks = [*_head(run_result), *_findings(store, run_result), *arm_blocks(run_result), *_rows(run_result)]
    costs = cost_blocks(run_result)
    return markdown([*blocks, Heading("What it costs"), *costs] if costs else blocks)


def as_json(store: Store, run_result: RunResult) -> dict[str, Any]:
    screened = replace(run_result, records=SessionReader(store, run_result.run).screened(run_result.records))
    return (
        summary(screened)
        | campaign_blocks.extra_json(store, run_result)
        | why_blocks.extra_json(store, run_result)
    )


def study_blocks(store: Store, run_result: RunResult) -> list[Block]:
    """What the run's own study adds."""
    return [*campaign_blocks.blocks(store, run_result), *why_blocks.blocks(store, run_result)]


def _head(run_result: RunResult) -> list[Block]:
    title = Heading(f"{run_result.run.plan.title} (run {run_result.run.id})")
    return [title, *(Paragraph(mark, "warning") for mark in warnings_for(run_result))]


def _is_published(run_result: RunResult) -> bool:
    """The published table has each row's counts and verdict already."""
    return run_result.run.plan.study == FINAL


def _rows(run_result: RunResult) -> list[Block]:
    return (
        overview.action_blocks(run_result) if has_rates(run_result) and not _is_published(run_result) else []
    )


def has_rates(run_result: RunResult) -> bool:
    """A trial that rightly inverts its answer fails the probe's key, so there pass rates mislead."""
    return run_result.run.plan.study != ATTRIBUTE


def arm_blocks(run_result: RunResult) -> list[Block]:
    return [overview.arm_table(run_result)] if has_rates(run_result) else []


def _findings(store: Store, run_result: RunResult) -> list[Block]:
    study = study_blocks(store, run_result)
    verdicts = [] if _is_published(run_result) else overview.verdict_blocks(run_result)
    return [
        *(verdicts if verdicts or study else [Paragraph(overview.NO_COMPARISON, "quiet")]),
        *overview.use_blocks(run_result),
        *overview.caveat_blocks(run_result),
        *study,
        Paragraph(overview.spending(run_result)),
    ]

"""Commands that read the records."""

import sys
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from harness.cli import flags
from harness.common.errors import Refused, Stopped

if TYPE_CHECKING:
    from harness.campaign.campaign import Campaign
    from harness.store.store import Store
    from harness.studies.reading import RunResult

commands = typer.Typer()

Html = Annotated[
    Path | None, typer.Option(metavar="FILE", dir_okay=False, help="Also write one self-contained page.")
]
Markdown = Annotated[bool, typer.Option("--markdown", help="Print a comment for a pull request.")]
FailOn = Annotated[
    Literal["loss"] | None,
    typer.Option(help="Exit 1 for a loss, and 3 if the run is unfinished or errors withhold a verdict."),
]
Output = Annotated[
    Path | None,
    typer.Option(metavar="PATH", help="A file, or for atif a folder with a file for each session."),
]


def _store() -> AbstractContextManager["Store"]:
    from harness.campaign.campaign import find_root, store_path
    from harness.store.store import open_store

    return open_store(store_path(find_root(Path.cwd())))


def _campaign() -> "Campaign | None":
    """Records stay readable while probe.yml is being edited."""
    from harness.cli.console import campaign_here

    with suppress(Refused):
        return campaign_here()
    return None


@commands.command()
def report(
    name: flags.RunName = None,
    html: Html = None,
    markdown: Markdown = False,
    fail_on: FailOn = None,
    as_json: flags.Json = False,
) -> None:
    """A run's verdicts: in the terminal, as a page or as Markdown.

    Example: headwater probe report --html report.html
    """
    from harness.cli.console import out, print_json, say
    from harness.report import showing
    from harness.studies.reading import load_result

    if markdown and as_json:
        raise Refused("Give --markdown or --json, not both.")
    if html and not html.parent.is_dir():
        raise Refused(f"There is no folder {html.parent} to write {html.name} in.")
    with _store() as store:
        run_result = load_result(store, store.run(name))
        if as_json:
            print_json(showing.as_json(store, run_result))
        elif markdown:
            sys.stdout.write(showing.as_markdown(store, run_result))
        else:
            showing.show(out, store, run_result)
        if html:
            from harness.report.page.render import page

            size = html.write_bytes(page(store, run_result, _campaign()).encode())
            say(f"Wrote {html} ({size:,} bytes).")
    if fail_on:
        _gate(run_result)


def _gate(run_result: "RunResult") -> None:
    from harness.cli.console import say
    from harness.report.answers import comparison_text

    if not run_result.complete:
        raise Stopped("The run is not finished, so it cannot rule out a loss. Resume it first.")
    answers = [comparison_text(run_result.run, result) for result in run_result.comparisons]
    for one in answers:
        if one.result.verdict in ("loss", None):
            say(f"{one.title}: {one.word}. {one.sentence}")
    if any(result.verdict == "loss" for result in run_result.comparisons):
        raise typer.Exit(1)
    if any(
        result.errors and not (result.verdict or result.base_is_zero) for result in run_result.comparisons
    ):
        raise Stopped(
            "Errors withhold a verdict, so the run cannot rule out a loss. "
            "Mend their cause, and run it again with --retry-errors."
        )


@commands.command()
def show(
    session: Annotated[str, typer.Argument(help="A session's id, or its start.")],
    full: Annotated[bool, typer.Option("--full", help="Cut no long text.")] = False,
    as_json: flags.Json = False,
) -> None:
    """One session and its pair, from task to evidence.

    `export` and the page of `report --html` list the ids.

    Example: headwater probe show 3f9a1c
    """
    from harness.cli.console import out, print_json
    from harness.report.blocks import print_blocks
    from harness.report.exports import full_rows
    from harness.report.session_blocks import session_blocks
    from harness.report.sessions import SessionReader, find_session
    from harness.studies.reading import load_result

    with _store() as store:
        run, records = find_session(store, session)
        sessions = SessionReader(store, run)
        if as_json:
            rows = full_rows(sessions, load_result(store, run), records)
            print_json({"session": next(rows), "pair": next(rows, None)})
        else:
            print_blocks(out, session_blocks(sessions, records, full=full))


@commands.command()
def export(
    name: flags.RunName = None,
    form: Annotated[
        Literal["csv", "jsonl", "atif"],
        typer.Option("--format", help="jsonl adds transcripts and diffs; atif is Harbor's format."),
    ] = "csv",
    output: Output = None,
) -> None:
    """A run's sessions, one a line, on standard output.

    Example: headwater probe export --format csv --output sessions.csv
    """
    from harness.cli.console import say
    from harness.common.text import plural
    from harness.report import atif, exports
    from harness.report.answers import warnings_for
    from harness.report.sessions import SessionReader
    from harness.studies.reading import load_result

    with _store() as store:
        run_result = load_result(store, store.run(name))
        sessions = SessionReader(store, run_result.run)
        for mark in warnings_for(run_result):
            say(mark)
        if closed := sum(map(sessions.is_closed, run_result.records)):
            say(f"Left out until `final` is complete: the text of {plural(closed, 'held-out session')}.")
        if form == "atif" and output:
            atif.write_files(output, atif.trajectories(sessions, run_result))
            return
        with output.open("w", encoding="utf-8") if output else nullcontext(sys.stdout) as file:
            if form == "csv":
                exports.write_csv(file, sessions, run_result)
            elif form == "jsonl":
                exports.write_lines(file, exports.full_rows(sessions, run_result, run_result.records))
            else:
                exports.write_lines(file, atif.trajectories(sessions, run_result))

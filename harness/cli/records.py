"""The commands that read the records. None of them calls a model."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

import harness
from harness.cli import flags
from harness.cli.flags import project, show
from harness.common.errors import Refused

commands = typer.Typer()

HtmlFlag = Annotated[
    Path | None, typer.Option(metavar="FILE", dir_okay=False, help="Also write one self-contained page.")
]
FailOnFlag = Annotated[
    list[str] | None,
    typer.Option(
        metavar="loss|cost|convention",
        help="Exit 1 for such harm, and 3 if the run cannot rule it out. Repeat it for several.",
    ),
]
OutputFlag = Annotated[
    Path | None,
    typer.Option(metavar="PATH", help="A file, or for atif a folder with a file for each session."),
]


@commands.command()
def status(
    live: Annotated[
        bool, typer.Option("--live", help="Where the live campaign stands. Without it, the rehearsal.")
    ] = False,
    as_json: flags.JsonFlag = False,
) -> None:
    """Runs, spend, progress and the next command.

    Example: headwater probe status --live
    """
    show(project().status(live=live), as_json=as_json)


@commands.command()
def report(
    name: flags.RunArgument = None,
    html: HtmlFlag = None,
    markdown: flags.MarkdownFlag = False,
    fail_on: FailOnFlag = None,
    as_json: flags.JsonFlag = False,
) -> None:
    """A run's verdicts: in the terminal, as a page or as Markdown.

    Example: headwater probe report --html report.html
    """
    from harness.cli import console
    from harness.cli.console import say
    from harness.report.overview import comparison_text

    form = flags.output_form(as_json=as_json, markdown=markdown)
    if html and not html.parent.is_dir():
        raise Refused(f"There is no folder {html.parent} to write {html.name} in.")
    result = project().report(name)
    console.show_run(result, form)
    if html:
        size = html.write_bytes(project().page(result.run.id).encode())
        say(f"Wrote {html} ({size:,} bytes).")
    for each in result.comparisons if fail_on and result.complete else ():
        if each.verdict is None:
            text = comparison_text(result.run, each)
            say(f"{text.title}: {text.word}. {text.sentence}")
    if fail_on and (harms := result.harms(*flags.listed(fail_on))):
        say("\n".join(harms))
        raise typer.Exit(1)


@commands.command("show")
def show_session(
    session: Annotated[str, typer.Argument(help="A session's id, or its start.")],
    full: Annotated[bool, typer.Option("--full", help="Show long texts in full.")] = False,
    as_json: flags.JsonFlag = False,
) -> None:
    """One session and its pair, from task to evidence.

    `export` and the page of `report --html` list the ids.

    Example: headwater probe show 3f9a1c
    """
    show(project().show(session, full=full), as_json=as_json)


@commands.command()
def export(
    name: flags.RunArgument = None,
    form: Annotated[
        Literal["csv", "jsonl", "atif"],
        typer.Option("--format", help="jsonl adds transcripts and diffs; atif is Harbor's format."),
    ] = "csv",
    output: OutputFlag = None,
) -> None:
    """A run's sessions, one a line, on standard output.

    Example: headwater probe export --format csv --output sessions.csv
    """
    from harness.cli.console import plain_output, say_messages

    opened = project()
    with nullcontext(output) if output else plain_output() as place:
        opened.export(place, name, format=form, progress=say_messages)


@commands.command()
def regrade(
    name: flags.RunArgument = None,
    parallel: flags.ParallelFlag = 4,
    sandbox: flags.SandboxFlag = "auto",
    as_json: flags.JsonFlag = False,
) -> None:
    """Grade a run again, with today's oracles and keys.

    It calls no model, keeps the earlier grades, and shows raw beside regraded.

    Example: headwater probe regrade
    """
    from harness.cli.console import say_messages, wait_for

    show(
        wait_for(project().regrade(name, parallel=parallel, sandbox=sandbox, progress=say_messages)),
        as_json=as_json,
    )


@commands.command()
def diagnose(
    name: flags.RunArgument = None,
    comparison: Annotated[
        str | None, Option(metavar="NAME", help="Which of several. Default: one that is no gain.")
    ] = None,
    as_json: flags.JsonFlag = False,
) -> None:
    """Say why a run came out as it did, and what to ask next. Free.

    Example: headwater probe diagnose
    """
    show(project().diagnose(name, comparison=comparison), as_json=as_json)


@commands.command()
def calibrate(
    draws: Annotated[
        list[str] | None,
        Argument(metavar="[DRAW]...", help="RUN[:ARM][@REPETITION]: the recorded best, then its repeats."),
    ] = None,
    arm: Annotated[
        str | None, Option(help="Find this arm's draws. Default: the latest run's first arm.")
    ] = None,
    degraded: Annotated[list[str] | None, Option(metavar="[LABEL=]DRAW", help="Known to be worse.")] = None,
    candidate: Annotated[list[str] | None, Option(metavar="[LABEL=]DRAW", help="Meant to be better.")] = None,
    classes: Annotated[
        list[str] | None,
        Option(
            "--class",
            metavar="NAME=PREFIX[,PREFIX]",
            help="Also count the probes whose id or action starts this way.",
        ),
    ] = None,
    simulate: Annotated[
        bool, Option("--simulate", help="The false-keep rate and power at this campaign's sizes and rates.")
    ] = False,
    sessions: Annotated[
        int | None,
        Option(min=1, max=20_000, help="Sessions to simulate in each arm. Default: a confirmation's."),
    ] = None,
    tier: flags.TierFlag = None,
    seed: Annotated[int, Option(help="The seed of the simulation.")] = 0,
    live: Annotated[bool, Option("--live", help="Read live runs. Without it, rehearsals.")] = False,
    as_json: flags.JsonFlag = False,
) -> None:
    """How often the keep rule errs on your own recorded sessions. It spends and records nothing.

    Example: headwater probe calibrate --arm 4 --class moves=move_
    """
    calibration = project().calibrate(
        *draws or (),
        arm=arm,
        degraded=_labelled(degraded),
        candidates=_labelled(candidate),
        classes={name: prefixes.split(",") for name, prefixes in _labelled(classes, default="").items()},
        simulate=simulate,
        sessions=sessions,
        tier=tier,
        seed=seed,
        live=live,
    )
    show(calibration, as_json=as_json)


def _labelled(texts: list[str] | None, default: str | None = None) -> dict[str, str]:
    """Reads LABEL=VALUE pairs. A text with no value gets `default`, or else is its own value."""
    found: dict[str, str] = {}
    for text in texts or ():
        label, _, value = text.partition("=")
        if label in found:
            raise Refused(f"`{label}` is given twice. Each label must be different.")
        found[label] = value or (text if default is None else default)
    return found


@commands.command()
def compare(
    treated: Annotated[str, typer.Argument(help="Passes/sessions with the change.")],
    base: Annotated[str, typer.Argument(help="Passes/sessions without it.")],
    as_json: flags.JsonFlag = False,
) -> None:
    """The verdict and keep rules on bare counts. Needs no campaign.

    Example: headwater probe compare 32/48 21/48
    """
    show(harness.Project.compare(treated, base), as_json=as_json)

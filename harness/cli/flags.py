"""Options that several commands share."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Literal, cast

from typer import Argument, Option

import harness
from harness.common.errors import Refused

if TYPE_CHECKING:
    from harness import Project, Study
    from harness.report.blocks import Printable
    from harness.runner.options import RunKeywords

OutputForm = Literal["text", "json", "markdown"]
JsonFlag = Annotated[bool, Option("--json", help="Print one JSON object.")]
MarkdownFlag = Annotated[bool, Option("--markdown", help="Print a comment for a pull request.")]
DryRunFlag = Annotated[bool, Option("--dry-run", help="Say what this command would buy, and run nothing.")]
LiveFlag = Annotated[
    bool, Option("--live", help="Call the real model. Without it, a free script plays the model.")
]
TierFlag = Annotated[
    str | None, Option("--tier", help="A tier of the campaign. Optional if there is only one.")
]
SeedFlag = Annotated[int, Option(help="Another seed draws fresh sessions.")]
RepetitionsFlag = Annotated[int | None, Option(min=1, help="Sessions for each probe in each arm.")]
DetectFlag = Annotated[
    float | None, Option(help="Choose the repetitions that detect this gain, such as 0.15.")
]
DesignFlag = Annotated[
    Literal["fixed", "sequential", "paired"] | None,
    Option(help="`sequential` stops once the answer is clear. `paired` also shares replies."),
]
ParallelFlag = Annotated[int, Option(min=1, max=1024, help="Sessions at a time.")]
SandboxFlag = Annotated[Literal["auto", "bubblewrap", "docker"], Option(help="`auto` prefers bubblewrap.")]
AgentFlag = Annotated[
    str | None, Option("--agent", metavar="NAME", help="The agent to run, in place of the campaign's.")
]
RunArgument = Annotated[
    str | None, Argument(metavar="[RUN]", help="A run's id, or its start. Default: the latest.")
]


def _run_options(
    live: LiveFlag = False,
    ceiling_usd: Annotated[
        float | None, Option(help="The most that a live run may spend, over all its attempts.")
    ] = None,
    parallel: ParallelFlag = 4,
    sandbox: SandboxFlag = "auto",
    agent: AgentFlag = None,
    plant: Annotated[
        list[str] | None,
        Option(metavar="ARM=+0.2", help="In a rehearsal, shift the pass rate of an arm or an audited layer."),
    ] = None,
    wait: Annotated[bool, Option("--wait", help="Wait when a subscription's window is used up.")] = False,
    retry_errors: Annotated[
        bool, Option("--retry-errors", help="Retry the sessions that ended in errors.")
    ] = False,
    cluster: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run sessions on this Dask scheduler.")
    ] = None,
    verbose: Annotated[bool, Option("--verbose", help="Print the run's log as it is written.")] = False,
    resume: Annotated[
        str | None, Option(metavar="RUN", help="Finish a stopped run at its own commit, after later ones.")
    ] = None,
    afresh: Annotated[
        bool, Option("--afresh", help="Start anew, and leave an earlier commit's run unfinished.")
    ] = False,
) -> "RunKeywords":
    return cast("RunKeywords", locals() | {"plant": dict(map(_plant, plant or ()))})


def _plant(text: str) -> tuple[str, float]:
    arm, _, shift = text.rpartition("=")
    try:
        value = float(shift)
    except ValueError:
        value = math.nan
    if not arm or not -1 <= value <= 1:
        raise Refused(f"--plant takes an arm and a shift from -1 to 1, such as 4=+0.2, not `{text}`.")
    return arm, value


def running(command: Callable[..., "Study[object]"]) -> Callable[..., None]:
    """Makes a command out of a function that returns a study, with the flags of all that run sessions."""
    shared = inspect.signature(_run_options).parameters

    def with_flags(
        *,
        dry_run: DryRunFlag = False,
        as_json: JsonFlag = False,
        markdown: MarkdownFlag = False,
        **flags: Any,
    ) -> None:
        from harness.cli.console import run_study

        options = _run_options(**{name: flags.pop(name) for name in shared})
        run_study(
            command(**flags), options, dry_run=dry_run, form=output_form(as_json=as_json, markdown=markdown)
        )

    every = (
        *inspect.signature(command).parameters.values(),
        *inspect.signature(with_flags).parameters.values(),
        *shared.values(),
    )
    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in every if each.kind != each.VAR_KEYWORD]
    functools.update_wrapper(with_flags, command)
    with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_flags


def output_form(*, as_json: bool, markdown: bool) -> OutputForm:
    if markdown and as_json:
        raise Refused("Give --markdown or --json, not both.")
    return "json" if as_json else "markdown" if markdown else "text"


def listed(values: list[str] | None) -> tuple[str, ...]:
    return tuple(name.strip() for value in values or () for name in value.split(","))


def project() -> "Project":
    from harness.cli.console import start_waiting

    start_waiting()
    return harness.Project.open()


def show(result: "Printable", *, as_json: bool) -> None:
    from harness.cli import console

    console.show(result, as_json=as_json)

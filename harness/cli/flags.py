"""Options that several commands share."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from harness.common.errors import Refused

if TYPE_CHECKING:
    from harness.runner.options import Options

Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
DryRun = Annotated[bool, Option("--dry-run", help="Print the plan and its price, and run nothing.")]
Live = Annotated[bool, Option("--live", help="Call the real model. Without it, a script stands in for free.")]
TierName = Annotated[str | None, Option("--tier", help="A tier of probe.yml. A sole tier is the default.")]
Seed = Annotated[int, Option(help="Another seed draws fresh sessions.")]
Repetitions = Annotated[int | None, Option(min=1, help="Sessions for each probe in each arm.")]
Detect = Annotated[float | None, Option(help="Choose the repetitions that detect this gain, such as 0.15.")]
Design = Annotated[
    Literal["fixed", "sequential"] | None, Option(help="`sequential` stops once the answer is clear.")
]
Parallel = Annotated[int, Option(min=1, max=1024, help="Sessions at a time.")]
Sandbox = Annotated[Literal["auto", "bubblewrap", "docker"], Option(help="`auto` prefers bubblewrap.")]
AgentName = Annotated[
    str | None, Option("--agent", metavar="NAME", help="The agent to run, in place of probe.yml's.")
]
RunName = Annotated[
    str | None, Argument(metavar="[RUN]", help="A run's id, or its start. Default: the latest.")
]


def _run_options(
    live: Live = False,
    ceiling_usd: Annotated[
        float | None, Option(help="The most that a live run may spend, over all its attempts.")
    ] = None,
    parallel: Parallel = 4,
    sandbox: Sandbox = "auto",
    agent: AgentName = None,
    plant: Annotated[
        list[str] | None, Option(metavar="ARM=+0.2", help="Shift an arm's pass rate in a rehearsal.")
    ] = None,
    wait: Annotated[bool, Option("--wait", help="Wait when the 7-day window is nearly used.")] = False,
    retry_errors: Annotated[
        bool, Option("--retry-errors", help="Try again the sessions that ended in errors.")
    ] = False,
    cluster: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run sessions on this Dask scheduler.")
    ] = None,
) -> "Options":
    from harness.runner.options import Options

    if ceiling_usd is not None and not 0 <= ceiling_usd <= 1e9:
        raise Refused("--ceiling-usd must be an amount of dollars, such as 50.")
    plants = dict(map(_plant, plant or ()))
    return Options(live, ceiling_usd, parallel, sandbox, agent, plants, wait, retry_errors, cluster)


def _plant(text: str) -> tuple[str, float]:
    arm, _, shift = text.rpartition("=")
    try:
        value = float(shift)
    except ValueError:
        value = math.nan
    if not arm or not -1 <= value <= 1:
        raise Refused(f"--plant takes an arm and a shift from -1 to 1, such as 4=+0.2, not `{text}`.")
    return arm, value


def running(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the flags of all that run sessions. It receives them as `options`."""
    shared = inspect.signature(_run_options).parameters
    own = [
        parameter for name, parameter in inspect.signature(command).parameters.items() if name != "options"
    ]

    @functools.wraps(command)
    def with_flags(**flags: Any) -> None:
        options = _run_options(**{name: flags.pop(name) for name in shared})
        command(options=options, **flags)

    parameters = [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in (*own, *shared.values())
    ]
    with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_flags

"""`compare`."""

import re
from typing import TYPE_CHECKING, Annotated

import typer

from harness.cli import flags
from harness.common.errors import Refused

if TYPE_CHECKING:
    from harness.stats.intervals import Count

commands = typer.Typer()


@commands.command()
def compare(
    treated: Annotated[str, typer.Argument(help="Passes/sessions with the change.")],
    base: Annotated[str, typer.Argument(help="Passes/sessions without it.")],
    as_json: flags.Json = False,
) -> None:
    """The verdict and keep rules on bare counts. Needs no campaign.

    Example: headwater probe compare 32/48 21/48
    """
    from harness.cli.console import line, print_json
    from harness.report.text import points, rate, span
    from harness.stats.intervals import newcombe, wilson
    from harness.stats.rules import MINIMUM_SESSIONS, keep, verdict

    counts = _count(treated), _count(base)
    interval, decision = newcombe(*counts), keep(*counts)
    found = verdict(interval) if min(count.n for count in counts) >= MINIMUM_SESSIONS else None
    if as_json:
        ends = {"difference": interval.estimate, "low": interval.low, "high": interval.high}
        print_json(ends | {"verdict": found, "keep": decision.kept, "clause": decision.clause})
        return
    for name, count in zip(("Treated", "Base"), counts, strict=True):
        own = wilson(count)
        line(f"{name + ':':<12}{rate(count)}, 95% interval {own.low:.1%} to {own.high:.1%}")
    line(f"Difference: {points(interval.estimate)} points, 95% interval {span(interval)}")
    line(f"Verdict:    {found or f'none: it takes {MINIMUM_SESSIONS} sessions in each arm'}")
    line(f"Keep:       {'yes' if decision.kept else 'no'} ({decision.clause})")


def _count(text: str) -> "Count":
    from harness.stats.intervals import Count

    match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
    if not match or not int(match[2]) or int(match[1]) > int(match[2]):
        raise Refused(f"`{text}` is not a count. Write passes/sessions, such as 32/48.")
    return Count(int(match[1]), int(match[2]))

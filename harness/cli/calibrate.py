"""`calibrate`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from harness.cli import flags
from harness.common.errors import ProbeError, Refused

if TYPE_CHECKING:
    from harness.campaign.campaign import Campaign
    from harness.studies.calibrate.draws import Draw

commands = typer.Typer()


class Unfinished(ProbeError):
    exit_code = 1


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
            help="Also count the probes whose id or action so starts.",
        ),
    ] = None,
    simulate: Annotated[
        bool, Option("--simulate", help="The false-keep rate and power at this campaign's sizes and rates.")
    ] = False,
    sessions: Annotated[
        int | None, Option(min=1, max=20_000, help="Simulate this many an arm. Default: a confirmation's.")
    ] = None,
    tier: flags.TierName = None,
    seed: Annotated[int, Option(help="Of the simulation.")] = 0,
    live: Annotated[bool, Option("--live", help="Read live runs. Without it, rehearsals.")] = False,
    as_json: flags.Json = False,
) -> None:
    """How often the keep rule errs on your own recorded sessions. It spends and records nothing.

    Example: headwater probe calibrate --arm 4 --class moves=move_
    """
    from harness.campaign.records import Mode
    from harness.cli.console import campaign_here, out, print_json
    from harness.cli.stores import store_to_read
    from harness.report import calibration
    from harness.report.blocks import Paragraph, print_blocks
    from harness.report.text import REHEARSAL
    from harness.studies.calibrate import draws as drawing
    from harness.studies.calibrate import simulate as simulating
    from harness.studies.calibrate import trials

    campaign = campaign_here()
    mode: Mode = "live" if live else "rehearsal"
    if draws and arm:
        raise Refused("Name the draws, or give --arm, not both.")
    if (degraded or candidate or classes) if simulate else sessions:
        raise Refused("--sessions goes with --simulate; --degraded, --candidate and --class go without it.")
    with store_to_read(campaign) as store:
        repeats = [drawing.named_draw(campaign, store, mode, text) for text in draws or ()]
        if arm or not (draws or simulate):
            repeats = drawing.recorded_draws(campaign, store, mode, arm)
        if simulate:
            found = simulating.simulate(
                campaign, store, mode, repeats, sessions or _size(campaign, tier), seed
            )
            blocks, body = calibration.simulation_blocks(found), calibration.simulation_json(found)
        else:
            worse, better = (
                {
                    label: drawing.named_draw(campaign, store, mode, text)
                    for label, text in _labelled(texts).items()
                }
                for texts in (degraded or (), candidate or ())
            )
            drawing.check_draws(repeats, [*worse.values(), *better.values()])
            _require_finished([*repeats, *worse.values(), *better.values()])
            results = trials.calibrate(repeats, worse, better, _classes(classes or ()))
            blocks, body = (
                calibration.trial_blocks(repeats, results),
                calibration.trials_json(repeats, results),
            )
    if as_json:
        print_json({"mode": mode, **body})
    else:
        print_blocks(out, blocks if live else [Paragraph(REHEARSAL, "warning"), *blocks])


def _size(campaign: "Campaign", tier: str | None) -> int:
    from harness.studies.scenario import tuning_probes

    tune = campaign.config.tune
    return tune.confirm if tune else campaign.tier(tier)[1].repetitions * len(tuning_probes(campaign))


def _labelled(texts: Sequence[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in texts:
        label, _, value = text.partition("=")
        if label in found:
            raise Refused(f"`{label}` is given twice. Each label must be different.")
        found[label] = value or text
    return found


def _classes(texts: Sequence[str]) -> dict[str, tuple[str, ...]]:
    for text in texts:
        name, _, prefixes = text.partition("=")
        if name in ("", "all") or not all(prefixes.split(",")):
            raise Refused(f"--class takes NAME=PREFIX[,PREFIX], with a name other than `all`, not `{text}`.")
    return {name: tuple(prefixes.split(",")) for name, prefixes in _labelled(texts).items()}


def _require_finished(draws: Sequence["Draw"]) -> None:
    if lines := [f"unfinished {draw.name} {draw.pending}" for draw in draws if draw.pending]:
        raise Unfinished(
            "\n".join(["Finish these draws, or name others. Each with its sessions to go:", *lines])
        )

"""`calibrate`: how often the keep rule errs on a campaign's own sessions, sizes and rates."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from pydantic import Field

from harness.campaign.campaign import Campaign
from harness.campaign.conditions import Mode
from harness.campaign.config import Names, SessionCount
from harness.campaign.source import Arguments
from harness.common.errors import ProbeError, Refused
from harness.common.text import plural
from harness.common.value import Json
from harness.report.blocks import Block, Heading, Paragraph, Table
from harness.report.text import REHEARSAL, points
from harness.runner.context import RunContext
from harness.stats.rules import MINIMUM_SESSIONS
from harness.stats.simulation import TRIALS
from harness.studies.calibrate.draws import Draw, check_draws, named_draw, recorded_draws
from harness.studies.calibrate.trials import (
    ALL,
    FINDINGS,
    GAINS,
    ROLES,
    BestRole,
    ClassResult,
    Simulated,
    Tally,
    run_trials,
    simulate,
)
from harness.studies.study import tuning_probes

SHARED = "Trials share draws, so they are not independent: read the counts as a description, not as a sample."


def trial_blocks(repeats: Sequence[Draw], results: Sequence[ClassResult]) -> list[Block]:
    others = ", ".join(draw.name for draw in repeats[1:])
    blocks: list[Block] = [
        Heading(f"The keep rule on {len(repeats)} draws of one arm"),
        Paragraph(f"The recorded best is {repeats[0].name}. Its repeats: {others}."),
        Paragraph("Between repeats, Accepted is a false keep and Regressed a false loss."),
        Paragraph(SHARED, "warning"),
    ]
    for result in results:
        rows = [
            _tally_row(tally, role)
            for tally in result.tallies
            for role in (None, *ROLES)
            if any(tally.found(role).values())
        ]
        blocks += [
            Heading(
                f"Class {result.name}: {plural(result.read, 'session')} a draw, {result.skipped} skipped"
            ),
            Table(("Draws", "Recorded best", "Trials", *FINDINGS, "Offset"), rows, numeric=range(2, 7)),
            Paragraph(f"Mean noise over three-draw floors: {result.noise * 100:.1f} points."),
        ]
        if result.read < MINIMUM_SESSIONS:
            blocks.append(
                Paragraph(f"Under {MINIMUM_SESSIONS} sessions a draw, every trial is NoGain.", "warning")
            )
    return blocks


def _tally_row(tally: Tally, role: BestRole | None) -> list[str]:
    found = tally.found(role).values()
    name = tally.kind if tally.label is None else f"{tally.kind}={tally.label}"
    offset = points(tally.offset) if tally.offset is not None and not role else ""
    return ["" if role else name, role or "any role", str(sum(found)), *map(str, found), offset]


def trials_json(repeats: Sequence[Draw], results: Sequence[ClassResult]) -> dict[str, Any]:
    def counts(tally: Tally, role: BestRole | None) -> dict[str, int]:
        found = tally.found(role)
        return dict(
            zip(
                ("trials", "accepted", "no_gain", "regressed"),
                (sum(found.values()), *found.values()),
                strict=True,
            )
        )

    def line(tally: Tally) -> dict[str, Any]:
        head = {"kind": tally.kind, "label": tally.label, "offset": tally.offset}
        return head | counts(tally, None) | {"by_role": {role: counts(tally, role) for role in ROLES}}

    return {
        "draws": [draw.name for draw in repeats],
        "note": SHARED,
        "classes": [
            {
                "name": result.name,
                "read": result.read,
                "skipped": result.skipped,
                "noise": result.noise,
                "tallies": [line(tally) for tally in result.tallies],
            }
            for result in results
        ],
    }


def simulation_blocks(found: Sequence[Simulated]) -> list[Block]:
    rows = [
        (
            f"{own.subject}, from {plural(own.recorded, 'session')}" if own.recorded else own.subject,
            f"{own.rate:.0%}",
            f"{own.false_keep:.1%}",
            *("no room" if power is None else f"{power:.0%}" for power in own.power.values()),
        )
        for own in found
    ]
    header = ("Best so far", "Rate", "False keeps", *(f"Power at {gain * 100:+.0f}" for gain in GAINS))
    how = (
        f"Each figure is the share of {TRIALS:,} simulated confirmations (fixed design) that keep the change."
    )
    assumed = (
        []
        if found[0].recorded
        else [Paragraph("No session is on record, so the rates are assumed.", "warning")]
    )
    return [
        Heading(f"The keep rule at {plural(found[0].sessions, 'session')} an arm"),
        Table(header, rows, numeric=range(1, len(header))),
        Paragraph(how, "quiet"),
        *assumed,
    ]


def simulation_json(found: Sequence[Simulated]) -> dict[str, Any]:
    return {"simulated": [asdict(own) for own in found], "trials": TRIALS}


class Unfinished(ProbeError):
    exit_code = 1


@dataclass(frozen=True)
class Calibration:
    mode: Mode
    draws: Sequence[Draw]
    classes: Sequence[ClassResult] = ()
    simulated: Sequence[Simulated] = ()
    """The results of `simulate`, which take the place of `classes`."""

    def blocks(self) -> list[Block]:
        own = simulation_blocks(self.simulated) if self.simulated else trial_blocks(self.draws, self.classes)
        return own if self.mode == "live" else [Paragraph(REHEARSAL, "warning"), *own]

    def as_json(self) -> Json:
        own = simulation_json(self.simulated) if self.simulated else trials_json(self.draws, self.classes)
        return {"mode": self.mode, **own}


class Calibrate(Arguments):
    """The arguments of `calibrate`. A draw is written RUN[:ARM][@REPETITION]."""

    draws: Names = ()
    arm: str | None = None
    degraded: dict[str, str] = Field(default_factory=dict)
    candidates: dict[str, str] = Field(default_factory=dict)
    classes: dict[str, Names] = Field(default_factory=dict)
    simulate: bool = False
    sessions: SessionCount | None = None
    tier: str | None = None
    seed: int = 0

    def run(self, context: RunContext) -> Calibration:
        campaign, store, scope = context.campaign, context.store, context.scope
        if self.draws and self.arm:
            raise Refused("Name the draws, or give --arm, not both.")
        if (self.degraded or self.candidates or self.classes) if self.simulate else self.sessions:
            raise Refused(
                "--sessions goes with --simulate; --degraded, --candidate and --class go without it."
            )
        if any(
            name in ("", ALL) or not (prefixes and all(prefixes)) for name, prefixes in self.classes.items()
        ):
            raise Refused(f"--class takes NAME=PREFIX[,PREFIX], with a name other than `{ALL}`.")
        named = partial(named_draw, campaign, store, scope)
        repeats = list(map(named, self.draws))
        if self.arm or not (self.draws or self.simulate):
            repeats = recorded_draws(campaign, store, scope, self.arm)
        if self.simulate:
            tiers = [campaign.tier(self.tier)[1]] if self.tier else campaign.config.tiers.values()
            found = simulate(
                campaign,
                store,
                scope,
                repeats,
                self.sessions or self._usual_size(campaign),
                self.seed,
                paired=all(tier.design == "paired" for tier in tiers),
            )
            return Calibration(scope.mode, repeats, simulated=found)
        worse, better = (
            {label: named(text) for label, text in own.items()} for own in (self.degraded, self.candidates)
        )
        others = [*worse.values(), *better.values()]
        check_draws(repeats, others)
        if lines := [
            f"unfinished {draw.name} {draw.pending}" for draw in (*repeats, *others) if draw.pending
        ]:
            raise Unfinished(
                "\n".join(["Finish these draws, or name others. Each with its sessions to go:", *lines])
            )
        return Calibration(scope.mode, repeats, run_trials(repeats, worse, better, self.classes))

    def _usual_size(self, campaign: Campaign) -> int:
        tune = campaign.config.tune
        return (
            tune.confirm if tune else campaign.tier(self.tier)[1].repetitions * len(tuning_probes(campaign))
        )

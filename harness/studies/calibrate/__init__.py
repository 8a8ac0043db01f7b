"""`calibrate`: how often the keep rule errs on a campaign's own sessions, sizes and rates."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from pydantic import Field

from harness.campaign.campaign import Campaign
from harness.campaign.conditions import Mode
from harness.campaign.config import Names, SessionCount
from harness.campaign.source import Arguments
from harness.common.errors import ProbeError, Refused
from harness.common.value import Json
from harness.report.blocks import Block, Paragraph
from harness.report.text import REHEARSAL
from harness.runner.context import RunContext
from harness.studies.calibrate.draws import Draw, check_draws, named_draw, recorded_draws
from harness.studies.calibrate.show import simulation_blocks, simulation_json, trial_blocks, trials_json
from harness.studies.calibrate.trials import ALL, ClassResult, Simulated, run_trials, simulate
from harness.studies.study import tuning_probes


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
